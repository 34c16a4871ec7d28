import pytest

from tests.harness import Site
from tests.web.serving import Server


@pytest.fixture(scope="session")
def embedded_server(tmp_path_factory, shared_provider):
    with Site(tmp_path_factory.mktemp("served"), shared_provider) as site, Server(site, "--max-body-mb", 2) as server:
        yield server


@pytest.fixture(scope="session")
def cluster_server(tmp_path_factory, shared_provider, redis_server):
    with Site(tmp_path_factory.mktemp("served"), shared_provider, redis_server) as site:
        worker = site.worker(wait=False)
        with Server(site) as server:
            worker.wait_for("Worker ready")
            yield server


@pytest.fixture
def server(embedded_server, provider):
    return embedded_server


@pytest.fixture(params=["embedded_server", "cluster_server"])
def either_server(request, provider):
    return request.getfixturevalue(request.param)
