import pytest

from tests.harness import PATIENCE, Site
from tests.web.browsing import chromium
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


@pytest.fixture(scope="module")
def browser():
    """Not for the session, since Playwright's event loop would stand in the way of async tests."""
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Fails the test if a script throws, the content policy refuses anything, or a request goes to another host."""
    faults = []
    # The proxy's certificate is made for the test, so no browser trusts it.
    with browser.new_context(ignore_https_errors=True, locale="en-GB", timezone_id="UTC") as context:
        context.set_default_timeout(PATIENCE * 150)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent.url))
        yield page
    assert not faults
