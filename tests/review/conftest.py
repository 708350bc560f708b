import shutil
from threading import Thread

import pytest
from playwright.sync_api import expect, sync_playwright

from torchtubes import discover
from torchtubes.annotations.selection import Selection
from torchtubes.review.collection import Collection
from torchtubes.review.server import ReviewServer

expect.set_options(timeout=20_000)


@pytest.fixture
def serve():
    """Starts a real server on a folder of results, and returns its address."""
    running = []

    def start(results, masker=None):
        collection = Collection(results, Selection())
        collection.read_all()
        server = ReviewServer(collection, discover, masker=masker)
        running.append((server, thread := Thread(target=server.run)))
        thread.start()
        return server.address

    yield start
    for server, thread in running:
        server.stop()
        thread.join()


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser, serve):
    """It asks for ``serve`` so as to be closed before the servers stop."""
    with browser.new_context() as context:
        errors = []
        context.on("weberror", lambda error: errors.append(error.error))
        yield context.new_page()
    assert not errors
