"""A loopback LLM provider for tests and benchmarks, in a process of its own.

It speaks OpenAI's chat completions and Responses, Anthropic's messages, Gemini (also as Vertex does) and Bedrock's
Converse, with their streams and embeddings, and OpenAI's and Anthropic's Batch APIs. It refuses what the real services
refuse, keeps its own bill and injects faults. It shares no code with fanfold's drivers.

    with Provider(delay=0.05, faults={"server_error": 0.1}) as provider:
        subprocess.run(["fanfold", "run", ...], env={**os.environ, **provider.env})
        assert provider.bill().usage == {"promptTokens": 30, "completionTokens": 9, "totalTokens": 39}

The handle (blocking; in async code call wait_for through asyncio.to_thread)
    start(), stop()         or use `with`; starting takes about 0.3 s, so share one and reset() it between tests
    url, openai_url, anthropic_url, env, env_for(key)
                            env holds OPENAI_ and ANTHROPIC_ BASE_URL and API_KEY; give each worker its own key
    cloud_env(key), google_login(folder)        variables for gemini/, bedrock/ and vertex/
    configure(**behaviour)  changes the named settings, at any time, and keeps the rest
    reset(**behaviour)      default behaviour, an empty bill, no batches, nothing held, listening
    bill()                  see Bill in bill.py: requests, statuses, tokens, usage, paid_repeats, peak_in_flight,
                            by_model, by_key, batch, ...
    requests()              the calls so far, see Received in bill.py: body, headers, key, prompt, status, reply, ...
    wait_for(requests=N, answered=N, good=N, in_flight=N, held=N, batches=N, idle=True, key=None, timeout=60)
                            blocks until every given count is reached (for one key, if given), else TimeoutError
    hold(after=0)           lets `after` more calls through, then keeps each call in flight, billed but unanswered
    release(count=None)     answers the oldest `count` held calls and goes on holding; with no count, ends the hold
    stop_listening(), listen()      an outage: connections are cut and refused; the port stays the same
    batches(), kept(), finish_batches(), hold_batch_creation(), release_batch_creation()

Replies
    The reply is every marker such as <<doc-17>> in the prompt, once each, in order, joined by spaces. With no marker
    it is "Answer HASH." With a schema in the request it is JSON valid for that schema, whose free strings hold that
    same text. A token is four characters. A reply longer than the request's cap is cut off, with that stop reason.
    Any key and model are accepted, except a key that starts with "wrong" (401) or a model with "missing" (404).
    A call is billed on receipt, even if the client then goes away. HTTP errors are free.

Behaviour: every setting is described in behaviour.py. The common ones:
    delay=0.05 or delay=(0.01, 0.2)         seconds, fixed or uneven
    faults={"server_error": 0.1, "invalid": 0.2}, seed=1        rates; 1 means always
    rpm=6000, tpm=..., burst_seconds=1, limit_headers=True, retry_after=True
    credit=100                              this many more billed calls, then out of credit; None refills it
    rules=[{...}, ...]                      the first rule that matches decides

Faults, for `faults` and for a rule's "fault"
    free:    server_error (500, 502, 503, 529), rate_limit (429), bad_request (400), context_length (400), no_credit
    billed:  invalid (prose in place of JSON, or JSON of the wrong shape), cut_off, empty, content_filter
    billed, but the client never learns the usage:  drop (the connection), hang, no_usage, stream_error

Rules
    match on:  contains (text, or a list that must all be there), lacks, matches (a regex), last_contains (in the last
               message), model, key, tool (a name on offer), has_tools, has_tool_result, has_schema;
               skip (pass over the first N matches), times (apply only N times)
    then:      text ("{markers}" and "{tool_results}" are filled in), json, tool_calls ([{"name", "arguments"}]),
               thinking, finish (stop, tool_calls, length, content_filter, or any raw reason), usage, fault, delay,
               hold (True: keep the call until release), or an error: status with optional message, code, headers

    Asked for logprobs, each word has the rule's "confidence" (0.9), and the rest goes to the word "other". As
    {"yes": 0.7, "no": 0.3}, it gives those words' probabilities where one of them stands; other tokens are certain.

    {"contains": "<<doc-17>>", "fault": "bad_request"}
    {"tool": "search", "has_tool_result": False, "tool_calls": [{"name": "search", "arguments": {"q": "x"}}]}
    {"status": 429, "headers": {"retry-after": "2"}, "times": 1}
"""

from tests.provider.bill import Bill, Received, Tally
from tests.provider.handle import Provider

__all__ = ["Bill", "Provider", "Received", "Tally"]
