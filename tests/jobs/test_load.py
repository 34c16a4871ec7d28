import json

import pytest
from pydantic import BaseModel

from fanfold.core.errors import InputError
from fanfold.core.settings import Settings
from fanfold.jobs import load_job
from tests.jobs.running import load

FULL = """\
workflow: concat
model: {default: openai/a, plan: openai/b}
prompt:
  objective: List the obligations in this part of ${:row.id}.
  instructions: ["Answer in ${:language}."]
  materials: [{id: glossary, content: "${:glossary}"}, {type: image, file: parts/logo.png}]
inputs: {language: English, glossary: {file: parts/glossary.md}}
chunk: {tokens: 500, context: true}
options: {separator: "\\n"}
query: {maxTokens: 2000}
retry: {attempts: 2}
output:
  schema: {file: parts/schema.yaml}
  guide: [{content: "- <risk> (optional): one sentence.", priority: 60}]
  example: <risk>None found.</risk>
  extraRules: [Write nothing outside the tags.]
combine: {prompt: {file: parts/combine.md}}
reduce: {prompt: Merge these notes., model: anthropic/c}
"""


@pytest.fixture
def path(tmp_path):
    parts = tmp_path / "parts"
    parts.mkdir()
    (parts / "glossary.md").write_bytes("\ufeffBank: Ufer\r\nÉté: Sommer".encode())
    (parts / "combine.md").write_text("Merge the findings.")
    (parts / "schema.yaml").write_text("{type: object}")
    (parts / "logo.png").write_bytes(b"abc")
    (tmp_path / "duties.yaml").write_text(FULL)
    return tmp_path / "duties.yaml"


def test_a_job_file_is_resolved_with_its_files_read_from_beside_it(path):
    job = load(path)
    assert job.spec["inputs"]["glossary"] == "Bank: Ufer\nÉté: Sommer"
    assert job.spec["output"]["schema"] == {"type": "object"}
    assert job.spec["combine"]["prompt"] == "Merge the findings."
    assert job.spec["prompt"]["materials"][1]["data"] == "YWJj"
    assert "parts/" not in json.dumps(job.spec)
    assert (job.name, job.workflow, job.attempts, job.has_reduce) == ("duties", "concat", 2, True)
    assert (job.query, job.model_names) == ({"maxTokens": 2000}, ("openai/a", "openai/b", "anthropic/c"))
    assert 'n3["combine"]' in job.mermaid()


def test_a_spec_loads_again_unchanged_even_confined(path):
    spec = load(path).spec
    assert json.dumps(load_job(spec, settings=Settings(), confined=True).spec) == json.dumps(spec)


def test_the_same_content_gives_the_same_spec_however_it_was_saved(path):
    other = path.with_name("other.yml")
    other.write_bytes(b"\xef\xbb\xbf" + f"{FULL}description: Notes.\n".replace("\n", "\r\n").encode())
    assert json.dumps(load(other).spec) == json.dumps(load(path).spec)


def test_the_model_flag_replaces_every_model(path):
    assert load(path, model="echo").model_names == ("echo",)


def test_set_overrides_an_input_or_supplies_one_that_a_template_names(path):
    assert load(path, values={"language": ["fr"]}).spec["inputs"]["language"] == ["fr"]
    assert load({"prompt": "${:tone}"}, values={"tone": "dry"}).spec["inputs"] == {"tone": "dry"}
    with pytest.raises(InputError, match=r"--set langauge: .*Did you mean 'language'"):
        load(path, values={"langauge": "fr"})


def test_from_python_the_schema_may_be_a_pydantic_type():
    class Reply(BaseModel):
        word: str

    assert load({"prompt": "Go.", "output": {"schema": Reply}}).spec["output"]["schema"] == Reply.model_json_schema()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"promt": "x"}, "unknown key 'promt'. Did you mean 'prompt'"),
        ({"maxTokens": 5}, "belongs under `query`"),
        ({"schema": {}}, "belongs under `output`"),
        ({"objective": "x"}, "belongs under `prompt`"),
        ({"output": {"extra_rules": []}}, "Did you mean 'extraRules'"),
        ({"output": {"guide": [{"content": "x", "prioirty": 1}]}}, "Did you mean 'priority'"),
        ({"output": {"schema": {"type": "text"}}}, "output.schema: Not a valid JSON Schema"),
        ({"output": {"schema": {"name": "string"}}}, "it has no `type`"),
        ({"prompt": {"objective": "x", "schema": {"type": "strng"}}}, "Not a valid JSON Schema"),
        ({"workflow": "conact"}, "Did you mean 'concat'"),
        ({"model": None}, "no model is named"),
        ({"model": "gpt-5"}, "openai/gpt-5"),
        ({"model": {"plan": "echo"}}, "needs the role `default`"),
        ({"model": {"default": "echo", "plna": "echo"}}, "Did you mean 'plan'"),
        ({"prompt": None}, "`prompt` is missing"),
        ({"prompt": " \n"}, "`prompt` is missing"),
        ({"prompt": ["a"]}, "must be text, or a mapping"),
        ({"prompt": {"objective": [lambda context: "x"]}}, "must be plain data"),
        ({"prompt": "${:text}"}, r"write \$\{:row.text\}"),
        ({"prompt": "${row.text}"}, r"Write \$\{:row.text\}"),
        ({"prompt": "{{ row.text }}"}, r"Write \$\{:row.text\}"),
        ({"prompt": "{row.text}"}, r"Write \$\{:row.text\}"),
        ({"prompt": "${:chunk.pages}"}, "nothing is called 'chunk'"),
        ({"workflow": "concat", "prompt": "${:chunk.page}"}, "Did you mean 'pages'"),
        ({"query": {"max_tokens": 5}}, "Did you mean 'maxTokens'"),
        ({"retry": 3}, "retry: this must be a mapping"),
        ({"retry": {"attempts": 0}}, "retry.attempts: this must be greater"),
        ({"inputs": {"row": 1}}, "inputs.row: templates use this name"),
        ({"inputs": {"a": {"file": "missing.md"}}}, "inputs.a: missing.md: cannot read"),
        ({"modules": ["withMaterial"]}, "Did you mean 'withMaterials'"),
        ({"options": {"separator": ""}}, "This workflow has no options"),
        ({"chunk": {"tokens": 5}}, "does not cut a row into chunks"),
        ({"combine": {"prompt": "x"}}, "needs `workflow: concat`"),
        ({"workflow": "concat", "chunk": {"size": 5}}, "The keys here are tokens, overlap, context"),
        ({"workflow": "concat", "chunk": {"tokens": 5, "overlap": 3}}, "half of `tokens`"),
        ({"workflow": "concat", "options": {"seperator": ""}}, "Did you mean 'separator'"),
        ({"workflow": "concat", "combine": {"prompt": "${:row.text}"}}, "combine: .*cannot name the row's text"),
        ({"workflow": "summarize"}, "targetTokens"),
        ({"reduce": {"promt": "x"}}, "unknown key 'reduce.promt'"),
        ({"reduce": {"prompt": "${:row.id}"}}, "reduce: .*nothing is called 'row'"),
        ({"reduce": {"prompt": "x", "query": {"temprature": 1}}}, "reduce: .*Did you mean 'temperature'"),
        ({1: 2}, "1"),
    ],
)
def test_a_bad_job_is_refused_with_its_cause(change, message):
    with pytest.raises(InputError, match=message):
        load({"prompt": "Go.", **change})


@pytest.mark.parametrize("content", ["", "Just a prompt.", "- a\n- b", "promt: x"])
def test_a_refusal_names_the_file(tmp_path, content):
    (tmp_path / "bad.yaml").write_text(content)
    with pytest.raises(InputError, match=r"bad\.yaml: "):
        load(tmp_path / "bad.yaml")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_an_included_file_in_another_encoding_is_not_guessed_at(path, encoding):
    (path.parent / "parts/glossary.md").write_text("été", encoding)
    with pytest.raises(InputError, match=r"glossary\.md, line 1: the file is not plain text in the UTF-8 encoding"):
        load(path)


@pytest.mark.parametrize(
    "naming",
    [
        lambda file: {"inputs": {"a": file}},
        lambda file: {"prompt": file},
        lambda file: {"prompt": {"inputs": {"type": "file", **file}}},
        lambda file: {"prompt": {"messages": [{"role": "user", "content": [{"type": "image", **file}]}]}},
        lambda file: {"prompt": {"inputs": [{"type": "image", "url": "https://example.com/a.png"}]}},
        lambda file: {"output": {"schema": file}},
        lambda file: {"prompt": {"objective": "x", "schema": file}},
        lambda file: {"workflow": "concat", "combine": {"prompt": file}},
        lambda file: {"reduce": {"prompt": "x", "output": {"schema": file}}},
    ],
)
def test_a_confined_job_names_no_path_or_url(tmp_path, naming):
    (tmp_path / "own.json").write_text('{"type": "object"}')
    job = {"prompt": "Go.", **naming({"file": str(tmp_path / "own.json")})}
    load(job)
    with pytest.raises(InputError, match="sent to a server cannot name"):
        load(job, confined=True)


def test_a_confined_job_cannot_be_a_path_or_set_one(path):
    with pytest.raises(InputError, match="sent to a server"):
        load(path, confined=True)
    with pytest.raises(InputError, match="sent to a server"):
        load({"prompt": "${:a}"}, values={"a": {"file": str(path)}}, confined=True)
