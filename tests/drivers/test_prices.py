import time
from datetime import UTC, datetime
from decimal import Decimal

import genai_prices
import pytest
from genai_prices.data import providers
from hypothesis import given, settings
from hypothesis import strategies as st

from fanfold.core.messages import Reply
from fanfold.core.settings import Settings
from fanfold.core.usage import Usage
from fanfold.drivers import price_list
from fanfold.drivers.anthropic import AnthropicDriver
from fanfold.drivers.openai import OpenAIDriver
from fanfold.drivers.prices import IMAGE_TOKENS, Pricer
from fanfold.drivers.providers import is_priced, open_driver
from tests.drivers.support import KEY, ask, completion, request_of, user

PRICES = {"input": 3, "cache_write": 3.75, "cache_write_1h": 6, "cache_read": 0.3, "output": 15}
URLS = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com",
    "google": "https://generativelanguage.googleapis.com/v1beta/openai",
    "deepseek": "https://api.deepseek.com",
    "perplexity": "https://api.perplexity.ai",
    "x-ai": "https://api.x.ai/v1",
    "openrouter": "https://openrouter.ai/api/v1",
}
MODELS = {
    provider.id: [model.id for model in provider.models if model.is_match(model.id)]
    for provider in providers
    if provider.id in URLS
}
NOW = datetime(2026, 12, 1, tzinfo=UTC).timestamp()


def picodollars(dollars):
    return Decimal(dollars) * 10**12


@pytest.mark.parametrize(("model", "config"), [("m", {"prices": PRICES}), ("claude-sonnet-4-5", {})])
async def test_a_cached_request_costs_exactly_what_the_price_list_says(loopback, model, config):
    loopback.configure(usage={"input": 3, "cache_write": 12_304, "output": 550})
    driver = AnthropicDriver(model, api_key=KEY, base_url=loopback.anthropic_url, settings=config)
    reply = await ask(driver)
    assert driver.cost(reply) == picodollars("0.054399")
    assert driver.cost(reply, batch=True) == picodollars("0.0271995")


@pytest.mark.parametrize(
    ("name", "listed_as"),
    [
        ("gemini/gemini-3.8-flash", "google"),
        ("vertex/gemini-3.8-flash", "google"),
        ("vertex/claude-sonnet-5-5", "google"),
        ("bedrock/us.anthropic.claude-sonnet-5-5", "aws"),
        ("bedrock/arn:aws:bedrock:eu-west-1:1:inference-profile/global.anthropic.claude-sonnet-5-5", "aws"),
    ],
)
async def test_a_clouds_model_costs_what_the_list_says(reach, loopback, name, listed_as):
    assert is_priced(name, Settings())
    loopback.configure(usage={"input": 30, "cache_read": 2000, "output": 550, "reasoning": 50})
    driver, usage = reach(name), genai_prices.Usage(input_tokens=2030, cache_read_tokens=2000, output_tokens=550)
    listed = genai_prices.calc_price(usage, name.rpartition("/")[2], provider_id=listed_as)
    assert driver.cost(await ask(driver)) == picodollars(listed.total_price)


def test_an_hours_cache_write_has_its_own_price():
    driver = AnthropicDriver("m", api_key=KEY, settings={"prices": PRICES})
    usage = {"input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 30}
    response = {"content": [], "usage": usage | {"cache_creation": {"ephemeral_1h_input_tokens": 10}}}
    assert driver.cost(driver.read_reply(response, request_of())) == picodollars("0.000135")


@settings(derandomize=True, deadline=None, max_examples=600)
@given(
    data=st.data(),
    counts=st.tuples(*[st.integers(0, 300_000) | st.sampled_from([0, 128_000, 200_000, 200_001, 272_000])] * 6),
    context=st.sampled_from(
        [{}, {"speed": "fast"}, {"processing": "batch"}]
        + [{"service_tier": tier} for tier in ("default", "flex", "priority", "standard")]
    ),
    now=st.integers(1_740_000_000, 1_830_000_000),
)
def test_the_quick_sum_equals_the_librarys(data, counts, context, now):
    provider = data.draw(st.sampled_from(list(URLS)))
    model = data.draw(st.sampled_from(MODELS[provider]))
    fresh, read, written, for_an_hour, answer, reasoning = counts
    usage = Usage(fresh + read + written + for_an_hour, answer + reasoning, read, written + for_an_hour, reasoning)
    theirs = genai_prices.Usage(
        input_tokens=usage.prompt_tokens,
        output_tokens=usage.completion_tokens,
        cache_read_tokens=read,
        cache_write_tokens=usage.cache_write_tokens,
        cache_write_1h_tokens=for_an_hour,
        output_reasoning_tokens=reasoning,
    )
    moment, batch = datetime.fromtimestamp(now, UTC), "processing" in context
    listed = genai_prices.calc_price(
        theirs, model, provider_api_url=URLS[provider], price_context=context, genai_request_timestamp=moment
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time", lambda: now)
        pricer = Pricer(model, own=None, server=URLS[provider])
        cost = pricer.cost(Reply(usage=usage, billing=context | {"cache_write_1h_tokens": for_an_hour}), batch)
    if cost is None:
        assert listed.model_price.input_mtok is None
        return
    own = any(listed.model is other for other in listed.provider.models)
    discounts = [v for v in listed.model.price_variants or () if own and v.when == {"processing": "batch"}]
    halved = batch and not any(v.constraint is None or v.constraint.active(moment) for v in discounts)
    assert abs(cost - picodollars(listed.total_price) / (2 if halved else 1)) <= Decimal("0.501")


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    data=st.data(), size=st.integers(1, 400_000), cap=st.integers(1, 9999), batch=st.booleans(), marked=st.booleans()
)
def test_no_reply_costs_more_than_its_requests_worst_case(data, size, cap, batch, marked):
    kind, tier = data.draw(
        st.sampled_from([(OpenAIDriver, "priority"), (OpenAIDriver, "flex"), (AnthropicDriver, "auto")])
    )
    driver = kind(data.draw(st.sampled_from(MODELS[kind.protocol])), api_key=KEY)
    request = request_of([user("x" * size) | {"cache": marked}], maxTokens=cap, extra={"service_tier": tier})
    worst = driver.worst_cost(request, driver.encode(request), batch=batch)
    written = data.draw(st.sampled_from([0, size])) if marked or kind is OpenAIDriver else 0
    served = data.draw(st.sampled_from([tier, "default"]))
    cost = driver.cost(Reply(usage=Usage(size, cap, 0, written), billing={"service_tier": served}), batch=batch)
    assert (cost is worst is None) or cost <= worst


def test_the_worst_case_counts_bytes_images_and_every_choice():
    driver = OpenAIDriver("m", api_key=KEY, settings={"prices": {"input": 1, "output": 2}})
    request = request_of(
        [user([{"type": "image", "data": "A" * 10**6, "mimeType": "image/png"}])], maxTokens=10, extra={"n": 3}
    )
    body = driver.encode(request)
    assert driver.worst_cost(request, body) == (len(body) - 10**6 + IMAGE_TOKENS + 60) * 10**6


async def test_only_openrouters_reported_cost_is_believed(stub):
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "cost": 0.00012}
    stub.answer(completion(usage=usage))
    router, other = (OpenAIDriver("m", base_url=stub.url, provider=name) for name in ("openrouter", "own"))
    assert router.cost(await ask(router)) == picodollars("0.00012")
    assert other.cost(await ask(other)) is None
    stub.answer(completion(usage=usage | {"is_byok": True, "cost_details": {"upstream_inference_cost": 0.002}}))
    assert router.cost(await ask(router)) == picodollars("0.00212")


def test_an_unknown_model_is_unpriced_and_never_free():
    azure, own = {"base_url": "https://example.openai.azure.com/openai/v1"}, {"base_url": "http://127.0.0.1/v1"}
    config = Settings(providers={"azure": azure, "mistral": own, "gemini": {"base_url": URLS["google"]}})
    for name in ("openai/unheard-of", "azure/gpt-5.5", "mistral/mistral-large-latest"):
        driver = open_driver(name, config, api_key=KEY)
        assert not is_priced(name, config)
        assert driver.cost(Reply(usage=Usage(1, 1))) is driver.worst_cost(request_of(maxTokens=1), b"{}") is None
    assert all(is_priced(name, config) for name in ("echo", "local/a/b", "openai/gpt-5.5", "gemini/gemini-2.5-flash"))


def test_a_kept_price_is_used_until_the_library_changes_or_the_file_is_damaged(monkeypatch, tmp_path):
    looked_up, look_up = [], price_list.look_up
    monkeypatch.setattr(price_list, "look_up", lambda *asked: looked_up.append(asked) or look_up(*asked))

    def cost():
        return Pricer("gpt-5.5", own=None, provider="openai").cost(Reply(usage=Usage(300_000, 9, 7)), False)

    first = cost()
    assert (cost(), len(looked_up)) == (first, 1)
    (kept,) = (tmp_path / "cache/fanfold/prices").iterdir()
    kept.write_bytes(kept.read_bytes()[:20])
    assert (cost(), len(looked_up)) == (first, 2)
    monkeypatch.setattr(price_list, "_library_stamp", lambda: ["newer"])
    assert (cost(), len(looked_up)) == (first, 3)


def test_prices_need_no_writable_cache(tmp_path):
    (tmp_path / "cache").write_text("a file where the folder would be")
    assert is_priced("openai/gpt-5.5", Settings())


def test_a_running_worker_follows_prices_that_change_with_the_hour(monkeypatch):
    usage, seen = genai_prices.Usage(input_tokens=1000), set()
    for model in MODELS["deepseek"]:
        pricer = Pricer(model, own=None, server=URLS["deepseek"])
        for now in range(int(NOW), int(NOW) + 86_400, 1800):
            monkeypatch.setattr(time, "time", lambda now=now: now)
            moment = datetime.fromtimestamp(now, UTC)
            listed = genai_prices.calc_price(usage, model, provider_id="deepseek", genai_request_timestamp=moment)
            assert pricer.cost(Reply(usage=Usage(1000)), False) == picodollars(listed.total_price)
            seen.add((model, listed.total_price))
    assert len(seen) > len(MODELS["deepseek"])
