"""`mastos view` as a process of its own, and headless Chromium to use it."""

import os
import shutil
import subprocess
import threading
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from mastos.view.journal import Reviewer
from mastos.view.server import listen
from mastos.view.viewer import open_viewer

expect.set_options(timeout=30_000)


class Viewing:
    def __init__(self, folder, *options, port=0):
        command = ["mastos", "view", folder, "--port", port, "--reviewer", "Test", *options]
        self.process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)
        self.address = next(line.split()[1] for line in self.process.stdout if line.startswith("Open "))
        self.port = int(self.address.split("/")[2].split(":")[1])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()


class Serving:
    """The same server in this process, which spares its start."""

    def __init__(self, folder, name="Test", aided=True, port=0):
        self.viewer = open_viewer(folder, Reviewer(name, aided))
        self.server, self.address = listen(self.viewer, port)
        self.port = self.server.server_address[1]
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self.server.shutdown()
        self.server.server_close()


@contextmanager
def chromium():
    """It can reach loopback only."""
    if not (program := next(filter(None, map(shutil.which, ("chromium", "google-chrome", "chromium-browser"))), None)):
        pytest.skip("no Chromium")
    with sync_playwright() as playwright:
        only_here = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield (browser := playwright.chromium.launch(executable_path=program, args=[only_here, "--no-proxy-server"]))
        browser.close()


@contextmanager
def profile(browser):
    """One user's tabs, storage and cookies. A script's error fails the test."""
    context, errors = browser.new_context(viewport={"width": 1280, "height": 860}), []
    context.on("weberror", lambda error: errors.append(error.error))
    context.on(
        "request",
        lambda asked: asked.url.startswith(("http://127.0.0.1", "data:", "blob:")) or errors.append(asked.url),
    )
    yield context
    context.close()
    assert not errors


def opened(context, address, case=None):
    page = context.new_page()
    page.goto(address)
    if case:
        page.get_by_role("link", name=case, exact=True).click()
        page.wait_for_selector(".stage[data-loaded]")
    return page


def on_screen(page, side, x, y):
    """Where a place of a square image lies, when the image fills the stage's height."""
    box = page.locator(".stage").bounding_box()
    zoom = box["height"] / side
    return box["x"] + (box["width"] - box["height"]) / 2 + x * zoom, box["y"] + y * zoom


def drag_around(page, corners):
    # A tab in the background takes a second over each move.
    page.bring_to_front()
    page.mouse.move(*corners[0])
    page.mouse.down()
    for corner in corners[1:]:
        page.mouse.move(*corner, steps=3)
    page.mouse.up()


def tally(page, positive, cells):
    expect(page.locator("#tally")).to_have_text(f"{positive} positive of {cells} cells")


def sign_off(page):
    page.keyboard.press("s")
    expect(page.locator("aside .tag")).to_have_text("signed off")


def printed(page):
    with page.context.expect_page() as report:
        page.get_by_text("Printable report").click()
    return report.value


def photograph(page, name):
    """For a person to look at, if MASTOS_SCREENSHOTS names a folder."""
    if folder := os.environ.get("MASTOS_SCREENSHOTS"):
        page.wait_for_timeout(700)
        page.screenshot(path=f"{folder}/{name}.png")
