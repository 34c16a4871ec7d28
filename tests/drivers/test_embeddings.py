import pytest

from fanfold.drivers.echo import EchoDriver
from fanfold.drivers.openai import OpenAIDriver
from tests.drivers.support import USAGE, ask, failure


@pytest.mark.parametrize("extra", [{}, {"encoding_format": "base64"}])
async def test_vectors_have_the_asked_length_and_the_order_of_their_texts(openai, extra):
    for driver in (openai, EchoDriver()):
        many = (await ask(driver, [], embed=["a", "b", "c"], dimensions=12, extra=extra)).embeddings
        assert [len(vector) for vector in many] == [12] * 3
        assert (await ask(driver, [], embed=["b"], dimensions=12)).embeddings[0] == pytest.approx(many[1], abs=1e-6)


async def test_a_server_that_ignores_dimensions_pauses_the_job_and_is_paid(stub):
    stub.answer({"data": [{"embedding": [1, 0]}], "usage": USAGE})
    error = await failure(OpenAIDriver("m", base_url=stub.url), [], embed=["a"], dimensions=8)
    assert (error.fault, error.kind, error.usage.total_tokens) == ("account", "setting", 10)
