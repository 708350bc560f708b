"""The review app's main paths in Firefox. Playwright drives only its own build of that, so these use Selenium."""

import shutil
from contextlib import suppress

import pytest
from made_edits import exported, keys_of, spans
from made_results import FRAMES, HEIGHT, WIDTH, tube, walker, write_grouped, write_result
from selenium.common.exceptions import StaleElementReferenceException, TimeoutException
from selenium.webdriver import ActionChains, Firefox, FirefoxOptions, FirefoxService, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

ALL = list(range(FRAMES))


class Window:
    def __init__(self, driver):
        self.driver = driver

    def until(self, holds, message=""):
        wait = WebDriverWait(self.driver, 20, 0.02, ignored_exceptions=[StaleElementReferenceException])
        return wait.until(lambda _: holds(), message)

    def all(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def find(self, selector, place=0):
        return self.until(lambda: self.all(selector)[place:], f"No {selector}")[0]

    def expect(self, selector, *texts):
        def shown():
            return tuple(each.text for each in self.all(selector))

        with suppress(TimeoutException):
            self.until(lambda: shown() == texts)
            return
        assert shown() == texts

    def expect_picture(self, selector):
        self.until(lambda: self.find(selector).get_property("naturalWidth"), f"{selector} has no picture")

    def actions(self):
        return ActionChains(self.driver, duration=0)

    def press(self, *keys, saves=None):
        self.actions().send_keys(*keys).perform()
        if saves:
            self.expect("#saved", f"Saved · {saves}")

    def click_with(self, modifier, element):
        self.actions().key_down(modifier).click(element).key_up(modifier).perform()

    def drag(self, start, end):
        """Between two points, in the video's pixels."""
        canvas, actions = self.find(".stage canvas"), self.actions()
        scale = min(canvas.size["width"] / WIDTH, canvas.size["height"] / HEIGHT)
        for (x, y), button in (start, actions.click_and_hold), (end, actions.release):
            actions.move_to_element_with_offset(canvas, (x - WIDTH / 2) * scale, (y - HEIGHT / 2) * scale)
            button()
        actions.perform()


@pytest.fixture(scope="module")
def firefox():
    if not (shutil.which("firefox") and (geckodriver := shutil.which("geckodriver"))):
        pytest.skip("needs Firefox and geckodriver on PATH")
    options = FirefoxOptions()
    options.add_argument("--headless")
    options.enable_bidi = True
    with Firefox(options, FirefoxService(geckodriver)) as driver:
        yield driver


@pytest.fixture
def window(firefox, serve):
    """It asks for ``serve`` so as to leave the page before the servers stop."""
    errors = []
    handler = firefox.script.add_javascript_error_handler(errors.append)
    yield Window(firefox)
    firefox.script.remove_javascript_error_handler(handler)
    firefox.get("about:blank")
    assert not errors


def test_naming_groups_then_searching_and_judging_tubes(window, serve, tmp_path):
    for name, tint in ("a", 0), ("den", 90):
        results = write_grouped(tmp_path, name, tube(group=0), tube(lane=1, group=1), tint=tint)
    window.driver.get(serve(results))
    window.expect_picture(".crop img")
    window.press("cfox", Keys.ENTER, saves="Name group 0 fox")

    window.find("nav a[href*=tubes]").click()
    window.find(".card.cursor")
    window.find("[type=search]").click()
    window.press("den", Keys.ENTER, "ax", saves="Reject 2 tubes")
    window.press("z", saves="Undo: Reject 2 tubes")
    window.find(".card").click()
    window.click_with(Keys.CONTROL, window.find(".card", 1))
    window.press("chen", Keys.ENTER, saves="Name 2 tubes hen")
    window.find(".card", 1).click()
    window.actions().double_click(window.find("button[title^=Reject]")).perform()
    window.expect("#saved", "Saved · Reject tube 2")

    window.find("nav a[href*=gallery]").click()
    window.expect_picture(".tile img")
    window.find("nav a[href*=overview]").click()
    window.expect(".video b", "a", "den")
    assert spans(results) == {("a", 1): ("fox", ALL), ("a", 2): ("object", ALL), ("den", 1): ("hen", ALL)}


def test_correcting_a_video_with_keys_and_the_pointer(window, serve, tmp_path):
    results = write_result(tmp_path, "a", tube(ALL[:5]), tube(ALL[5:]))
    window.driver.get(f"{serve(results)}#video?video={keys_of(results)[0]}")
    window.expect(".position b", "Frame 0")
    window.press("l")
    window.expect(".fault b", "Does 1 go on as 2?")
    window.press("y", saves="Join tube 2 to tube 1")
    window.press(Keys.HOME, Keys.RIGHT, "[", saves="Trim tube 1")
    window.expect(".position b", "Frame 1")
    window.drag((18, 16), (21, 18))
    window.expect("#saved", "Saved · Move a box of tube 1")
    window.press("b")
    window.drag(walker(1, lane=1)[:2], walker(1, lane=1)[2:])
    window.expect(".note", "Following reached the end of the video")
    window.press(Keys.ESCAPE, Keys.HOME)
    window.expect(".position b", "Frame 0")
    window.press(" ")
    window.expect(".position b", "Frame 9")

    (_, joined), (_, drawn) = exported(results).values()
    assert joined == {frame: walker(frame) for frame in ALL[2:]} | {1: pytest.approx([13, 6, 29, 30], abs=0.5)}
    assert drawn == {frame: pytest.approx(walker(frame, lane=1), abs=5) for frame in ALL[1:]}
