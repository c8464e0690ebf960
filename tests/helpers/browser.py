"""Driving the review page in the system's Chromium."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser")
LAPTOP_VIEWPORT = {"width": 1366, "height": 660}  # what a browser leaves of a screen of 768 rows


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=CHROMIUM_PATH, args=["--disable-gpu", "--disable-quic"]
        )


def wait_for_item(page, index):
    page.wait_for_selector(f'body[data-state="ready"][data-index="{index}"]')


def wait_for_state(page, state):
    page.wait_for_selector(f'body[data-state="{state}"]')


def wait_until_saved(page):
    page.wait_for_selector('#saving:text-is("Saved")')


def drag_on_timeline(page, start_fraction, end_fraction):
    box = page.locator("#timeline").bounding_box()
    y = box["y"] + box["height"] / 2
    page.mouse.move(box["x"] + start_fraction * box["width"], y)
    page.mouse.down()
    page.mouse.move(box["x"] + end_fraction * box["width"], y)
    page.mouse.up()
