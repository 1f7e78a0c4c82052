"""Operates the dashboard in a phone-sized headless Chromium, and saves screenshots.

The arguments are the dashboard's URL with its token, the daemon's process ID, and the screenshot directory.
"""

import os
import shutil
import signal
import sys
from urllib.parse import urldefrag, urlsplit

from playwright.sync_api import expect, sync_playwright

PHONE_VIEWPORT = {"width": 390, "height": 844}
DESKTOP_VIEWPORT = {"width": 1280, "height": 900}
EXPECT_TIMEOUT_MS = 60_000
LINK_LOST_TIMEOUT_MS = 2500
COUNT_COLORS_SCRIPT = """() => {
    const canvas = document.getElementById("colour");
    const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return new Set(new Uint32Array(pixels.data.buffer)).size;
}"""

url = sys.argv[1]
daemon_pid = int(sys.argv[2])
screenshot_directory = sys.argv[3]

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
    page = browser.new_page(viewport=PHONE_VIEWPORT)
    page_errors = []
    requested_hosts = set()
    page.on("pageerror", lambda error: page_errors.append(error))
    page.on("request", lambda request: requested_hosts.add(urlsplit(request.url).netloc))
    state_label = page.locator("#state")
    link_warning = page.locator("#lost")
    expect.set_options(timeout=EXPECT_TIMEOUT_MS)

    def click_button(name, expected_state):
        page.get_by_role("button", name=name).click()
        expect(state_label).to_have_text(expected_state)

    page.goto(urldefrag(url).url)
    expect(link_warning).to_contain_text("NO ACCESS")
    page.goto(url)
    expect(state_label).to_have_text("idle")
    expect(page.locator("#colour[data-at-ms]")).to_be_visible()
    first_frame_timestamp = page.locator("#colour").get_attribute("data-at-ms")
    click_button("Start", "running")
    expect(page.locator("#picked")).to_have_text("1")
    assert page.locator("#colour").get_attribute("data-at-ms") != first_frame_timestamp
    assert page.evaluate(COUNT_COLORS_SCRIPT) > 1000
    click_button("Pause", "paused")
    expect(page.locator("#recent")).to_contain_text("<script>")
    assert page.locator("script").count() == 1
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE_VIEWPORT["width"]
    page.screenshot(path=f"{screenshot_directory}/phone.png")
    click_button("Start", "running")
    click_button("STOP", "stopped")
    page.get_by_role("button", name="Start").click()
    expect(page.locator("#refusal")).to_contain_text("start was refused")
    page.set_viewport_size(DESKTOP_VIEWPORT)
    page.screenshot(path=f"{screenshot_directory}/desktop.png")
    click_button("Reset", "idle")

    # A stopped daemon causes no connection error, so only the page's timeout can detect it.
    os.kill(daemon_pid, signal.SIGSTOP)
    expect(link_warning).to_contain_text("LINK LOST", timeout=LINK_LOST_TIMEOUT_MS)
    expect(page.get_by_role("button", name="Start")).to_be_disabled()
    page.screenshot(path=f"{screenshot_directory}/link-lost.png")
    os.kill(daemon_pid, signal.SIGCONT)
    expect(link_warning).to_be_hidden()
    assert not page_errors, page_errors
    assert requested_hosts == {urlsplit(url).netloc}, requested_hosts
