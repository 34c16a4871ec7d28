import os
import sys

import psutil
import pytest

from fanfold.core.errors import InputError
from fanfold.documents import databases
from fanfold.documents.read.rows import ReadOptions, ReadReport, read_rows
from fanfold.documents.write.output import check_output
from tests.documents.making import fields_of, ids_of, read
from tests.documents.postgres import PASSWORD, postgres_server
from tests.documents.write.writing import FAILED, ok, write
from tests.harness import eventually, free_port


def run(url, *statements):
    with databases.connect(url) as connection:
        for statement in statements:
            connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
        connection.commit()


@pytest.fixture(scope="module")
def shared_postgres():
    with postgres_server() as url:
        yield url


@pytest.fixture
def postgres(shared_postgres):
    run(shared_postgres, "DROP SCHEMA public CASCADE", "CREATE SCHEMA public")
    return shared_postgres


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.full)])
def url(request, here):
    url = "sqlite:///shop.db" if request.param == "sqlite" else request.getfixturevalue("postgres")
    run(
        url,
        "CREATE TABLE tickets (id text PRIMARY KEY, text text, status text, opened date, n integer)",
        "INSERT INTO tickets VALUES ('b', '50% at 9:30', 'open', '2024-02-01', 1), ('a', 'Zoë', NULL, NULL, 2)",
    )
    return url


TICKETS = [
    {"id": "a", "text": "Zoë", "status": None, "opened": None, "n": 2},
    {"id": "b", "text": "50% at 9:30", "status": "open", "opened": "2024-02-01", "n": 1},
]


def test_a_table_is_read_in_the_order_of_its_key_and_a_query_as_it_is_written(url):
    assert fields_of(f"{url}#tickets") == TICKETS
    assert ids_of(f"{url}#tickets", limit=1) == ["a"]
    assert fields_of(url, sql="SELECT n FROM tickets WHERE text LIKE '50% at 9:30' AND text != ':x ?';") == [{"n": 1}]


@pytest.mark.parametrize(
    ("table", "sql", "message"),
    [
        ("#tikets", None, "Did you mean 'tickets'"),
        ("#tickets; DROP TABLE tickets", None, "there is no table"),
        ("", None, "add #TABLE to it, or give --sql. The database has: tickets"),
        ("#tickets", "SELECT 1", "leave out '#tickets'"),
        ("", "SELECT nope FROM tickets", "the database says: .*nope"),
        ("", "SELECT id, id FROM tickets", "2 columns are named 'id'"),
        ("", "DELETE FROM tickets RETURNING id", "the database says"),
        ("", "DROP TABLE tickets", "the database says"),
    ],
)
def test_a_mistake_in_the_input_is_named_and_changes_nothing(url, table, sql, message):
    with pytest.raises(InputError, match=message):
        read(url + table, sql=sql)
    assert fields_of(f"{url}#tickets") == TICKETS


def test_a_result_replaces_that_of_its_id_and_other_rows_and_a_user_s_columns_stay(url):
    out = f"{url}#results"
    write(out, [ok("a", data={"n": 1, "late": True, "tags": ["x"]}), ok("b", data={"n": 2}), {**FAILED, "step": "ask"}])
    run(url, "ALTER TABLE results ADD seen text", "UPDATE results SET seen = 'yes'")
    write(out, [ok("c", "mended", data={"n": 2.5, "new": "x"}), ok("d", data={"n": 3})])
    a, b, c, d = fields_of(out)
    assert (a["late"], a["tags"], a["totalTokens"], float(b["n"]), float(c["n"])) == (True, '["x"]', 5, 2, 2.5)
    assert (c["status"], c["output"], c["new"], c["error"], c["step"]) == ("ok", "mended", "x", None, None)
    assert (c["seen"], d["seen"]) == ("yes", None)


def test_names_stay_names_and_values_values(url):
    keys = ['a"; DROP TABLE tickets; --', "50%", "%(x)s", ":x", "?", "select", "known", "c0", "c1", "a b"]
    data = {key: key for key in [*keys, "long" * 30 + "1", "long" * 30 + "2"]}
    out = f'{url}#x"; DROP TABLE tickets; -- 5% {{id}}.csv'
    for _ in range(2):
        (note,) = write(out, [ok(7, "a\0b", data=data)])
    (row,) = fields_of(out)
    assert (row["id"], row["output"], [row[key] for key in keys]) == (7, "a\ufffdb", keys)
    assert [value for value in row.values() if value in data] == list(data)
    assert "NUL" in note
    assert fields_of(f"{url}#tickets") == TICKETS


def test_results_are_written_whole_or_not_at_all(url):
    write(out := f"{url}#results", [ok(0, data={"n": 1})])
    before = fields_of(out)
    for last, message in [(ok(0), "duplicate id"), (ok("x"), "'id' is BIGINT"), (ok(-1, data={"n": "x"}), "'n' is")]:
        with pytest.raises(InputError, match=message):
            write(out, [*(ok(number, "new", data={"more": 1}) for number in range(1100)), last])
        assert fields_of(out) == before


def test_an_output_that_would_do_harm_is_refused_beforehand_and_a_check_leaves_nothing(url):
    with pytest.raises(InputError, match="not a table of results"):
        check_output(f"{url}#tickets")
    with pytest.raises(InputError, match="overwrite the input"):
        check_output(f"{url}#tickets", ReadReport(inputs=[f"{url}#tickets"]))
    respelled = url.replace(":///", ":///./") + "#Tickets" if url.startswith("sqlite") else f"{url}#public.tickets"
    with pytest.raises(InputError, match="overwrite the input"):
        check_output(respelled, ReadReport(inputs=[f"{url}#tickets"]))
    with pytest.raises(InputError, match="name the table"):
        check_output(url)
    check_output(f"{url}#results")
    with pytest.raises(InputError, match=r"The database has: tickets\.$"):
        read(f"{url}#results")


def test_a_sqlite_file_is_found_from_the_folder_in_which_it_was_named(tmp_path):
    (folder := tmp_path / "50% #1?").mkdir()
    write(out := databases.located("sqlite:///a.db#results", str(folder)), [ok("a")])
    assert ids_of(out) == ["a"]
    assert [path.name for path in folder.iterdir()] == ["a.db"]


def test_a_mistyped_sqlite_path_makes_no_file(here):
    with pytest.raises(InputError, match="there is no file"):
        read("sqlite:///nope.db#a")
    with pytest.raises(InputError, match="a folder that exists"):
        check_output("sqlite:///nope/a.db#a")
    check_output("sqlite:///new.db#a")
    assert not list(here.iterdir())


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://me:sesame@127.0.0.1:{port}/shop#a",
        "postgres://me:op@n#sesame/?@127.0.0.1:{port}/shop#a",
        "postgresql://127.0.0.1:{port}/shop?password=sesame&user=me#a",
        "postgresql://me:sesame@127.0.0.1:{port}/shop",
        "postgresql://me:sesame@127.0.0.1:port/shop#a",
        "postgress://me:sesame@127.0.0.1:{port}/shop#a",
        "jdbc:postgresql://me:sesame@127.0.0.1:{port}/shop#a",
        "mssql+pyodbc:///?odbc_connect=PWD%3Dsesame#a",
    ],
)
def test_a_password_is_in_no_message_or_report(address):
    given, report = address.format(port=free_port()), ReadReport()
    for attempt in (lambda: list(read_rows([given], ReadOptions(), report)), lambda: check_output(given)):
        with pytest.raises(InputError) as refusal:
            attempt()
        assert "sesame" not in f"{refusal.value} {refusal.value.__cause__} {report}"


def test_a_job_goes_from_a_table_into_another(embedded):
    url = f"sqlite:///{embedded.folder}/shop.db"
    run(url, "CREATE TABLE notes (id integer, text text)", "INSERT INTO notes VALUES (2, '<<b>>'), (1, '<<a>>')")
    embedded.fanfold("run", embedded.job(), "sqlite:///shop.db#notes", "--out", "sqlite:///shop.db#results")
    assert [(row["id"], row["output"]) for row in fields_of(f"{url}#results")] == [(1, "<<a>>"), (2, "<<b>>")]


@pytest.mark.full
def test_postgresql_s_own_types_and_schemas(postgres):
    key = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    run(
        postgres,
        f"""CREATE VIEW "Odd" AS SELECT '{key}'::uuid id, 3.10 price, '{{"a": [1]}}'::jsonb j, '::1'::inet host""",
        "CREATE TABLE results (id uuid PRIMARY KEY, output text, n integer)",
    )
    assert fields_of(f"{postgres}#public.Odd") == [{"id": key, "price": "3.10", "j": {"a": [1]}, "host": "::1"}]
    for number in (1, 2):
        write(f"{postgres}#public.results", [ok(key, data={"n": number})])
    with pytest.raises(InputError, match="'n' is INTEGER"):
        write(f"{postgres}#results", [ok(key, data={"n": 2.5})])
    assert [(row["id"], row["n"]) for row in fields_of(f"{postgres}#results")] == [(key, 2)]


@pytest.mark.full
def test_a_job_keeps_the_password_out_of_its_store_and_its_messages(postgres, embedded):
    run(postgres, "CREATE TABLE notes AS SELECT 1 id, '<<a>>' AS text")
    done = embedded.fanfold("run", embedded.job(), f"{postgres}#notes", "--out", f"{postgres}#results")
    assert [row["output"] for row in fields_of(f"{postgres}#results")] == ["<<a>>"]
    assert PASSWORD not in done.stdout + done.stderr
    # `wait` writes where `run` did, by what was stored.
    assert "fanfold stores no password" in embedded.fanfold("wait", done.job_id, expect=2).stderr
    run(postgres, "DELETE FROM results")
    embedded.fanfold("wait", done.job_id, env={"PGPASSWORD": PASSWORD})
    assert ids_of(f"{postgres}#results") == [1]


def test_a_schedule_which_is_stored_whole_takes_no_password(embedded):
    out = f"postgresql://me:sesame@127.0.0.1:{free_port()}/shop#results"
    arguments = ["nightly", embedded.job(), embedded.rows(1), "--every", "1h", "--out", out]
    refusal = embedded.fanfold("schedule", "add", *arguments, expect=2).stderr
    assert "leave the password out" in refusal
    assert "sesame" not in refusal


@pytest.mark.full
@pytest.mark.timeout(3600)
def test_many_rows_go_from_one_table_into_another_in_under_300_mb(postgres, embedded):
    """By default 20,000 rows of 10 kB, which would not fit if all were held. TABLE_ROWS=1000000 takes minutes."""
    count = int(os.environ.get("TABLE_ROWS", "20000"))
    text = f"repeat(md5(id::text), {max(3, 200 * 2**20 // 32 // count)})"
    run(
        postgres,
        f"CREATE TABLE notes AS SELECT id, {text} AS text FROM generate_series(1, {count}) id",
    )
    arguments = ["run", embedded.job(model="echo"), f"{postgres}#notes", "--out", f"{postgres}#results", "--no-cache"]
    command, peak = psutil.Popen([sys.executable, "-m", "fanfold", *arguments], cwd=embedded.folder), 0

    def has_ended():
        nonlocal peak
        peak = max(peak, command.memory_info().rss)
        return command.poll() is not None

    eventually(has_ended, timeout=3500)
    print(f"The command's peak was {peak / 2**20:.0f} MB")
    assert command.returncode == 0
    query = "SELECT count(*) FROM notes JOIN results USING (id) WHERE position(text in output) > 0"
    assert fields_of(postgres, sql=query) == [{"count": count}]
    assert peak < 300 * 2**20


def test_a_sqlite_file_that_is_named_by_its_path_is_given_its_url(here):
    run("sqlite:///shop.db", "CREATE TABLE tickets (id text)")
    with pytest.raises(InputError, match=r"Write sqlite:///shop\.db#TABLE"):
        read("shop.db")
