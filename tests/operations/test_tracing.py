"""Traces, as an OTLP receiver on loopback gets them from the SDK's own exporter."""

import json
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from tests.harness import MODEL, free_port, marker

PROMPT = "Keep this private."


def values(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        assert self.path == "/v1/traces"
        request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
        for process in request.resource_spans:
            self.server.services.append(values(process.resource.attributes))
            self.server.spans += [span for scope in process.scope_spans for span in scope.spans]
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.spans, server.services = [], []
        server.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def family(spans):
    """How many spans of each name lie under one of each name."""
    names = {span.span_id: span.name for span in spans} | {b"": None}
    return Counter((names[span.parent_span_id], span.name) for span in spans)


def run(site, rows, *flags, **options):
    return site.fanfold("run", site.job(prompt=PROMPT), site.rows(rows), "--json", *flags, **options)


def test_a_job_on_two_workers_is_one_trace_whose_tokens_are_the_bill(cluster, provider, receiver):
    workers = [cluster.worker(concurrency=4, env=receiver.env | {"OTEL_SERVICE_NAME": name}) for name in "ab"]
    provider.configure(rules=[{"contains": marker(3), "fault": "bad_request"}])
    provider.hold()
    running = cluster.start("run", cluster.job(prompt=PROMPT), cluster.rows(30), "--json")
    provider.wait_for(requests=8)
    provider.release()
    job_id = running.wait().json["id"]
    for worker in workers:
        worker.signal().wait(0)

    spans = receiver.spans
    assert len({span.trace_id for span in spans}) == 1
    assert {service["service.name"] for service in receiver.services} == {"a", "b"}
    assert family(spans) == {(None, "job"): 1, ("job", "row"): 30, ("row", "chat test"): 30, ("job", "closing row"): 1}
    described = [values(span.attributes) for span in spans]
    assert {each["fanfold.job.id"] for each in described} == {job_id}
    tokens = sum(each.get(f"gen_ai.usage.{side}_tokens", 0) for each in described for side in ("input", "output"))
    assert tokens == provider.bill().total_tokens
    failed = [(span.name, values(span.attributes)["fanfold.row.position"]) for span in spans if span.status.code == 2]
    assert sorted(failed) == [("chat test", 3), ("row", 3)]
    names = {name for each in described for name in each if name.startswith("gen_ai.")}
    assert len(names) > 5
    assert names <= {name for name in vars(gen_ai_attributes).values() if isinstance(name, str)}
    assert not any(secret in str(spans) for secret in (PROMPT, "doc-", workers[0].key))


def test_the_attempts_of_a_batch_are_in_the_jobs_trace(embedded, provider, receiver):
    run(embedded, 3, "--batch", env=receiver.env)

    attempts = [values(span.attributes) for span in receiver.spans if span.name == "chat test"]
    assert family(receiver.spans)["job", "chat test"] == 3
    assert sorted((each["fanfold.row.position"], each["fanfold.batch"]) for each in attempts) == [
        (n, True) for n in range(3)
    ]
    assert sum(each["gen_ai.usage.input_tokens"] for each in attempts) == provider.bill().usage["promptTokens"]
    assert {service["service.name"] for service in receiver.services} == {"fanfold"}


def test_prompts_and_replies_are_sent_when_asked_for(embedded, receiver):
    run(embedded, 1, env=receiver.env | {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true"})

    [attempt] = [values(span.attributes) for span in receiver.spans if span.name == "chat test"]
    assert PROMPT in attempt["gen_ai.input.messages"]
    reply = {"role": "assistant", "parts": [{"type": "text", "content": marker(0)}], "finish_reason": "stop"}
    assert json.loads(attempt["gen_ai.output.messages"]) == [reply]


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0"}, ""),
        ({"OTEL_SDK_DISABLED": "true"}, ""),
        ({"OTEL_TRACES_EXPORTER": "none"}, ""),
        ({"OTEL_TRACES_EXPORTER": "pigeon"}, "the exporter pigeon is not installed"),
    ],
)
def test_the_standard_variables_can_turn_it_off_and_a_bad_one_stops_no_job(embedded, receiver, variables, said):
    done = run(embedded, 2, env=receiver.env | variables)
    assert (done.json["rows"]["ok"], receiver.spans) == (2, [])
    assert said in done.stderr


@pytest.mark.full
def test_a_collector_that_is_down_fails_no_row(embedded):
    done = run(embedded, 600, env={"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}"})
    assert done.json["rows"]["ok"] == 600
    assert "Traceback" not in done.stderr


HOST_PROGRAM = f"""
import json, os, sys
import fanfold

fanfold.default_process_sync("{MODEL}", "Hello.")
assert not [name for name in sys.modules if name.startswith("opentelemetry")]

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = sys.argv[1]
fanfold.default_process_sync("{MODEL}", "Hello.")
assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)

provider, kept = TracerProvider(), InMemorySpanExporter()
provider.add_span_processor(SimpleSpanProcessor(kept))
trace.set_tracer_provider(provider)
with trace.get_tracer("host").start_as_current_span("request"):
    fanfold.default_process_sync("{MODEL}", "Hello.")
    with fanfold.Client() as client:
        client.submit({{"model": "{MODEL}", "prompt": "Go."}}, ["a"]).wait()
spans = kept.get_finished_spans()
names = {{span.context.span_id: span.name for span in spans}}
print(json.dumps(sorted(f"{{span.parent and names[span.parent.span_id]}} > {{span.name}}" for span in spans)))
"""


def test_a_host_program_keeps_its_own_provider_and_pays_nothing_without_one(embedded, receiver):
    done = embedded.spawn([sys.executable, "-c", HOST_PROGRAM, *receiver.env.values()]).wait(0)

    call, job = ["None > request", "request > row", "row > chat test"], ["None > job", "job > closing row", "job > row"]
    assert done.json == sorted([*call, *job, "row > chat test"])
    assert family(receiver.spans) == {(None, "row"): 1, ("row", "chat test"): 1}
