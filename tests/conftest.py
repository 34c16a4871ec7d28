import os

import pytest

from tests.harness import RedisServer, Site, clean_environment
from tests.provider import Provider


def pytest_make_parametrize_id(val, argname):
    """Parallel runs must agree on the tests' names, and gzip and zip put the time in their bytes."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(scope="session", autouse=True)
def no_outside_state(tmp_path_factory):
    """The user's own settings, keys, jobs and caches stay out of the tests. Downloaded models are shared."""
    folder = tmp_path_factory.mktemp("user")
    with pytest.MonkeyPatch.context() as patch:
        for name in os.environ.keys() - clean_environment().keys():
            patch.delenv(name)
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", os.path.expanduser("~/.cache/huggingface")))  # noqa: PTH111
        for name in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
            patch.setenv(name, str(folder / name))
        yield


@pytest.fixture(scope="session")
def shared_provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def provider(shared_provider):
    shared_provider.reset()
    return shared_provider


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    """Shared, so a test that stops or fills Redis starts its own."""
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def embedded(tmp_path, provider):
    with Site(tmp_path, provider) as site, site.environment():
        yield site


@pytest.fixture
def cluster(tmp_path, provider, redis_server):
    """With no workers yet."""
    with Site(tmp_path, provider, redis_server) as site:
        yield site


@pytest.fixture(params=["embedded", "cluster"])
def site(request):
    """Runs the test both ways. Call `site.start_workers(n)`."""
    return request.getfixturevalue(request.param)
