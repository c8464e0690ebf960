import os

import pandas as pd
import pytest
from playwright.sync_api import expect

from chimpbench.study.tables import Study
from tests.helpers.browser import (
    CHROMIUM_PATH,
    LAPTOP_VIEWPORT,
    drag_on_timeline,
    launch_chromium,
    wait_for_item,
    wait_for_state,
    wait_until_saved,
)
from tests.helpers.review import (
    read_rows,
    run_review_process,
    serve_review,
    write_audio_prediction,
    write_prediction,
    write_video_prediction,
)

pytestmark = pytest.mark.skipif(
    not (CHROMIUM_PATH or os.environ.get("CI")), reason="Chromium is not installed"
)
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def open_tab(browser):
    """Open an address in a new tab. The test fails if a script raises, or anything leaves the server."""
    context = browser.new_context(viewport=LAPTOP_VIEWPORT)
    problems = []
    context.on("weberror", lambda error: problems.append(error.error))
    context.on("request", lambda request: "://127.0.0.1:" in request.url or problems.append(request.url))

    def open_url(url):
        page = context.new_page()
        page.goto(url)
        return page

    yield open_url
    context.close()
    assert not problems


def read_verdicts(out):
    return pd.read_csv(out / "decisions.csv")["verdict"].tolist()


def wait_until_playing(page):
    page.wait_for_function("() => document.querySelector('video').currentTime > 0")


def test_audio_decisions_survive_a_reload_and_a_kill(tmp_path, open_tab):
    arguments = [f"input={write_audio_prediction(tmp_path)}", f"out={tmp_path / 'checked'}", "reviewer=A. B."]
    with run_review_process(*arguments) as (process, url):
        page = open_tab(url)
        for index, key in enumerate("ar"):
            wait_for_item(page, index)
            page.keyboard.press(key)
        wait_for_item(page, 2)
        wait_until_playing(page)
        wait_until_saved(page)
        page.reload()
        wait_for_item(page, 2)
        expect(page.locator("#counts")).to_have_text("2 of 5 decided")
        page.keyboard.press("z")
        wait_for_item(page, 1)
        page.keyboard.press("1")
        wait_for_item(page, 2)
        wait_until_saved(page)
        expect(page.locator("#counts")).to_have_text("2 of 5 decided")  # no request is under way
        process.kill()
        process.wait()
        page.keyboard.press("a")
        expect(page.locator("#notice")).to_contain_text("Your last change was not saved")
    with run_review_process(*arguments) as (_, url):
        page = open_tab(url)
        for index, key in [(2, "u"), (3, "a"), (4, "r")]:
            wait_for_item(page, index)
            page.keyboard.press(key)
        wait_for_state(page, "finished")
    assert read_verdicts(tmp_path / "checked") == ["accepted", "relabelled", "unsure", "accepted", "rejected"]
    expected_events = [[start, "hoot", "A. B."] for start in (2, 5, 1)]
    assert read_rows(tmp_path / "checked", "events", "start label reviewer") == expected_events


def test_video_plays_with_its_box_and_its_track_is_named(tmp_path, open_tab):
    with serve_review(write_video_prediction(tmp_path), tmp_path / "checked") as client:
        page = open_tab(client.url)
        wait_for_item(page, 0)
        expect(page.locator("#details")).to_contain_text("suggested: Jire (0.80)")
        page.keyboard.press("n")
        page.keyboard.press("Enter")
        expect(page.locator("#details")).to_contain_text("track 1: Jire")
        page.keyboard.press("a")
        wait_for_item(page, 1)
        wait_until_playing(page)
        page.wait_for_function("() => document.querySelector('video').ended")
        assert page.evaluate("document.querySelector('video').videoWidth") == 160
        expect(page.locator("#boxes rect")).to_have_attribute("x", "72.5")
        page.keyboard.press("l")
        page.keyboard.type("rare grooming")
        page.keyboard.press("Enter")
        wait_for_state(page, "finished")
    assert read_rows(tmp_path / "checked", "events", "label track") == [
        ["eating", "1"],
        ["rare grooming", "1"],
    ]
    assert read_rows(tmp_path / "checked", "tracks", "individual") == [["Jire"]]


def test_two_tabs_do_not_overwrite_each_other(tmp_path, open_tab):
    with serve_review(write_audio_prediction(tmp_path), tmp_path / "checked") as client:
        first = open_tab(client.url)
        wait_for_item(first, 0)
        second = open_tab(client.url)
        wait_for_item(second, 0)
        first.keyboard.press("a")
        wait_until_saved(first)
        second.keyboard.press("r")
        expect(second.locator("#message")).to_contain_text("accepted in another tab")
        wait_for_item(second, 1)
        second.keyboard.press("r")
        wait_for_item(second, 2)
        wait_until_saved(second)
    assert read_verdicts(tmp_path / "checked") == ["accepted", "rejected"]


def test_bounds_are_dragged_and_a_missed_event_is_added(tmp_path, open_tab):
    with serve_review(write_audio_prediction(tmp_path), tmp_path / "checked") as client:
        page = open_tab(client.url)
        wait_for_item(page, 0)  # its clip is from 1 to 4 s
        drag_on_timeline(page, 0.05, 0.15)
        page.keyboard.type("knock\n")
        expect(page.locator(".added-event")).to_have_count(1)
        drag_on_timeline(page, 2 / 3, 0.8)
        page.keyboard.press("a")
        wait_for_item(page, 1)
        wait_until_saved(page)
    assert read_rows(tmp_path / "checked", "events") == [
        [pytest.approx(1.15, abs=0.01), pytest.approx(1.45, abs=0.01), "knock"],
        [2.0, pytest.approx(3.4, abs=0.01), "hoot"],
    ]


def test_markup_stays_text_and_missing_media_can_only_be_skipped(tmp_path, open_tab):
    text = "=<img src=x onerror=alert(1)>"
    study = Study.load(write_audio_prediction(tmp_path))
    files = [(tmp_path / f"{text}.wav").as_posix(), study.files[0]]
    events = {"file": files, "start": 2, "end": 3, "label": text, "score": [0.9, 0.8]}
    prediction = write_prediction(tmp_path / "markup", {"file": files, "site": text}, events)
    with serve_review(prediction, tmp_path / "checked", reviewer=text) as client:
        page = open_tab(client.url)
        wait_for_state(page, "missing")
        expect(page.locator("#notice")).to_contain_text(f"{text}.wav: no such file")
        page.keyboard.press("a")
        page.keyboard.press("ArrowRight")
        wait_for_item(page, 1)
        expect(page.locator("#title")).to_have_text(f"{text}?")
        page.keyboard.press("a")
        expect(page.locator("#notice")).to_contain_text("1 are undecided")
        assert page.locator("img[src=x]").count() == 0
    assert read_rows(tmp_path / "checked", "events", "label reviewer") == [[text, text]]
    assert f"'{text}" in (tmp_path / "checked/decisions.csv").read_text()


def test_filters_survive_a_reload_and_may_leave_nothing(tmp_path, open_tab):
    with serve_review(write_audio_prediction(tmp_path), tmp_path / "checked", site="north") as client:
        page = open_tab(client.url)
        wait_for_item(page, 0)
        page.select_option("[name=label]", "knock")
        wait_for_state(page, "empty")
        page.select_option("[name=site]", "south")
        wait_for_item(page, 1)
        page.reload()
        wait_for_item(page, 1)
        expect(page.locator("#counts")).to_have_text("0 of 2 decided")
