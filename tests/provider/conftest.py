import pytest

from tests.provider import Provider
from tests.provider.vendors import AnthropicVendor, OpenAIVendor


@pytest.fixture(scope="package")
def running_provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def provider(running_provider):
    running_provider.reset()
    return running_provider


@pytest.fixture(scope="package")
def gpt(running_provider):
    vendor = OpenAIVendor(running_provider)
    with vendor.client:
        yield vendor


@pytest.fixture(scope="package")
def claude(running_provider):
    vendor = AnthropicVendor(running_provider)
    with vendor.client:
        yield vendor


@pytest.fixture(params=["gpt", "claude"])
def vendor(request, provider):
    return request.getfixturevalue(request.param)
