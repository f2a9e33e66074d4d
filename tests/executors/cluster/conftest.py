import pytest

from unskew.executors.cluster.connection import connected


@pytest.fixture(scope="session")
def cluster():
    """A client of two worker processes on loopback. A killed one is replaced."""
    with connected(None, 2) as client:
        yield client


@pytest.fixture
def on_cluster(cluster):
    return {"engine": "dask", "scheduler": cluster.scheduler.address, "device": "cpu"}
