"""A real Chromium. Tests import this before pytest loads it as a plugin, hence PYTEST_DONT_REWRITE."""

import os
import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        assert os.environ.get("TRIAGE_TEST_CHROMIUM") != "required", "chromium is not on the path"
        pytest.skip('No Chromium. Install one, or: eval "$(.ci/chromium)"')
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def visit(browser):
    """Opens a page. At the end, none may have thrown, broken its content policy or asked another site."""
    faults = []

    def open_page(service, place="", **options):
        page = stack.enter_context(browser.new_context(**options)).new_page()
        page.set_default_timeout(60_000)
        home = str(service.http.base_url)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda asked: asked.url.startswith(home) or faults.append(asked.url))
        page.goto(f"{home}/{place}")
        return page

    with ExitStack() as stack:
        yield open_page
    assert faults == []


def shows(page, message_id):
    expect(page.locator(".desk:not([aria-busy]) .origin bdi")).to_have_text(f"#{message_id}")


def verdict(service, message_id):
    return (service.read(message_id)["verdict"] or {"label": "no verdict"})["label"]
