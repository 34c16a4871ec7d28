"""Pages a second of typed PDFs, beside release 0.1.0, and what OCR takes."""

import io
import json
import random
import subprocess
import sys
import tarfile
import tempfile
from functools import partial
from pathlib import Path

import pypdfium2
from reportlab.lib.styles import ParagraphStyle
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import Paragraph, SimpleDocTemplate, Table

from benchmarks.processes import BenchmarkFailed, run_to_end
from benchmarks.tables import at_least, medians, table, targets

ROOT = Path(__file__).parent.parent
RELEASE = "4f20795"
WORDS = "the harbour board met on 12 March and agreed that its north quay would be closed for repairs"
# CPU time, which other work on the machine changes least. The first reading pays for the imports.
TIMED = """
import importlib, json, sys, time
sys.path.insert(0, sys.argv[1])
parse = importlib.import_module(sys.argv[2]).parse
content, options = open(sys.argv[3], "rb").read(), json.loads(sys.argv[4])
parse("pdf", content, **options)
start = time.process_time()
pages = len(parse("pdf", content, **options)["pages"])
print(pages / (time.process_time() - start))
"""


def documents(provider, options):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        trees = {"0.1.0": (_release(folder), "fanfold.documents.parsers"), "now": (ROOT, "fanfold.documents.parse")}
        files = _typed(folder)
        cases = {
            f"{kind}, {version}": partial(_timed, *tree, file)
            for kind, file in files.items()
            for version, tree in trees.items()
        }
        found = medians(cases, options.repeats)
        scan = partial(_timed, *trees["now"], _scanned(files["Prose"]), ocr=True)
        found |= medians({"A full page of prose, scanned, with OCR": scan}, 1)
    yield table("Reading PDFs on one core", ["pageRate", "peakMb"], found)
    shares = {kind: found[f"{kind}, now"]["pageRate"] / found[f"{kind}, 0.1.0"]["pageRate"] for kind in files}
    yield targets({f"{kind}: of the pages a second of 0.1.0": at_least(share, 0.8) for kind, share in shares.items()})


def _release(folder):
    packed = subprocess.run(["git", "archive", RELEASE, "fanfold"], cwd=ROOT, capture_output=True, check=False)
    if packed.returncode:
        raise BenchmarkFailed(f"This part needs a clone whose history has commit {RELEASE}.")
    with tarfile.open(fileobj=io.BytesIO(packed.stdout)) as archive:
        archive.extractall(folder / "release", filter="data")
    return folder / "release"


def _timed(tree, module, file, **options):
    run = run_to_end([sys.executable, "-c", TIMED, tree, module, file, json.dumps(options)], file.parent)
    return {"pageRate": float(run.stdout.read_text()), "peakMb": run.peak_mb}


def _typed(folder):
    chance = random.Random(1)

    def words(count):
        return chance.choices(WORDS.split(), k=count)

    files = {
        kind: folder / f"{kind}.pdf" for kind in ("Prose", "Footnoted prose", "Ruled tables", "Words drawn singly")
    }
    for kind, mark in (("Prose", ""), ("Footnoted prose", "<super>7</super>")):
        paragraphs = [" ".join(words(60)) + mark + " " + " ".join(words(60)) for _ in range(400)]
        SimpleDocTemplate(str(files[kind])).build([Paragraph(text, ParagraphStyle("")) for text in paragraphs])
    rows = [[f"{row % 28 + 1} Mar", " ".join(words(2)), f"{chance.random() * 9999:,.2f}", ""] for row in range(1500)]
    grid = [("GRID", (0, 0), (-1, -1), 0.5, "black")]
    statement = Table([["Date", "Details", "Debit", "Credit"], *rows], colWidths=110, style=grid, repeatRows=1)
    SimpleDocTemplate(str(files["Ruled tables"])).build([statement])
    canvas = Canvas(str(files["Words drawn singly"]))
    for _ in range(40):
        for line in range(50):
            left = 50
            for word in words(14):
                canvas.drawString(left, 780 - 14 * line, word)
                left += canvas.stringWidth(f"{word} ")
        canvas.showPage()
    canvas.save()
    return files


def _scanned(typed):
    canvas = Canvas(str(scan := typed.with_name("scan.pdf")))
    canvas.drawImage(ImageReader(pypdfium2.PdfDocument(typed)[0].render(scale=200 / 72).to_pil()), 0, 0, 595, 842)
    canvas.save()
    return scan
