"""A mistake gets one message and exit status 2. Nothing is sent, and no job or file is left."""

import json

import pytest

import fanfold
from tests.harness import MODEL, free_port

JOB = f"model: {MODEL}\nprompt: Summarise this.\n"
# The fault comes after more rows than are saved at once, so there is something to take back.
GOOD_ROWS = "".join(json.dumps({"id": number, "text": "Words.", "team": "North"}) + "\n" for number in range(2500))
FILES = {
    "job.yaml": JOB,
    "mistyped.yaml": JOB + "workfow: concat\n",
    "template.yaml": f"model: {MODEL}\nprompt: For ${{:row.team}}.\n",
    "glossary.yaml": f"model: {MODEL}\nprompt: Use ${{:terms}}.\ninputs: {{terms: {{file: rows.csv}}}}\n",
    "rows.csv": "id,text,teams\na,Words.,North\n",
    "lacking.jsonl": GOOD_ROWS + '{"id": "last", "text": "Words."}\n',
    "twice.jsonl": GOOD_ROWS + '{"id": 7, "text": "Words."}\n',
}
MISTAKES = {
    "mistyped key": ("mistyped.yaml rows.csv", ["mistyped.yaml", "workfow", "workflow"]),
    "field that no row has": ("template.yaml rows.csv", ["rows.csv, line 2", "team", "teams"]),
    "field that the last row lacks": ("template.yaml lacking.jsonl", ["lacking.jsonl, line 2501", "team"]),
    "duplicate id": ("job.yaml twice.jsonl", ["twice.jsonl", "line 2501", "line 8"]),
    "missing input": ("job.yaml rows.csv row.csv", ["row.csv: no such file", "rows.csv"]),
    "missing job file": ("jobs.yaml rows.csv", ["jobs.yaml", "o such file"]),
    "input before the job file": ("rows.csv job.yaml", ["rows.csv", "not a job file"]),
    "results and --json on one stream": ("job.yaml rows.csv --out - --json", ["--json", "alone"]),
    "output in a missing folder": ("job.yaml rows.csv --out results/out.csv", ["results/out.csv", "does not exist"]),
    "output over a named value": ("glossary.yaml twice.jsonl --set terms=@rows.csv --out rows.csv", ["overwrite"]),
    "output over an included file": ("glossary.yaml twice.jsonl --out rows.csv", ["rows.csv", "overwrite"]),
    "output over the input": ("job.yaml rows.csv --out rows.csv", ["rows.csv", "overwrite the input"]),
}


def assert_refused(site, arguments, words, command="run", **options):
    for name, text in FILES.items():
        site.write(name, text)
    out = [] if "--out" in arguments else ["--out", "out.jsonl"]

    done = site.fanfold(command, *arguments.split(), *out, expect=2, **options)

    (message,) = done.stderr.splitlines()
    assert message.startswith("Error: ")
    assert [word for word in words if word not in message] == [], message
    assert done.stdout == ""
    assert site.provider.requests() == []
    assert site.client().jobs() == []
    left = {path.name: path.read_text() for path in site.folder.iterdir() if path.name != "home"}
    assert left == FILES | {"fanfold.toml": ""}
    return message


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named_before_anything_is_sent(embedded, mistake):
    assert_refused(embedded, *MISTAKES[mistake])


@pytest.mark.parametrize(("command", "mistake"), [("run", "duplicate id"), ("submit", "field that the last row lacks")])
def test_a_mistake_found_late_leaves_nothing_in_redis(cluster, command, mistake):
    assert_refused(cluster, *MISTAKES[mistake], command=command)
    assert cluster.keys() == ["format"], "Only the version of the store may be left."


def test_a_missing_key_is_named_when_embedded(embedded):
    settings = f'[providers.own]\nbase_url = "{embedded.env["OPENAI_BASE_URL"]}"\nkey_env = "OWN_KEY"\n'
    named = embedded.write("home/own.toml", settings)
    assert_refused(embedded, "job.yaml rows.csv --model own/test", ["OWN_KEY"], env={"FANFOLD_CONFIG": str(named)})


def test_an_unreachable_redis_is_named_without_its_password(embedded):
    address = f"127.0.0.1:{free_port()}"
    url = f"redis://:open-sesame@{address}/0"
    assert "open-sesame" not in assert_refused(
        embedded, "job.yaml rows.csv", ["Redis", address], env={"FANFOLD_REDIS_URL": url}
    )


def test_a_list_of_file_names_is_not_sent_as_texts(embedded):
    with pytest.raises(fanfold.InputError, match="names a file"):
        embedded.client().submit(embedded.job(), [str(embedded.write("a.md", "Words."))])


@pytest.mark.parametrize("switch", ["cache", "batch"])
def test_a_word_is_not_taken_for_true(embedded, switch):
    with pytest.raises(fanfold.InputError, match="True or False"):
        embedded.client().submit(embedded.job(), **{switch: "no"})


@pytest.mark.parametrize("command", ["", "run", "cache clear"])
def test_short_help(embedded, command):
    assert "Usage:" in embedded.fanfold(*command.split(), "-h").stdout


def test_a_wrong_log_level_is_blamed_on_its_flag(embedded):
    assert "--log-level must be" in embedded.fanfold("worker", "--log-level", "loud", expect=2).stderr
