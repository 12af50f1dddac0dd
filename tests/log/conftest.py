import uuid

import pytest

from streamd.log.connect import open_log
from streamd.log.settings import KafkaSettings


@pytest.fixture
def topic():
    """A name that no other test uses, for a topic or a group."""
    return f"log-{uuid.uuid4().hex[:12]}"


@pytest.fixture
async def kafka_log(kafka, tmp_path):
    async with open_log(KafkaSettings(bootstrap_servers=kafka), tmp_path) as log:
        yield log


@pytest.fixture(params=["embedded", "kafka"])
def settings(request):
    return KafkaSettings(bootstrap_servers=request.getfixturevalue("kafka")) if request.param == "kafka" else None


@pytest.fixture
async def log(settings, tmp_path):
    """Each of the two logs in turn."""
    async with open_log(settings, tmp_path / "data") as log:
        yield log
