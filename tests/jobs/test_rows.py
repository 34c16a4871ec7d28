import asyncio
import io
import json

import pytest
from PIL import Image

from fanfold.core.errors import InputError
from fanfold.documents.parse.extract import close_extractors
from fanfold.documents.read.rows import InputRow
from fanfold.jobs.chunking import cut_document
from tests.jobs.running import load, marks, run_job, started

CONCAT = {"workflow": "concat", "chunk": {"tokens": 8}}


def document(count):
    """One chunk of eight tokens for each mark."""
    return "".join(f"@{number:03} is said on this line.\n\n" for number in range(count))


def all_marks(count):
    return [f"@{number:03}" for number in range(count)]


@pytest.mark.parametrize(
    ("prompt", "row", "sent"),
    [
        ("Sum up.", {"text": "T", "other": "x"}, "Sum up.\n\nT"),
        ("Sum up.", {" Text ": "T"}, "Sum up.\n\nT"),
        ("Sum up.", {"a": "é", "b": [1]}, 'Sum up.\n\n{"a":"é","b":[1]}'),
        ("Sum up ${:row.text}.", {"text": "T"}, "Sum up T."),
        ("Sum up ${:row.title}.", {"title": "H", "text": "T"}, "Sum up H."),
        ("Sum up ${:row.id}.", {"id": "a", "text": "T"}, "Sum up a.\n\nT"),
        ("Row ${:row.id}: ${:row.a}", {"a": None}, "Row 0: "),
        ("${:row}", {"id": "a", "n": 1}, '{"id":"a","n":1}'),
        ("${:row.Customer Name}", {" customer  name": "Ann"}, "Ann"),
        ("${:row.Größe} ${:row.名前}", {"gro\u0308sse": 1, "名前": "葵"}, "1 葵"),
        ("${:row.No. of items}, ${:row.a.b.trim()}", {"No. of items": 3, "a.b": " x "}, "3, x"),
        ("${:row.a} ${:row.A}", {"a": 1, "A": 2}, "1 2"),
        ("${:row.note.default(none)} ${:row.a}", {"a": 1}, "none 1"),
        ("Read.", {"text": "${:row.id} {{ output-format/guide }}"}, "Read.\n\n${:row.id} {{ output-format/guide }}"),
        ({"objective": "Sum up."}, {"text": "T"}, "## Objective\nSum up.\n\n## Inputs\nT"),
    ],
)
async def test_the_row_reaches_the_model_exactly_once(prompt, row, sent):
    assert (await run_job({"prompt": prompt}, [row])).prompts == [sent]


@pytest.mark.parametrize("workflow", ["concat", "stream", "summarize"])
@pytest.mark.parametrize("prompt", ["Read.", "Read ${:row.id}.", "Read ${:row.text}", "${:row.TEXT}", "${:row}"])
async def test_each_chunk_reaches_the_model_exactly_once(workflow, prompt):
    options = {"stream": {"maxChunk": 2}, "summarize": {"targetTokens": 99, "enableAnalysis": False}}.get(workflow)
    job = {**CONCAT, "workflow": workflow, "prompt": prompt, "options": options}
    ran = await run_job(job, [{"text": document(20)}])
    assert ran.prompts and "\n".join(ran.prompts).count("is said on this line") == 20
    assert sorted(ran.values[0]["output"].split()) == all_marks(20)


async def test_a_named_value_is_data_too():
    job = {"prompt": "${:note} ${:row.a}", "inputs": {"note": "${:row.b} {{ output-format/guide }}"}}
    assert (await run_job(job, [{"a": 1, "b": 2}])).prompts == ["${:row.b} {{ output-format/guide }} 1"]


async def test_a_job_with_no_input_runs_once():
    assert (await run_job({"prompt": "Say ${:word}.", "inputs": {"word": "hi"}}, None)).prompts == ["Say hi."]


@pytest.mark.parametrize(
    ("job", "fields", "message"),
    [
        ({"prompt": "${:row.titel}"}, {"title": 1}, "a.csv, line 7: .*no field 'titel'. Did you mean 'title'"),
        ({"prompt": "${:row.a.b}"}, {"a": {}}, "has no value.*default"),
        ({"prompt": "${:row.ab}"}, {"AB": 1, "Ab": 2}, "could be the field 'AB' or 'Ab'"),
        ({"prompt": "${:row.a.jsonParse()}"}, {"a": "x"}, "not JSON"),
        ({"prompt": "${:row.title}"}, {"$document": {}}, "no field 'title'"),
        ({"prompt": "${:row.a}"}, None, "given no input"),
        ({**CONCAT, "prompt": "Go."}, None, "given no input"),
        ({**CONCAT, "prompt": "Go."}, {"body": "x"}, "`text` or `chunks`.*Its fields are: body"),
        ({**CONCAT, "prompt": "Go."}, {"chunks": ["a", {"text": "b"}]}, "chunk 2: `content` must be text"),
        ({**CONCAT, "prompt": "Go.", "combine": {"prompt": "${:row.x}"}}, {"text": "a"}, "no field 'x'"),
        ({"workflow": "dialogue"}, {"messages": [{"role": "human", "content": "x"}]}, "item 1.*`role`"),
        ({"prompt": "Go.", "reduce": {"prompt": "Go.", "by": "team"}}, {"teams": 1}, "reduce.by.*'teams'"),
    ],
)
def test_a_row_that_lacks_what_the_job_needs_is_refused_before_anything_is_sent(job, fields, message):
    check_row = load(job).check_row
    with pytest.raises(InputError, match=message):
        check_row(None if fields is None else InputRow(1, fields, "a.csv, line 7"))


@pytest.mark.parametrize("job", [{}, {"prompt": "${:row.id}: ${:row.text}"}, CONCAT, {"workflow": "dialogue"}])
async def test_an_empty_document_fails_its_own_row_without_a_query(job):
    ran = await run_job({"prompt": "Go.", **job}, [{"text": " \n"}, {"text": "@1"}, {"text": None}])
    assert [row.error and row.error.kind for row in ran.rows] == ["empty-input", None, "empty-input"]
    assert len(ran.prompts) == 1


async def test_a_rows_own_chunks_are_used_as_they_are():
    row = {"id": "r", "text": "unused", "chunks": ["@1 " * 50, {"content": "@2", "partOf": "b.pdf", "pages": [4, 4]}]}
    ran = await run_job({**CONCAT, "prompt": "Go."}, [row])
    assert [prompt.splitlines()[2] for prompt in ran.prompts] == [
        '<chunk source="r" part="1 of 2">',
        '<chunk source="b.pdf" part="2 of 2" pages="4">',
    ]


async def test_a_template_can_cite_its_chunk():
    job = {**CONCAT, "prompt": "${:chunk.partOf} p. ${:chunk.pages}: ${:row.text}"}
    ran = await run_job(job, [{"id": "a.pdf", "chunks": [{"content": "x", "pages": [2, 3]}]}])
    assert ran.prompts == ["a.pdf p. 2-3: x"]


async def test_blank_stretches_of_a_document_are_not_sent():
    ran = await run_job({**CONCAT, "prompt": "Go."}, [{"text": "@1" + "\n" * 500 + "@2"}])
    assert ran.values[0]["output"] == "@1\n@2"


async def test_chunks_overlap_on_request():
    ran = await run_job({**CONCAT, "prompt": "Go.", "chunk": {"tokens": 16, "overlap": 8}}, [{"text": document(3)}])
    assert ran.values[0]["output"] == "@000 @001\n@001 @002"


async def test_the_preceding_text_is_shown_and_marked_as_not_to_be_answered():
    job = {**CONCAT, "prompt": "Translate.", "chunk": {"tokens": 8, "context": 8}}
    first, _, last = (await run_job(job, [{"text": document(3)}])).prompts
    assert "do not answer" not in first
    context, chunk = last.split("</material>")
    assert "do not answer" in context
    assert (marks(context), marks(chunk)) == ("@001", "@002")


async def test_a_failed_row_names_its_chunk_and_a_retry_pays_for_that_chunk_alone():
    cut_off = {"@017"}

    def model(prompt, options):
        return {"content": "half", "finishReason": "length"} if marks(prompt) in cut_off else marks(prompt)

    async with started({**CONCAT, "prompt": "Go."}, [{"text": document(40)}], model) as (ran, retry):
        error = ran.rows[0].error
        assert (error.kind, error.where) == ("cut-off", "chunk 18 of 40")
        assert error.partial_output.split() == [mark for mark in all_marks(40) if mark != "@017"]
        cut_off.clear()
        ran = await retry()
    assert len(ran.prompts) == 1
    assert ran.values[0]["output"].split() == all_marks(40)


SCHEMA = {"type": "object", "properties": {"who": {"type": "string"}}, "required": ["who"]}
EXTRACT = {**CONCAT, "prompt": "Who?", "output": {"schema": SCHEMA}}


async def test_without_combine_data_is_the_list_of_the_chunks_data():
    ran = await run_job(EXTRACT, [{"text": document(2)}], lambda prompt, _: json.dumps({"who": marks(prompt)}))
    assert ran.values[0]["data"] == [{"who": "@000"}, {"who": "@001"}]


async def test_combine_gives_one_valid_answer_from_chunk_answers_that_may_be_null():
    def model(prompt, options):
        return json.dumps({"who": "@033" if "@033" in prompt else None})

    job = {**EXTRACT, "combine": {"prompt": "Merge ${:row.id}.", "tokens": 40}}
    ran = await run_job(job, [{"id": "r", "text": document(40)}], model)
    assert ran.values[0]["data"] == {"who": "@033"}
    assert [request.schema == SCHEMA for request in ran.driver.requests].count(True) == 1
    assert ran.driver.requests[-1].schema == SCHEMA
    assert ran.prompts[-1].endswith("Merge r.")


async def test_combine_is_skipped_for_one_chunk_whose_answer_must_then_be_complete():
    job = {**EXTRACT, "combine": {"prompt": "Merge."}}
    ran = await run_job(job, [{"text": "short"}], ['{"who": "A"}'])
    assert ran.values[0]["data"] == {"who": "A"}
    assert [request.schema for request in ran.driver.requests] == [SCHEMA]


async def test_combine_keeps_the_order_through_its_tree():
    job = {**CONCAT, "prompt": "Go.", "combine": {"prompt": "Merge.", "tokens": 1}}
    assert (await run_job(job, [{"text": document(37)}])).values[0]["output"].split() == all_marks(37)


async def test_tags_become_data_and_a_reply_without_them_is_still_good():
    job = {"prompt": "Go.", "output": {"guide": "- <risk> (optional)"}}
    replies = {"@1": "<risk>High</risk>", "@2": "No tags.", "@3": "<risk>cut"}
    ran = await run_job(job, [{"text": mark} for mark in replies], lambda prompt, _: replies[marks(prompt)])
    assert [value.get("data") for value in ran.values] == [{"risk": "High"}, None, None]
    assert ran.values[2]["metadata"]["parseErrors"][0]["text"] == "cut"


async def test_markup_is_not_data_unless_the_job_has_an_output():
    assert "data" not in (await run_job({"prompt": "Go."}, None, ["<b>x</b>"])).values[0]
    assert (await run_job({"prompt": "Go.", "output": {}}, None, ["<b>x</b>"])).values[0]["data"] == {"b": "x"}


async def test_a_dialogue_row_is_its_messages_or_else_one_message():
    history = [
        {"role": "user", "content": "a"},
        {"role": "assistant", "content": "b"},
        {"role": "user", "content": "c"},
    ]
    ran = await run_job({"workflow": "dialogue", "prompt": "Be kind."}, [{"messages": history}, {"text": "hi"}])
    assert [request.messages[1:] for request in ran.driver.requests] == [history, [{"role": "user", "content": "hi"}]]


async def test_a_rows_materials_are_shown_once_for_citing():
    job = {"prompt": "Answer.", "modules": ["answerWithReferences"]}
    [prompt] = (await run_job(job, [{"question": "Why?", "materials": [{"id": "m1", "content": "Because."}]}])).prompts
    assert prompt.count("Because.") == prompt.count("Why?") == 1
    assert '<material id="m1">' in prompt
    assert "(refs:ID)" in prompt


def file_row(kind, data):
    return InputRow("a", {"id": "a", "$document": {"format": kind, "data": data}}, "a")


def picture(kind, pages=1):
    saved, page = io.BytesIO(), Image.effect_noise((200, 200), 50).convert("RGB")
    page.save(saved, kind, **({"save_all": True, "append_images": [page] * (pages - 1)} if pages > 1 else {}))
    return saved.getvalue()


def images_sent(ran):
    contents = [request.messages[-1]["content"] for request in ran.driver.requests]
    return [sum(isinstance(part, dict) and part["type"] == "image" for part in content) for content in contents]


@pytest.fixture(scope="module", autouse=True)
def _extractors():
    yield
    asyncio.run(close_extractors())


@pytest.mark.parametrize("job", [{}, {"prompt": "See ${:row.text}"}, CONCAT, {**CONCAT, "prompt": "See ${:row.text}"}])
async def test_an_image_goes_to_the_model_whatever_the_prompt_names(job):
    assert images_sent(await run_job({"prompt": "Go.", **job}, [file_row("image", picture("PNG"))])) == [1]


async def test_a_scan_fails_with_its_reason_or_goes_page_by_page_on_request():
    scan = file_row("pdf", picture("PDF", pages=2))
    ran = await run_job({**CONCAT, "prompt": "Go."}, [scan])
    assert "scanned" in ran.rows[0].error.message
    assert ran.prompts == []
    ran = await run_job({**CONCAT, "prompt": "Go.", "documents": {"pageImages": True}}, [scan])
    assert images_sent(ran) == [1, 1]
    assert 'source="a" part="2 of 2" pages="2"' in ran.prompts[1]


def test_a_picture_goes_with_its_own_page_when_only_some_pages_have_one():
    image = {"type": "image", "url": "data:", "name": "page 2"}
    chunks = cut_document("onetwothree", "a", [0, 3, 6], [image], {})
    assert [(chunk["content"], chunk["pages"]) for chunk in chunks] == [
        ("one", [1, 1]),
        ([{"type": "text", "text": "two"}, image], [2, 2]),
        ("three", [3, 3]),
    ]


@pytest.mark.parametrize("section", ["objective", "request", "inputs", "state", "cue"])
@pytest.mark.parametrize(("workflow", "options"), [("dialogue", {"twoPass": True})])
async def test_every_pass_sees_the_row_whichever_section_shows_it(workflow, options, section):
    job = {"workflow": workflow, "options": options, "prompt": {section: "Reply to ${:row.text}"}}
    ran = await run_job(job, [{"text": "@1"}], lambda *_: "Done.")
    assert [prompt.count("@1") for prompt in ran.prompts] == [1, 1]


async def test_the_schema_under_output_is_the_one_that_holds():
    job = {"prompt": {"objective": "Go.", "schema": {"type": "integer"}}, "output": {"schema": {"type": "string"}}}
    assert (await run_job(job, [{"text": "@1"}], lambda *_: "1")).values[0]["data"] == "1"


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ({"prompt": "${:row.chunks}"}, "The current chunk is"),
        ({"chunk": 500}, "Its keys are tokens, overlap"),
        ({"reduce": "Merge."}, "Its keys are prompt, "),
        ({"reduce": {"prompt": "${:row.id}"}}, "It can name: only `inputs`"),
    ],
)
async def test_a_likely_guess_at_a_job_file_is_told_what_to_write(job, message):
    with pytest.raises(InputError, match=message):
        await run_job({"workflow": "concat", "prompt": "Go.", **job}, [{"chunks": ["@1"]}])
