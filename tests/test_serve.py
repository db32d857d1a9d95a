"""`vlg serve` in headless Chromium."""

import os
import re
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture
def page():
    names = os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"
    if not (chromium := next(filter(None, map(shutil.which, names)), None)):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("there is no Chromium on PATH or in $CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page()


@pytest.fixture
def served(trained, tiny_detector):
    command = [sys.executable, "-m", "vlg.cli", "serve", "--detector", str(tiny_detector)]
    # Gradio would otherwise take its address from here.
    environment = os.environ | {"GRADIO_SERVER_NAME": "127.0.0.2"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            yield server.pid, next(match[0] for line in server.stderr if (match := re.search(r"http://\S+", line)))
        finally:
            server.send_signal(signal.SIGTERM)


def test_a_dropped_photograph_and_a_phrase_give_the_box_and_its_runners_up(page, served, vlg, scenes, tiny_detector):
    server_id, address = served
    picture, phrase = scenes / "images/scene_00035.png", "the <b>red</b> circle"
    [answer] = vlg.json("predict", picture, phrase, "--detector", tiny_detector)["predictions"]
    requested = []
    page.route(
        "**",
        lambda route: (
            route.continue_()
            if route.request.url.startswith(address)
            else (requested.append(route.request.url), route.abort())
        ),
    )
    page.goto(address)
    page.get_by_role("button", name="Point").click()
    expect(page.get_by_label("Answer")).to_have_value("Give a photograph and a phrase.", timeout=60_000)

    page.locator("input[type=file]").first.set_input_files(picture)
    expect(page.locator(f"img[src*='{picture.name}']")).to_be_visible(timeout=60_000)
    page.get_by_label("Phrase").fill(phrase)
    page.get_by_label("Phrase").press("Enter")
    expect(page.get_by_label("Answer")).to_have_value(re.compile(f"{answer['score']:.1%}"), timeout=60_000)
    for candidate in (answer, *answer["runners_up"]):
        expect(page.get_by_text(", ".join(f"{side:.0f}" for side in candidate["box"])).last).to_be_visible()
    expect(page.locator("img[src*='.jpeg']")).to_be_visible()
    assert answer["runners_up"] and not requested

    assert address.startswith("http://127.0.0.1:")
    listening = [own.laddr.ip for own in psutil.Process(server_id).net_connections() if own.status == "LISTEN"]
    assert listening == ["127.0.0.1"]
