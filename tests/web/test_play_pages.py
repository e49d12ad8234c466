"""The Play page, in Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.engine.api.mock_api import MockApi, chat
from tests.support import read_lines
from tests.web.stored import HOSTILE

pytestmark = pytest.mark.large
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("played")


@pytest.fixture(scope="module")
def url(serving, folder):
    with serving(folder) as address:
        yield address


@pytest.fixture
def set_up(page, url):
    def choose(tag, seed=7):
        page.goto(f"{url}#/play?tag={tag}&seed={seed}")
        expect(page.get_by_role("button", name="Start")).to_be_enabled()

    return choose


def start(page):
    page.get_by_role("button", name="Start").press("Enter")
    expect(page.locator(".game")).to_be_visible()


def saved(page, folder):
    return json.loads((folder / "play" / f"{page.url.partition('game=')[2]}.json").read_text())


def click_on_map(page, *provinces):
    """With the mouse, where a unit stands or would stand."""
    places = page.evaluate("import('./api.js').then((api) => api.get('/api/diplomacy/map'))")["places"]
    for province in provinces:
        on_screen = "(map, [x, y]) => new DOMPoint(x, y).matrixTransform(map.getScreenCTM()).toJSON()"
        point = page.locator("svg.map").evaluate(on_screen, places[province]["unit"])
        page.mouse.click(point["x"], point["y"])


def test_a_sokoban_level_is_won_by_keyboard_alone(page, set_up, folder):
    set_up("SimpleSokoban")
    start(page)
    page.keyboard.press("h")
    expect(page.locator(".hint")).to_contain_text(re.compile("Up|Down|Left|Right"))
    plan = page.locator(".hint").inner_text().split(", ")
    for action in plan:  # faster than the server answers
        page.keyboard.press(f"Arrow{action}")
    expect(page.get_by_role("status").filter(has_text="Solved.")).to_be_visible()
    game = saved(page, folder)
    assert [action for move in game["moves"] for action in move["actions"]] == plan
    assert game["summary"]["reward"] == pytest.approx(11 - 0.1 * len(plan))


def test_a_diplomacy_year_is_played_on_the_map_against_bots_and_exported(page, set_up, folder):
    set_up("Diplomacy")
    page.get_by_label("Power").select_option("TURKEY")
    page.get_by_label("Opponents").select_option("bot:defensive")
    page.get_by_label("Years").fill("1")
    start(page)
    click_on_map(page, "CON", "BUL", "ANK", "BLA")
    page.locator("#order-SMY").select_option("A SMY - CON")
    page.get_by_role("button", name="Submit orders").click()

    expect(page.get_by_role("heading", name="Autumn 1901")).to_be_visible()
    page.reload()
    expect(page.get_by_role("heading", name="Autumn 1901")).to_be_visible()
    click_on_map(page, "BUL", "RUM", "BLA")
    page.keyboard.press("s")
    click_on_map(page, "BUL", "RUM")
    page.get_by_role("button", name="Submit orders").click()

    expect(page.get_by_role("heading", name="Build 1 unit")).to_be_visible()
    click_on_map(page, "SMY")
    page.get_by_role("button", name="F SMY B").click()
    page.get_by_role("button", name="Submit orders").click()
    expect(page.get_by_role("heading", name="The final position")).to_be_visible()
    expect(page.locator(".standings .TURKEY .number")).to_have_text("4")

    page.get_by_role("button", name="Export").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    chats = read_lines(download.value.path())
    assert chats == read_lines(folder / "play" / "exports" / download.value.suggested_filename)
    assert [set(re.findall(r"^[AF] .*", chat["messages"][-1]["content"], re.MULTILINE)) for chat in chats] == [
        {"A CON - BUL", "F ANK - BLA", "A SMY - CON"},
        {"A BUL - RUM", "F BLA S A BUL - RUM", "A CON H"},
        {"F SMY B"},
    ]


def test_a_promise_is_sent_and_judged(page, set_up):
    set_up("DiplomacyPress")
    start(page)
    page.get_by_role("button", name="Write a message").click()
    page.get_by_label("To", exact=False).first.select_option("GERMANY")
    page.get_by_label("Type").select_option("promise")
    page.get_by_label("Pledge").select_option("avoid BUR")
    page.get_by_label("Words").fill("Burgundy stays empty & quiet")
    page.get_by_role("button", name="Send 1 message").click()
    expect(page.locator(".letters .sent")).to_contain_text("Burgundy stays empty & quiet")
    page.locator("#order-PAR").select_option("A PAR - BUR")
    page.get_by_role("button", name="Submit orders").click()
    expect(page.locator(".row", has_text="avoid BUR").locator(".badge.bad")).to_have_text("broken")


def test_a_watched_models_html_is_shown_as_text(page, set_up):
    reply = f"<think>{HOSTILE}</think><answer>Up</answer>"
    with MockApi(chat(reply)) as server:
        set_up("SimpleSokoban")
        page.get_by_label("Player").select_option("server")
        page.get_by_label("OpenAI-compatible address").fill(server.url)
        page.get_by_label("Model", exact=True).fill("<i>model")
        start(page)
        page.keyboard.press(".")
        expect(page.locator(".reply")).to_have_text(reply)
    assert page.locator("main img, main script, main i").count() == 0


def test_a_game_is_found_again_in_the_list_and_deleted_only_when_confirmed(page, set_up, folder):
    set_up("TicTacToeDuel", seed=4321)
    start(page)
    page.locator("#cell-4").click()
    expect(page.locator(".turns li")).to_have_count(1)
    file = folder / "play" / f"{page.url.partition('game=')[2]}.json"
    page.get_by_role("link", name="All games").click()
    row = page.get_by_role("row").filter(has_text="seed 4321")
    row.get_by_role("link").click()
    expect(page.locator(".turns li")).to_have_count(1)
    page.go_back()
    row.get_by_role("button", name="Delete").click()
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert file.exists()
    row.get_by_role("button", name="Delete").click()
    page.get_by_role("button", name="Delete for good").click()
    expect(row).to_have_count(0)
    assert not file.exists()


def win(page):
    page.keyboard.press("h")
    expect(page.locator(".hint")).to_contain_text(re.compile("Up|Down|Left|Right"))
    for action in page.locator(".hint").inner_text().split(", "):
        page.keyboard.press(f"Arrow{action}")
    expect(page.get_by_role("status").filter(has_text="Solved.")).to_be_visible()


def test_a_stale_tab_never_deletes_a_finished_game(page, set_up, folder):
    def press_next_task(tab):
        with tab.expect_response(lambda response: response.request.method == "DELETE"):
            tab.get_by_role("button", name="Next task").click()

    set_up("SimpleSokoban", seed=8765)
    start(page)
    stale, listing = page.context.new_page(), page.context.new_page()
    stale.goto(page.url)
    expect(stale.locator(".game")).to_be_visible()
    listing.goto(page.url.partition("?")[0])
    listing.get_by_role("row").filter(has_text="seed 8765").get_by_role("button", name="Delete").click()
    page.bring_to_front()
    win(page)

    press_next_task(stale)
    expect(stale.locator(".game header")).to_contain_text("seed 8766")
    listing.get_by_role("button", name="Delete for good").click()
    expect(listing.get_by_text("has moved on since this page showed it")).to_be_visible()
    assert saved(page, folder)["summary"]["outcome"] == "success"

    untouched = folder / "play" / f"{stale.url.partition('game=')[2]}.json"
    assert untouched.exists()
    press_next_task(stale)
    assert not untouched.exists()
