"""Input and output through a real S3-compatible server on loopback."""

import io
import json
import os

import openpyxl
import pytest

from fanfold.core.errors import InputError
from fanfold.documents.parse.extract import extract
from fanfold.documents.read.rows import ReadReport
from fanfold.documents.write.output import check_output, open_output
from tests.documents.making import fields_of, ids_of, pdf, read

pytestmark = pytest.mark.full

LINE = {"id": "a", "status": "ok", "output": "answer"}


@pytest.fixture(scope="module")
def s3():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in {
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        import boto3
        from moto.server import ThreadedMotoServer

        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        client = boto3.client("s3", endpoint_url=endpoint)
        client.create_bucket(Bucket="work")
        for key, body in {
            "in/": b"",
            "in/b.pdf": pdf("From a bucket"),
            "in/a/x.txt": b"text",
            "in/.hidden.txt": b"text",
            "in/old.pages": b"x",
            "input.csv": b"id;text\r\n007;x\r\n",
        }.items():
            client.put_object(Bucket="work", Key=key, Body=body)
        yield client
        server.stop()


def stored(s3, prefix):
    keys = [item["Key"] for item in s3.list_objects_v2(Bucket="work", Prefix=prefix).get("Contents", ())]
    return {key: s3.get_object(Bucket="work", Key=key)["Body"].read() for key in keys}


async def test_objects_prefixes_and_patterns_are_read(s3):
    rows, notes = read("s3://work/in/")
    assert [row.id for row in rows] == ids_of("s3://work/in") == ["s3://work/in/a/x.txt", "s3://work/in/b.pdf"]
    assert (await extract(rows[1].fields))["text"] == "From a bucket"
    assert "1 .pages" in notes[0]
    assert ids_of("s3://work/in/**/*.txt") == ["s3://work/in/a/x.txt"]
    assert fields_of("s3://work/input.csv") == [{"id": "007", "text": "x"}]


def test_every_format_is_written_and_nothing_else_is_left(s3):
    for name in ("a.jsonl", "a.xlsx", "a.parquet"):
        with open_output(f"s3://work/out/{name}") as out:
            out.write(LINE)
        assert ids_of(f"s3://work/out/{name}") == ["a"]
    with pytest.raises(ConnectionError), open_output("s3://work/out/b.jsonl"):
        raise ConnectionError
    objects = stored(s3, "out/")
    assert sorted(objects) == ["out/a.jsonl", "out/a.parquet", "out/a.xlsx"]
    assert json.loads(objects["out/a.jsonl"]) == LINE
    assert openpyxl.load_workbook(io.BytesIO(objects["out/a.xlsx"])).active["C2"].value == "answer"


def test_a_folder_of_results_is_replaced(s3):
    for row_id in ("first", "second"):
        with open_output("s3://work/answers/") as out:
            out.write(LINE | {"id": row_id})
    assert sorted(stored(s3, "answers/")) == ["answers/.fanfold-index", "answers/second.txt"]


@pytest.mark.parametrize("url", ["s3://work/missing.csv", "s3://absent/a.csv", "s3://work/*.pdf"])
def test_a_missing_input_is_refused(s3, url):
    with pytest.raises(InputError, match="no such bucket, folder or file"):
        read(url)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("s3://absent/a.jsonl", "no such bucket"),
        ("s3://work/input.csv", "overwrite the input"),
        ("s3://work/in/results.csv", "next run would read"),
    ],
)
def test_a_bad_output_is_refused_beforehand(s3, url, message):
    with pytest.raises(InputError, match=message):
        check_output(url, ReadReport(inputs=["s3://work/in", "s3://work/input.csv"]))
