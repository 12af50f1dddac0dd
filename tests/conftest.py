import os

import pytest

from tests.services.kafka import Cluster


@pytest.fixture(scope="session")
def kafka():
    """The bootstrap servers of a real broker: STREAMD_TEST_KAFKA's, or one started for this run.

    Tests share it, so each must use topics and groups of its own.
    """
    if servers := os.environ.get("STREAMD_TEST_KAFKA"):
        yield servers
    else:
        with Cluster() as cluster:
            yield cluster.bootstrap
