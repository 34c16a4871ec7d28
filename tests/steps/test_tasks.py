"""The four pipelines of tasks/, run by the commands that the manual gives, with their outputs read back."""

import csv
import itertools
import shutil

import openpyxl
import pytest

from tests.harness import MODEL, ROOT

TRIAGE = {
    "lid no longer shuts": ("complaint", "kettle"),
    "thick slices": ("question", "toaster"),
    "quiet and quick": ("praise", "blender"),
    "burns one side": ("complaint", "toaster"),
    "Water drips": ("complaint", "kettle"),
    "dishwasher": ("question", "blender"),
}
CLEANING = [
    ("Contractor", "Clean the offices.", "each weekday", "shall clean the offices each weekday"),
    ("Client", "Pay invoices.", "within 30 days", "shall pay each invoice within 30 days"),
]
HOSTING = [("Customer", "Keep passwords secret.", None, "shall keep its passwords secret")]
OBLIGATION = ("party", "obligation", "deadline", "wording")
RULES = [
    *(
        {"contains": ["Classify", words], "json": {"kind": kind, "product": product}}
        for words, (kind, product) in TRIAGE.items()
    ),
    {"contains": ["in the kettle", "lid no longer", "Water drips"], "lacks": "toaster", "text": "Lids and leaks."},
    {"contains": ["in the toaster", "burns one side"], "lacks": "thick slices", "text": "Uneven heat."},
    *(
        {"contains": title, "json": {"value": [dict(zip(OBLIGATION, line, strict=True)) for line in lines]}}
        for title, lines in (("Cleaning agreement", CLEANING), ("Hosting agreement", HOSTING))
    ),
    {"contains": "Stand blender", "json": {"matches": []}},
    {"contains": "Candidates", "json": {"matches": [1]}},
    {"contains": ["French", "# Welcome back"], "text": "# Bon retour"},
    {"contains": ["French", "# Welcome"], "text": "# Bienvenue"},
    {"contains": ["French", "# Installation"], "text": "# Mise en route"},
    {"contains": ["French", "# Care"], "text": "# Entretien"},
]


@pytest.fixture
def shop(site, provider):
    provider.configure(rules=RULES)
    shutil.copytree(ROOT / "tasks", site.folder / "tasks")
    site.start_workers(1)
    return site


def run(site, task, sample, *options):
    return site.fanfold("run", f"tasks/{task}.yaml", f"tasks/samples/{sample}", "--model", MODEL, *options)


def texts_below(folder):
    return {str(path.relative_to(folder)): path.read_text().strip() for path in folder.rglob("*") if path.is_file()}


def test_each_task_is_one_command(shop):
    run(shop, "ticket-reports", "product-tickets.csv", "--out", "reports/{id}.md")
    run(shop, "contract-obligations", "contracts", "--out", "obligations.xlsx")
    run(shop, "translate-site", "site", "--out", "fr/{path}")
    run(shop, "match-products", "our-products.csv", "--keep", "name", "--out", "matches.csv")

    assert texts_below(shop.folder / "reports") == {"kettle.md": "Lids and leaks.", "toaster.md": "Uneven heat."}
    header, *lines = openpyxl.load_workbook(shop.folder / "obligations.xlsx").worksheets[0].values
    lines = [dict(zip(header, line, strict=True)) for line in lines]
    assert [tuple(line[name] for name in OBLIGATION) for line in lines] == CLEANING + HOSTING
    assert [line["id"].rpartition("/")[2] for line in lines] == ["cleaning.md#0", "cleaning.md#1", "hosting.md#0"]
    assert texts_below(shop.folder / "fr") == {"index.md": "# Bienvenue", "guide/install.md": "# Mise en route"}
    matches = list(csv.DictReader((shop.folder / "matches.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [(line["name"].split()[1], line["bestMatch.id"], line["bestMatch.price"]) for line in matches] == [
        ("kettle", "s1", "24.90"),
        ("toaster", "s3", "19.00"),
        ("blender", "", ""),
    ]


def test_the_nightly_translation_pays_only_for_files_that_have_changed(shop, provider):
    task = ("tasks/translate-site.yaml", "tasks/samples/site", "--model", MODEL)
    shop.fanfold("schedule", "add", "site", *task, "--cron", "0 2 * * *", "--only-new", "--out", "fr/{path}")
    scheduler, nights = shop.start("schedule", "run", "--log-level", "debug"), itertools.count(1)

    def night():
        before = provider.bill().requests
        shop.fanfold("schedule", "trigger", "site")
        scheduler.wait_for("Run ended", times=next(nights))
        return provider.bill().requests - before, texts_below(shop.folder / "fr")

    first = {"index.md": "# Bienvenue", "guide/install.md": "# Mise en route"}
    assert night() == (2, first)
    assert night() == (0, first)
    shop.write("tasks/samples/site/index.md", "# Welcome back\n")
    shop.write("tasks/samples/site/guide/care.md", "# Care\n")
    assert night() == (2, first | {"index.md": "# Bon retour", "guide/care.md": "# Entretien"})
    assert "Traceback" not in scheduler.stderr
