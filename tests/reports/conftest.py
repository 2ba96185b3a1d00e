from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from pages import CHROMIUM

# Without these, Chromium takes twice as long: it emulates a GPU, and starts processes for each window's own controls.
UNUSED = "WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI,WebUIReloadButton,SpareRendererForSitePerProcess"
LEAN = ["--disable-gpu", "--disable-software-rasterizer", f"--disable-features={UNUSED}"]


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=LEAN)


@pytest.fixture
def show(browser):
    """Opens a file in the test's tab, or with `new_tab` in another. Any error or request to a server fails the test."""
    problems, context = [], browser.new_context()
    context.set_default_timeout(15_000)
    context.on("weberror", lambda error: problems.append(error.error))
    context.on("console", lambda message: problems.append(message.text))
    context.on("request", lambda request: request.url.startswith("http") and problems.append(request.url))
    first = context.new_page()

    def show(file, new_tab=False):
        page = context.new_page() if new_tab else first
        page.goto(Path(file).absolute().as_uri())
        return page

    yield show
    assert first.evaluate("[...document.querySelectorAll('img[src]')].every((image) => image.naturalWidth)")
    assert not problems
    context.close()
