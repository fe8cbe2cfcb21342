"""The page of `ortolan profile --html`, in Chromium."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys

from cli_support import BRIEFLY, HOSTILE, MINILM, network, report_of, saved
from small_models import loop, tensor
from support import build_model


@pytest.fixture(scope="module")
def browser():
    driver = shutil.which("chromedriver")
    assert driver, "`make browser` installs Chromium and its driver"
    options = webdriver.ChromeOptions()
    # The sandbox does not start as root or in most containers. No name resolves, so the browser reaches no host.
    for flag in ("headless", "no-sandbox", "disable-dev-shm-usage", "host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


@pytest.fixture
def show(browser):
    def show(model, *options):
        report = report_of("profile", model, *BRIEFLY, "--html", "page.html", *options)
        browser.set_window_size(1280, 900)
        browser.get(Path("page.html").absolute().as_uri())
        return report

    yield show
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []


def each(browser, selector, expression="element.textContent"):
    script = f"return [...document.querySelectorAll(arguments[0])].map((element) => {expression})"
    return browser.execute_script(script, selector)


def boxes(browser, selector):
    return each(browser, selector, "element.getBoundingClientRect()")


def test_draws_a_real_model_to_scale(browser, show):
    report = show(MINILM)
    (chart,), bars = boxes(browser, "#timeline"), boxes(browser, "#timeline rect")
    length = max(bar["start"] + bar["seconds"] for bar in report["timeline"])
    expected = [bar["seconds"] / length * chart["width"] for bar in report["timeline"]]
    assert [bar["width"] for bar in bars] == pytest.approx(expected, abs=1)
    (chart,), blocks = boxes(browser, "#memory"), boxes(browser, "#memory rect")
    expected = [block["offset"] / report["arena_bytes"] * chart["height"] for block in report["blocks"]]
    assert [chart["bottom"] - block["bottom"] for block in blocks] == pytest.approx(expected, abs=2)
    for table in ("operators", "nodes", "fusions"):
        assert len(each(browser, f"#{table} tbody tr")) == len(report[table]) > 5

    widest = max(range(len(bars)), key=lambda index: bars[index]["width"])
    webdriver.ActionChains(browser).move_to_element(
        browser.find_elements(By.CSS_SELECTOR, "#timeline rect")[widest]
    ).perform()
    assert report["nodes"][report["timeline"][widest]["node"]]["node"] in each(browser, "#details")[0]
    browser.find_element(By.ID, "zoom").send_keys(Keys.RIGHT * 4)
    assert boxes(browser, "#timeline rect")[widest]["width"] == pytest.approx(2 * bars[widest]["width"], abs=2)

    browser.find_element(By.ID, "filter").send_keys("layer.3/")
    shown = each(browser, "#nodes tbody tr:not([hidden]) td:first-child")
    assert sorted(shown) == sorted(row["node"] for row in report["nodes"] if "layer.3/" in row["node"]) != []
    for falling in (True, False):
        browser.find_element(By.XPATH, "//table[@id='operators']//button[.='Nodes']").click()
        counts = list(map(int, each(browser, "#operators td:nth-child(2)")))
        assert counts == sorted(counts, reverse=falling)

    browser.set_window_size(500, 900)
    assert each(browser, "html", "element.scrollWidth <= element.clientWidth") == [True]


def test_names_stay_text(browser, show):
    path = saved(network(HOSTILE, root_two=1.5), "<img src=x>.onnx")
    show(path)
    assert (browser.title, each(browser, "img")) == (f"{path} - Ortolan profile", [])
    markup = HOSTILE.partition("\x1b")[0]
    for selector in ("#inputs", "#nodes td", "#near-misses td"):
        texts = each(browser, selector)
        assert any(text.startswith(markup) for text in texts)
        assert all(text.isprintable() for text in texts)


def test_a_body_is_drawn_below_its_loop(browser, show):
    np.save("trips.npy", 3)
    show(saved(loop()), "--input", "trips=trips.npy")
    outer, *inner = boxes(browser, "#timeline rect")
    assert len(inner) >= 3
    assert all(bar["top"] >= outer["bottom"] and bar["width"] < outer["width"] for bar in inner)


def test_a_model_without_nodes(browser, show):
    show(saved(build_model([], [tensor("x", [1])], [tensor("x", [1])])))
    assert each(browser, "caption") == ["None."] * 5
