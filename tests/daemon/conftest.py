import pytest

from streamd.log.connect import open_log


@pytest.fixture
async def log(tmp_path):
    async with open_log(None, tmp_path / "data") as log:
        yield log
