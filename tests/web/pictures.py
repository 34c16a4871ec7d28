"""Takes the manual's pictures of the dashboard, against the loopback provider: python -m tests.web.pictures"""

import json
import tempfile

from playwright.sync_api import expect

from tests.harness import ROOT, Site
from tests.provider import Provider
from tests.web.browsing import chromium
from tests.web.serving import Server

MODEL = "openai/gpt-5-mini"
TICKETS = [
    ("The kettle's lid no longer shuts after two weeks, and it spits when it boils.", "complaint", "kettle"),
    ("Does the toaster take thick slices? We bake our own bread.", "question", "toaster"),
    ("The blender is quiet and quick, and we use it daily.", "praise", "blender"),
    ("One side of the toast stays white, whatever the dial says.", "complaint", "toaster"),
    ("The jug cracked in the dishwasher, though the box says that it is safe.", "complaint", "blender"),
    ("How often should I descale it? Our water is very hard.", "question", "kettle"),
]
TABLE = "\n".join(["id\ttext", *(f"T-{1001 + at}\t{TICKETS[at % len(TICKETS)][0]}" for at in range(240))])
RULES = [
    {"contains": text, "json": {"kind": kind, "product": product, "evidence": " ".join(text.split()[:6])}}
    for text, kind, product in TICKETS
]


def fill_form(page):
    page.get_by_label("Question").fill("What kind of ticket is this, and which product is it about?")
    fields = [("kind", "choice"), ("product", "text"), ("evidence", "quote")]
    for number, (name, kind) in enumerate(fields, 1):
        page.get_by_role("button", name="Add a field").click()
        page.get_by_label(f"Name of field {number}").fill(name)
        page.get_by_label(f"Type of field {number}").select_option(kind)
    page.get_by_label("Choices of field 1").fill("complaint, question, praise")
    page.get_by_role("combobox", name="Model").select_option(MODEL)
    page.get_by_label("Or paste text").fill(TABLE)
    page.get_by_role("textbox", name="Name", exact=True).fill("December's tickets")


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        Provider(rules=RULES, delay=(0.2, 0.8)) as provider,
        Site(folder, provider) as site,
    ):
        site.write("fanfold.toml", f"[providers.openai.models.{json.dumps(MODEL.partition('/')[2])}]\n")
        with Server(site, token=None) as server, chromium() as browser:
            page = browser.new_page(viewport={"width": 1200, "height": 960})
            page.goto(f"{server.url}/#/new")
            fill_form(page)
            page.get_by_label("Or paste text").evaluate("box => { box.scrollTop = 0; scrollTo(0, 0) }")
            page.get_by_role("heading", level=1).click()
            page.screenshot(path=ROOT / "docs/images/new-job.png")
            page.get_by_role("button", name="Preview").click()
            page.get_by_role("button", name="Start the job").click(timeout=60_000)
            expect(page.get_by_text("succeeded")).to_be_visible(timeout=60_000)
            page.mouse.move(0, 0)
            page.wait_for_function("() => !document.getAnimations().length")
            page.screenshot(path=ROOT / "docs/images/dashboard.png")


if __name__ == "__main__":
    main()
