import csv
from pathlib import Path

from fanfold.documents.write.output import open_output

USAGE = {"promptTokens": 3, "completionTokens": 2, "totalTokens": 5}
FAILED = {"id": "c", "status": "failed", "output": None, "error": "Refused.", "consumedUsage": USAGE}


def ok(row_id, output="answer", **more):
    return {"id": row_id, "status": "ok", "output": output, **more, "consumedUsage": USAGE}


def write(path, lines, fields=None, **options):
    with open_output(path, **options) as out:
        for line in lines:
            out.write(line, fields)
    return out.notes


def csv_rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def sheet_rows(sheet):
    header, *rows = sheet.values
    return [dict(zip(header, row, strict=True)) for row in rows]


def shown(folder):
    """The text of each file that is not hidden, by its path below the folder."""
    paths = (path for path in Path(folder).rglob("*") if path.is_file() and not path.name.startswith("."))
    return {path.relative_to(folder).as_posix(): path.read_text() for path in paths}
