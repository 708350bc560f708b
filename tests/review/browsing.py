"""Using the review app as a person does, by keys and the pointer."""

import re

from made_results import HEIGHT, WIDTH
from playwright.sync_api import expect


def press(page, *keys, saves=None):
    for key in keys:
        page.keyboard.press(key)
    if saves:
        wait_for_save(page, saves)


def wait_for_save(page, title):
    expect(page.locator("#saved")).to_have_text(f"Saved · {title}")


def open_grid(page, address, count):
    page.goto(f"{address}#tubes?sort=video")
    expect(page.locator(".card")).to_have_count(count)
    expect(page.locator(".cursor")).to_have_count(1)


def open_player(page, address, video):
    page.goto(f"{address}#video?video={video}")
    expect_frame(page, 0)


def expect_frame(page, frame):
    expect(page.locator(".position b")).to_have_text(f"Frame {frame}")


def expect_selected(page, *ids):
    expect(page.locator(".tube[aria-pressed=true] b")).to_have_text([str(tube_id) for tube_id in ids])


def drag(page, start, end):
    """Between two points, in the video's pixels."""
    area = page.locator(".stage canvas").bounding_box()
    scale = min(area["width"] / WIDTH, area["height"] / HEIGHT)
    centre = area["x"] + area["width"] / 2, area["y"] + area["height"] / 2
    for (x, y), button in (start, page.mouse.down), (end, page.mouse.up):
        page.mouse.move(centre[0] + (x - WIDTH / 2) * scale, centre[1] + (y - HEIGHT / 2) * scale)
        button()


def click_at(page, point):
    drag(page, point, point)


class Line:
    """The page's requests to some endpoints, which can be held back or cut.

    Make it before opening the page: Chromium lets a request slip past a route that was added just before it.
    """

    def __init__(self, page, endpoints):
        self.cut, self._held = False, None
        page.route(re.compile(f"/api/({endpoints})\\?"), self._pass_on)

    def hold(self):
        self._held = []

    def release(self):
        held, self._held = self._held, None
        for route in held:
            route.continue_()

    def _pass_on(self, route):
        if self.cut:
            route.abort()
        elif self._held is None:
            route.continue_()
        else:
            self._held.append(route)
