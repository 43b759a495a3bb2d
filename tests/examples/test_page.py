"""The search page, in Chromium."""

import contextlib
import csv
import importlib.util
import shutil
import threading

import pytest
from embedding import load_model
from playwright.sync_api import expect, sync_playwright
from serve import PRODUCTS, built_server

from tests.examples.helpers import embed_words
from tests.kafka.fixtures import lacking

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("chromium")]

expect.set_options(timeout=60_000)  # This only ends a hang.


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or lacking("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def page(browser):
    # Without the page's second line of defence, markup that got in would run.
    with browser.new_context(bypass_csp=True) as context:
        yield context.new_page()


@contextlib.contextmanager
def serving(page, *arguments, load=lambda name: embed_words):
    with built_server([*arguments, "--port=0"], load) as server:
        assert server.socket.getsockname()[0] == "127.0.0.1"
        thread = threading.Thread(target=server.serve_forever)
        thread.start()
        try:
            page.goto(f"http://127.0.0.1:{server.port}/")
            yield
        finally:
            server.shutdown()
            thread.join()


def search(page, query):
    page.fill("#query", query)
    page.click("#search")
    expect(page.locator("#status")).to_contain_text(query)


def texts(page, side):
    return page.locator(f"#{side} .text").all_text_contents()


def click(page, side, text, times, before=0):
    for count in range(before + 1, before + times + 1):
        page.locator(f"#{side}").get_by_text(text, exact=True).click()
        expect(page.locator("#status")).to_contain_text(f"Learned from {count} click")


def test_clicks_lift_a_result_until_they_are_forgotten(browser):
    with browser.new_page() as page, serving(page):
        search(page, "waterproof jacket")
        before = texts(page, "before")
        assert before[0] == "Waterproof rain jacket with a hood"
        assert texts(page, "after") == before

        click(page, "before", before[5], 3)
        assert texts(page, "before") == before
        assert texts(page, "after").index(before[5]) < 5
        expect(page.locator("#after .result:has(.clicked) .up")).to_have_text("▲ was 6")
        expect(page.locator("#after .result:has(.clicked) .taste")).to_be_visible()
        page.select_option("#user", "B")
        expect(page.locator("#after .taste")).to_have_count(0)

        page.click("#reset")
        expect(page.locator("#status")).to_contain_text("Learned from 0 clicks")
        assert texts(page, "after") == before
        assert page.locator(".clicked").count() == 0


MODELS = [
    pytest.param(lambda name: embed_words, id="stand-in"),
    pytest.param(
        load_model,
        id="real",
        marks=pytest.mark.skipif(
            not importlib.util.find_spec("sentence_transformers"), reason="needs search-page"
        ),
    ),
]


def forget(page):
    page.click("#reset")
    expect(page.locator("#status")).to_contain_text("Learned from 0 clicks")


def become(page, user):
    with page.expect_response("**/search"):
        page.select_option("#user", user)
    expect(page.locator("#status")).to_contain_text("Results for")


@pytest.mark.parametrize("load", MODELS)
def test_a_few_clicks_do_what_a_shopper_expects(page, load):
    with serving(page, load=load):
        search(page, "shoes")
        plain = texts(page, "before")
        for count in range(12):
            click(page, "before", plain[6 + count % 2], 1, count)
        assert set(plain[6:]) <= set(texts(page, "after")[:4])

        forget(page)
        click(page, "before", plain[7], 3)
        become(page, "B")
        for count in range(3):
            click(page, "before", plain[4 + count], 1, 3 + count)
        assert set(plain[4:7]) <= set(texts(page, "after")[:5])
        become(page, "A")
        assert plain[7] in texts(page, "after")[:3]

        forget(page)
        click(page, "after", plain[4], 3)
        assert plain[4] in texts(page, "after")[:3]
        assert len(set(plain) - set(texts(page, "after"))) <= (0 if load is load_model else 2)


def test_on_a_phone_with_a_keyboard_and_after_a_reload(page):
    page.set_viewport_size({"width": 390, "height": 800})
    with serving(page):
        page.locator(".example").first.click()
        expect(page.locator("#status")).to_contain_text("Results for")
        query, text = page.input_value("#query"), texts(page, "after")[5]
        page.locator("#after .result").nth(5).press("Enter")
        expect(page.locator("#after .result:focus:has(.clicked) .text")).to_have_text(text)
        assert page.locator("#after .result:focus .text").bounding_box()["width"] > 200
        page.reload()
        search(page, query)
        expect(page.locator(".clicked")).to_have_count(2)
        page.click("#reset")
        expect(page.locator("#status")).to_have_text("Forgetting the clicks…")
        expect(page.locator(".clicked")).to_have_count(0)


def test_markup_in_texts_and_queries_stays_text(page, tmp_path):
    markup = ['<img src=x onerror="window.ran=1">', "<script>window.ran=1</script>", "<b>&amp;</b>"]
    with (tmp_path / "t.csv").open("w", newline="") as file:
        csv.writer(file).writerows([text] for text in ["title", *markup])
    with serving(page, str(tmp_path / "t.csv"), "--column=title"):
        search(page, '"><img src=y onerror="window.ran=1"><b>query</b>')
        click(page, "after", markup[0], 1)
        assert sorted(texts(page, "before")) == sorted(texts(page, "after")) == sorted(markup)
        assert page.locator("body :is(img, script, b)").count() == 0
        assert page.evaluate("window.ran") is None


def test_a_refusal_is_shown_until_the_next_answer(page):
    with serving(page):
        page.fill("#query", "  ")
        page.click("#search")
        expect(page.locator("#error")).to_have_text("type something to search for")
        search(page, "tent")
        expect(page.locator("#error")).to_be_empty()


@pytest.mark.skipif(
    not importlib.util.find_spec("sentence_transformers"), reason="needs the search-page extra"
)
def test_the_real_model_finds_by_meaning_and_learns(page):
    with PRODUCTS.open(encoding="utf-8") as file:
        categories = {text: category for category, text in csv.reader(file)}
    with serving(page, load=load_model):
        search(page, "puppy")  # No text has this word.
        before = texts(page, "before")
        assert {categories[text] for text in before} == {"pets"}
        click(page, "before", before[5], 3)
        assert texts(page, "after").index(before[5]) < 5
