import pytest

from fanfold.drivers.echo import EchoDriver
from fanfold.drivers.openai import OpenAIDriver
from tests.drivers.support import USAGE, ask, failure
from tests.provider.calls import vector_of


@pytest.mark.parametrize(
    "name",
    [
        *("responses/e", "gemini/gemini-embedding-2", "vertex/gemini-embedding-2", "vertex/text-embedding-005"),
        *("bedrock/amazon.titan-embed-text-v2:0", "bedrock/cohere.embed-v4:0", "bedrock/cohere.embed-english-v3"),
    ],
)
async def test_each_protocol_embeds_as_many_texts_as_it_says_and_is_billed_for_them(reach, loopback, name):
    driver = reach(name)
    texts = [f"text {number}" for number in range(driver.most_embedded)]
    reply = await ask(driver, [], embed=texts, dimensions=12)
    assert reply.embeddings == [vector_of(text, 12) for text in texts]
    assert reply.usage.to_json() == loopback.bill().usage


@pytest.mark.parametrize("name", ["anthropic/m", "vertex/claude-m", "bedrock/m", "bedrock/amazon.titan-embed-text-v1"])
async def test_texts_that_a_model_cannot_embed_are_not_sent(reach, loopback, name):
    assert reach(name).most_embedded < 2
    assert (await failure(reach(name), [], embed=["a", "b"])).kind == "unsupported"
    assert loopback.bill().requests == 0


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
