import shutil
import threading
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.study.lab import Lab
from wsi_engine.viewer.server import viewer_server

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1280, "height": 900}, has_touch=True) as context:
        errors = []
        context.on("weberror", lambda error: errors.append(error.error))
        yield context.new_page()
        assert not errors


@pytest.fixture
def lab(client, tmp_path):
    return Lab(tmp_path, client)


@pytest.fixture
def serve():
    """Serve a results folder until the end of the test, and return the server."""
    with ExitStack() as stack:

        def start(folder):
            server = stack.enter_context(viewer_server(folder))
            threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
            stack.callback(server.shutdown)
            return server

        yield start
