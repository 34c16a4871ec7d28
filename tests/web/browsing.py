"""Headless Chromium, from the PATH, and what tests often do in it."""

import contextlib
import shutil

from playwright.sync_api import expect, sync_playwright

from tests.harness import PATIENCE
from tests.web.serving import TOKEN

expect.set_options(timeout=PATIENCE * 150)

_NO_BACKGROUND_TRAFFIC = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


@contextlib.contextmanager
def chromium():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert path, "The dashboard's tests need Chromium on the PATH. `make test` installs it."
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=_NO_BACKGROUND_TRAFFIC) as browser,
    ):
        yield browser


def sign_in(page, token=TOKEN):
    page.get_by_label("Token").fill(token)
    press(page, "Sign in")


def visit(page, url, address):
    """Signed in."""
    page.add_init_script(f"sessionStorage.setItem('fanfold-token', '{TOKEN}')")
    page.goto(f"{url}/#/{address}")


def press(within, name):
    within.get_by_role("button", name=name).click()


def confirm(page, button, verb):
    page.get_by_role("button", name=button, exact=True).click()
    press(page.get_by_role("dialog"), verb)


def card(page, title):
    return page.locator(".card", has=page.get_by_role("heading", name=title, exact=True))


def ask(page, question, model):
    """Fill in the form's question, and name a model of a provider that is on offer."""
    provider, _, name = model.partition("/")
    page.get_by_label("Question").fill(question)
    page.get_by_role("combobox", name="Model").select_option(f"{provider}/")
    page.get_by_label("Name of the model").fill(name)
