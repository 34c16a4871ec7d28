"""Documents and tables through `fanfold run`, from the user's files to the user's spreadsheet."""

import csv
import json
import shutil
import zipfile

import openpyxl

from tests.documents.making import SCAN, pdf, picture, save, saved
from tests.documents.parse.originals import SIBLINGS
from tests.harness import ROOT, read_lines

SAMPLES = ROOT / "tasks" / "samples"
CASES = SIBLINGS.with_name("cases")
SCHEMA = {
    "type": "object",
    "properties": {"kind": {"type": "string"}, "euros": {"type": "number"}},
    "required": ["kind", "euros"],
}
# The provider gives each answer only if the words beside it, from deep in the file, reach it.
MIXED = {
    "complaint.eml": ("credit €184.50", "complaint", 184.5),
    "contract.docx": ("| North | Handling | €350 |", "contract", 2750),
    "invoice.pdf": ("Late payment adds 1% a month.", "invoice", 2750),
    "minutes.md": ("A new one costs €640.", "minutes", 640),
    "notice.html": ("| Storage | €2,400 | €2,520 |", "notice", 2885),
    "review.pptx": ("The van costs €31,000.", "review", 31000),
}


def test_a_mixed_folder_becomes_a_spreadsheet_on_workers_that_cannot_see_it(cluster, provider):
    folder = shutil.copytree(SAMPLES / "mixed", cluster.folder / "inbox")
    save(folder / "damaged.pdf", (folder / "invoice.pdf").read_bytes()[:400])
    save(folder / "old.pages", "not read")
    provider.configure(
        rules=[{"contains": words, "json": {"kind": kind, "euros": euros}} for words, kind, euros in MIXED.values()]
    )

    run = cluster.start("run", cluster.job(output={"schema": SCHEMA}), "inbox", "--out", "fields.xlsx")
    run.wait_for("Following job")
    shutil.rmtree(folder)
    cluster.start_workers(2)
    run.wait(expect=3)

    header, *cells = openpyxl.load_workbook(cluster.folder / "fields.xlsx").active.values
    rows = [dict(zip(header, row, strict=True)) for row in cells]
    failed = rows.pop(2)
    assert (failed["id"], failed["status"], failed["totalTokens"]) == ("inbox/damaged.pdf", "failed", 0)
    assert "The PDF is damaged" in failed["error"]
    assert [(row["id"], row["status"], row["kind"], row["euros"]) for row in rows] == [
        (f"inbox/{name}", "ok", kind, euros) for name, (_, kind, euros) in MIXED.items()
    ]
    assert sum(row["totalTokens"] for row in rows) == provider.bill().usage["totalTokens"]
    assert len(provider.requests()) == len(MIXED)
    assert "1 .pages" in run.stderr


def test_a_table_as_a_european_excel_saves_it_comes_back_with_its_columns(embedded):
    table = "Tickets, March;;\r\n;;\r\n ID ;Größe in m;Text\r\n007;3,10;first\r\n1e3;NA;second\r\n"
    save(embedded.folder / "in.csv", table.encode("cp1252"))
    job = embedded.job(model="echo", prompt="Size ${:row.Größe in m}: ${:row.text}")
    assert "encoding" in embedded.fanfold("run", job, "in.csv", expect=2).stderr

    embedded.fanfold("run", job, "in.csv", "--encoding", "cp1252", "--keep", "größe in m", "--out", "out.csv")
    with (embedded.folder / "out.csv").open(encoding="utf-8-sig", newline="") as stream:
        rows = list(csv.DictReader(stream))
    assert [(row["id"], row["Größe in m"]) for row in rows] == [("007", "3,10"), ("1e3", "NA")]
    assert "Size 3,10: first" in rows[0]["output"]


def test_the_working_folder_can_be_the_input_again_and_again_with_the_job_and_results_in_it(embedded):
    work = embedded.folder / "work"
    save(work / "a.md", "First")
    job = embedded.job("work/job.json", model="echo")
    for _ in range(2):
        embedded.fanfold("run", job, "work", "--out", "work/out.jsonl")
        assert [line["id"] for line in read_lines(work / "out.jsonl")] == ["work/a.md"]


def test_pictures_and_scanned_pages_reach_the_model_as_images(embedded, provider):
    save(embedded.folder / "in/photo.png", saved(picture(), "PNG"))
    save(embedded.folder / "in/scan.pdf", pdf(SCAN, SCAN))
    embedded.fanfold("run", embedded.job(documents={"pageImages": True}), "in", "--out", "out.jsonl")
    assert [line["status"] for line in read_lines(embedded.folder / "out.jsonl")] == ["ok", "ok"]
    assert sorted(str(request.body).count(";base64,") for request in provider.requests()) == [1, 2]


def test_the_sample_table_gives_the_same_results_in_each_format_and_through_a_pipe(embedded):
    job = embedded.job(model="echo", prompt="${:row.customer}, ${:row.opened}, ${:row.order value}: ${:row.text}")
    results = [
        embedded.fanfold("run", job, SAMPLES / "tables" / name, "--no-cache", "--out", "-").stdout
        for name in ("tickets.jsonl", "tickets.xlsx")
    ]
    with (SAMPLES / "tables" / "tickets.csv").open("rb") as piped:
        results.append(embedded.fanfold("run", job, "-", "--no-cache", "--out", "-", stdin=piped).stdout)
    assert results[0] == results[1] == results[2]
    assert "Café Lumière, 2026-03-03, 62: The driver" in results[0]
    assert len(results[0].splitlines()) == 5


def test_typed_scanned_old_and_zipped_documents_become_a_spreadsheet_that_says_what_was_not_read(cluster, provider):
    folder = cluster.folder / "inbox"
    save(folder / "a-typed.pdf", pdf("Invoice 12"))
    save(folder / "b-scanned.pdf", (CASES / "scan-first-page.pdf").read_bytes())
    save(folder / "c-old.doc", (SIBLINGS / "lease.doc").read_bytes())
    with zipfile.ZipFile(folder / "d.zip", "w") as archive:
        archive.write(SIBLINGS / "deck.ppt", "2019/deck.ppt")
        archive.writestr("latin.txt", "café".encode("cp1252"))
    seen = ["Invoice 12", "pay 48,250 euros", "☐ Yes ☒ No", "The van costs €31,000."]
    provider.configure(rules=[{"contains": words, "json": {"kind": words, "euros": 1}} for words in seen])

    job = cluster.job(output={"schema": SCHEMA}, documents={"ocr": True})
    run = cluster.start("run", job, "inbox", "--out", "fields.xlsx", "--json")
    run.wait_for("Following job")
    shutil.rmtree(folder)
    cluster.start_workers(1)
    run.wait(expect=3)

    header, *cells = openpyxl.load_workbook(cluster.folder / "fields.xlsx").active.values
    *rows, failed = [dict(zip(header, row, strict=True)) for row in cells]
    assert [row["kind"] for row in rows] == seen
    chart = "chart or embedded object"
    assert [row["unread"] for row in rows] == [None, None, f"{chart}; comments", f"{chart} (page 2)"]
    assert (failed["id"], failed["status"]) == ("inbox/d.zip/latin.txt", "failed")
    assert f"Not read, in 2 rows: {chart} (2), comments (1)." in run.stderr
    assert json.loads(run.stdout)["unread"] == {"rows": 2, "parts": {chart: 2, "comments": 1}}
