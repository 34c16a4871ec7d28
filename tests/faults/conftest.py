import contextlib

import pytest

from tests.harness import RedisServer, Site


@pytest.fixture
def own_cluster(tmp_path, provider):
    """Makes a site whose Redis the test may stop or fill. Takes redis.conf's settings."""
    with contextlib.ExitStack() as stack:

        def make(server=RedisServer, **config):
            return stack.enter_context(Site(tmp_path, provider, stack.enter_context(server(tmp_path, **config))))

        yield make
