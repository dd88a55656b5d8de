"""`mastos view` as a process of its own, and headless Chromium to use it."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright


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


@contextmanager
def chromium():
    """It can reach loopback only. A script's error fails the test."""
    if not (program := next(filter(None, map(shutil.which, ("chromium", "google-chrome", "chromium-browser"))), None)):
        pytest.skip("no Chromium")
    with sync_playwright() as playwright:
        only_here = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=program, args=[only_here, "--no-proxy-server"])
        context, errors = browser.new_context(viewport={"width": 1280, "height": 860}), []
        context.on("weberror", lambda error: errors.append(error.error))
        context.on(
            "request",
            lambda asked: asked.url.startswith(("http://127.0.0.1", "data:", "blob:")) or errors.append(asked.url),
        )
        yield context
        browser.close()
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
    page.mouse.move(*corners[0])
    page.mouse.down()
    for corner in corners[1:]:
        page.mouse.move(*corner, steps=3)
    page.mouse.up()


def photograph(page, name):
    """For a person to look at, if MASTOS_SCREENSHOTS names a folder."""
    if folder := os.environ.get("MASTOS_SCREENSHOTS"):
        page.wait_for_timeout(700)
        page.screenshot(path=f"{folder}/{name}.png")
