"""Headless Chromium, from the PATH."""

import contextlib
import shutil

from playwright.sync_api import sync_playwright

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
