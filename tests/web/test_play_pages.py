"""The Play page, in Chromium."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect

from tests.engine.api.mock_api import MockApi, chat, error
from tests.support import read_lines
from tests.web.playing import answer, as_france, hanging
from tests.web.store_games import SAVED_GAMES
from tests.web.stored import HOSTILE, train

pytestmark = pytest.mark.large
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("played")


@pytest.fixture
def set_up(page, url):
    def choose(tag, seed=7):
        page.goto(f"{url}#/play?tag={tag}&seed={seed}")
        expect(page.get_by_role("button", name="Start")).to_be_enabled()

    return choose


@pytest.fixture
def begin(page, url):
    """Starts a game through the route, plays `actions` in it, and gives its id. With `opens`, the page shows it."""
    page.goto(url)

    def post(route, body):
        send = "([route, body]) => import('./api.js').then((api) => api.post(`/api/play/${route}`, body))"
        return page.evaluate(send, [route, body])

    def game(tag, *actions, opens=True, **setup):
        name = post("games", {"tag": tag, "seed": 7, **setup})["id"]
        for revision, action in enumerate(actions):
            post(f"games/{name}/moves", {"revision": revision, "actions": [action]})
        if opens:
            page.goto(f"{url}#/play?game={name}")
            expect(page.locator(".game h1")).to_have_text(tag)
        return name

    return game


def start(page):
    page.get_by_role("button", name="Start").press("Enter")
    expect(page.locator(".game")).to_be_visible()


def file_of(page, folder):
    return folder / "play" / f"{re.search('game=([^&]+)', page.url)[1]}.json"


def saved(page, folder):
    return json.loads(file_of(page, folder).read_text())


def against(server):
    """A game of tic-tac-toe that the server's model opens."""
    return {"seat": "O", "players": {"O": "person", "X": f"server:{server.url} first-model"}}


def each_return(page):
    """Yields after a reload, after Back from another page, and in a new tab from a bookmark, with the tab to check."""
    page.reload()
    yield page
    page.get_by_role("link", name="Runs", exact=True).click()
    expect(page.locator(".game, .lobby")).to_have_count(0)
    page.go_back()
    yield page
    with page.context.new_page() as tab:
        tab.goto(page.url)
        yield tab


def click_on_map(page, *provinces, clicks=1):
    """With the mouse, where a unit stands or would stand."""
    places = page.evaluate("import('./api.js').then((api) => api.get('/api/diplomacy/map'))")["places"]
    for province in provinces:
        on_screen = "(map, [x, y]) => new DOMPoint(x, y).matrixTransform(map.getScreenCTM()).toJSON()"
        point = page.locator("svg.map").evaluate(on_screen, places[province]["unit"])
        page.mouse.click(point["x"], point["y"], click_count=clicks)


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
        expect(page.locator(".play-reply")).to_have_text(reply)
    assert page.locator("main img, main script, main i").count() == 0


def test_a_game_is_found_again_in_the_list_and_deleted_only_when_confirmed(page, set_up, folder):
    set_up("TicTacToeDuel", seed=4321)
    start(page)
    page.locator("#cell-4").click()
    expect(page.locator("#turns li")).to_have_count(1)
    file = file_of(page, folder)
    page.get_by_role("link", name="All games").click()
    row = page.get_by_role("row").filter(has_text="seed 4321")
    row.get_by_role("link").click()
    expect(page.locator("#turns li")).to_have_count(1)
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

    untouched = file_of(stale, folder)
    assert untouched.exists()
    press_next_task(stale)
    assert not untouched.exists()


def test_a_forfeit_shows_its_cause_and_the_game_goes_on_after_a_retry_or_with_another_player(page, begin, folder):
    cut_off = chat(f"<think>{HOSTILE}", finish="length")
    with MockApi(cut_off, answer("B2"), answer("B2")) as server, MockApi(answer("C1")) as other:
        name = begin("TicTacToeDuel", **against(server))
        for tab in each_return(page):
            expect(tab.get_by_role("alert")).to_contain_text("first-model forfeited the game as X. The reply was cut")
            expect(tab.get_by_label("The reply")).to_have_text(f"<think>{HOSTILE}")
        page.get_by_role("button", name="Try again").click()
        expect(page.get_by_text("Your turn.")).to_be_visible()
        page.locator("#cell-0").click()
        expect(page.get_by_role("alert")).to_contain_text('"B2" is not a legal move here.')
        page.get_by_role("button", name="Change player").click()
        page.locator("#seat-X").select_option("server")
        page.get_by_label("OpenAI-compatible address").fill("http://user:word@localhost/v1")
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text("address is refused")
        page.get_by_label("OpenAI-compatible address").fill(other.url)
        page.get_by_label("Model", exact=True).fill("second-model")
        page.keyboard.press("Enter")
        expect(page.locator(".play-stage .is-X")).to_have_count(2)
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.get_by_text("Taken back: 2 forfeits by first-model.")).to_be_visible()
    game = saved(page, folder)
    assert name in page.url and [move["actions"] for move in game["moves"]] == [["B2"], ["A1"], ["C1"]]
    assert [move["actions"] for move in game["taken_back"]] == [[], ["B2"]]


def test_a_watched_model_that_forfeits_is_asked_again_or_hands_its_seat_to_the_person(page, begin, folder):
    with MockApi(answer("Z9"), answer("Z8")) as server:
        begin("TicTacToe", seed=2, players={"": f"server:{server.url} m"})
        page.keyboard.press(".")
        expect(page.get_by_role("alert")).to_contain_text('m forfeited the game. "Z9" is not a legal move')
        page.get_by_role("button", name="Try again").click()
        expect(page.get_by_role("alert")).to_contain_text('"Z8"')
    page.get_by_role("button", name="Change player").click()
    page.get_by_role("dialog").get_by_role("combobox").select_option("person")
    page.get_by_role("button", name="Go on").click()
    page.locator("#cell-4[role=button]").click()
    expect(page.locator("#turns li")).to_contain_text(["Turn 1 · You"])


def test_a_server_that_hangs_is_named_and_can_be_asked_again(page, begin):
    with hanging(answer("B2")) as server:
        begin("TicTacToeDuel", **against(server))
        delay = page.get_by_text(re.compile(rf"No reply from the server at {server.url} for \d+ s"))
        expect(delay).to_be_visible()
        page.reload()
        expect(delay).to_be_visible()
        page.get_by_role("button", name="Try again").click()
        expect(page.locator(".play-stage .is-X")).to_have_count(1)
    expect(delay).to_have_count(0)
    assert len(server.calls) == 2


def test_games_that_wait_for_a_server_do_not_use_up_the_browsers_connections(page, begin):
    with hanging(answer("B2"), requests=7) as server:
        for _ in range(7):  # a browser opens six connections to a host
            begin("TicTacToeDuel", **against(server))
            expect(page.get_by_text("Waiting for X")).to_be_visible()
        page.get_by_role("button", name="Change player").click()
        page.locator("#seat-X").select_option("bot:minimax")
        page.get_by_role("button", name="Go on").click()
        expect(page.locator(".play-stage .is-X")).to_have_count(1)


def test_a_models_moves_stay_its_own_after_a_bot_has_taken_over(page, begin):
    with MockApi(answer("B2"), error(404, "The model is gone.")) as server:
        name = begin("TicTacToeDuel", **against(server))
        page.locator("#cell-0[role=button]").click()
        expect(page.get_by_role("alert")).to_contain_text("The model is gone.")
    page.get_by_role("button", name="Let a bot take over").click()
    expect(page.locator(".play-stage .is-X")).to_have_count(2)
    page.get_by_text("Every move").click()
    expect(page).to_have_url(re.compile("open=moves"))
    for tab in each_return(page):
        expect(tab.locator("#moves .player-name")).to_have_text(["random", "You", "first-model"])
        expect(tab.locator("#moves")).to_be_visible()
        expect(tab.locator(".game header")).to_contain_text("against first-model, then random")
    page.get_by_role("link", name="All games").click()
    expect(page.locator(f"tr:has([value='{name}'])")).to_contain_text("first-model, then random")


def test_an_earlier_phase_of_diplomacy_names_who_played_it_and_is_kept_in_the_address(page, url, folder):
    (folder / "play").mkdir(exist_ok=True)
    shutil.copy(SAVED_GAMES / "format_1/play/diplomacy.json", folder / "play" / "old.json")
    page.goto(f"{url}#/play?game=old")
    expect(page.locator(".standings .AUSTRIA .note")).to_have_text("dumbbot")
    page.keyboard.press("[")
    for tab in each_return(page):
        expect(tab.locator(".map-bar h2")).to_have_text("Spring 1901 moves")
        expect(tab.locator(".standings .AUSTRIA .note")).to_have_text("an unrecorded model")


def test_a_model_that_wastes_its_orders_in_diplomacy_is_explained(page, begin):
    with MockApi(chat("I resign.")) as server:
        begin("Diplomacy", **as_france(AUSTRIA=f"server:{server.url} m"))
        page.get_by_role("button", name="Submit orders").click()
        expect(page.locator(".faults")).to_contain_text(re.compile("m as Austria, Spring 1901 moves: .* 3 missing"))


def test_a_game_that_cannot_be_opened_says_why_and_blocks_no_export(page, begin, url, folder):
    good, changed = (begin("SimpleSokoban", "Up", opens=False) for _ in range(2))
    file = folder / "play" / f"{changed}.json"
    file.write_text(file.read_text().replace('"seed": 7', '"seed": 8'))
    page.goto(f"{url}#/play?game={changed}")
    expect(page.get_by_role("alert")).to_contain_text("cannot be replayed")
    page.goto(f"{url}#/play")
    for name in (changed, good):
        page.get_by_label(f"Choose {name}").check()
    page.get_by_role("button", name="Export as SFT data").click()
    expect(page.get_by_role("dialog")).to_contain_text("1 turn of 1 game")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text(f"{changed}: This game cannot be replayed")


def test_enter_in_a_field_sends_no_turn(page, begin, folder):
    begin("DiplomacyPress", **as_france())
    page.get_by_text("Private notes").click()
    page.get_by_label("Goals").press_sequentially("Take Spain\nand Belgium")
    page.get_by_role("button", name="Write a message").click()
    page.get_by_label("Type").press("Enter")
    page.get_by_label("Words").press_sequentially("Peace?\nPlease")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("heading", name="Your orders")).to_be_visible()
    [move] = [move for move in saved(page, folder)["moves"] if move["seat"] == "FRANCE"]
    assert "<goals>Take Spain\nand Belgium</goals>" in move["text"] and "Please" in move["text"]

    begin("Countdown")
    page.get_by_label("Your answer").fill("1 + ")
    page.get_by_label("Write the whole reply").press("Enter")
    page.get_by_label("Your answer").fill("1 + 2")
    page.keyboard.press("Enter")
    expect(page.locator("#turns li")).to_contain_text(["<answer>1 + 2</answer>"])


def test_the_round_of_messages_says_which_powers_do_not_read_them(page, begin):
    with MockApi(chat("<negotiation></negotiation>")) as server:
        begin("DiplomacyPress", **as_france(ITALY=f"server:{server.url} m"))
        bots = "Austria, England, Germany, Russia, and Turkey are played by bots."
        expect(page.get_by_text("Bots do not read messages")).to_contain_text(bots)
        page.get_by_role("button", name="Write a message").click()
        expect(page.locator("option[value=ITALY]")).to_have_text("Italy")
        expect(page.locator("option[value=GERMANY]")).to_have_text("Germany (bot)")


def test_drafts_of_messages_and_orders_last_until_they_are_sent(page, begin):
    begin("DiplomacyPress", **as_france())
    page.get_by_role("button", name="Write a message").click()
    page.get_by_text("Private notes").click()
    chosen = {"To": "GERMANY", "Type": "promise", "Pledge": "avoid BUR"}
    typed = {"Words": HOSTILE.replace("<", "")[:40], "Goals": "Take Spain", "Diary": "Wary", "Analysis": "Think"}
    for label, value in chosen.items():
        page.get_by_label(label).first.select_option(value)
    for label, value in typed.items():
        page.get_by_label(label).fill(value)
    for tab in each_return(page):
        for label, value in (chosen | typed).items():
            expect(tab.get_by_label(label).first).to_have_value(value)
            expect(tab.get_by_label(label).first).to_be_visible()

    page.get_by_role("button", name="Send 1 message").click()
    expect(page.get_by_role("heading", name="Your orders")).to_be_visible()
    expect(page.get_by_label("Analysis")).to_have_value("")
    page.locator("#order-PAR").select_option("A PAR - PIC")
    page.get_by_label("Analysis").fill("North")
    for tab in each_return(page):
        expect(tab.locator("#order-PAR")).to_have_value("A PAR - PIC")
        expect(tab.get_by_label("Analysis")).to_have_value("North")
    page.get_by_role("button", name="Submit orders").click()
    expect(page.get_by_label("The last phase")).to_contain_text("A PAR - PIC")
    page.reload()
    expect(page.get_by_role("button", name="Send nothing")).to_be_visible()


def test_a_typed_answer_and_its_reasoning_last_until_they_are_sent(page, begin):
    begin("SimpleSokoban")
    page.get_by_label("Reasoning").fill("Go round.")
    page.get_by_role("button", name="Type instead").click()
    page.get_by_label("Your answer").fill("Up || Le")
    page.get_by_text("The prompt, as a model gets it").click()
    expect(page).to_have_url(re.compile("open=prompt"))
    for tab in each_return(page):
        expect(tab.get_by_label("Your answer")).to_have_value("Up || Le")
        expect(tab.get_by_label("Reasoning")).to_have_value("Go round.")
        expect(tab.locator("#prompt")).to_be_visible()
    page.get_by_label("Your answer").fill("Up")
    page.keyboard.press("Enter")
    expect(page.locator(".play-reply")).to_have_text("<think>Go round.</think><answer>Up</answer>")
    expect(page.get_by_label("Reasoning")).to_have_value("")


def test_every_number_of_a_large_sudoku_is_entered_by_keyboard(page, begin, folder):
    def played():
        game = saved(page, folder)
        return [action for move in game["moves"] for action in move["actions"]] + game["held"]

    begin("LargeSudoku")
    row, column = divmod(int(page.locator(".selected").get_attribute("id").removeprefix("cell-")), 16)
    page.keyboard.type("17")
    expect(page.get_by_text("The numbers go from 1 to 16, so 17 was not placed.")).to_be_visible()
    for key in [*"10111213141516", "9", "1", "Escape", "1", "Enter", "1", "ArrowRight", "ArrowLeft", "Backspace"]:
        page.keyboard.press(key)
    expect(page.get_by_text("This turn,")).to_contain_text("erase")
    cell = f"{row + 1},{column + 1}"
    assert played() == [*(f"place {number} at {cell}" for number in [*range(10, 17), 9, 1, 1]), f"erase {cell}"]
    page.keyboard.press("ArrowDown")
    page.reload()
    expect(page.locator(".selected")).to_have_id(f"cell-{16 * (row + 1) + column}")


@pytest.mark.parametrize("opener", ["Export", "Keys", "Change"])
def test_keys_do_not_act_behind_a_dialog(page, begin, folder, opener):
    name = begin("SimpleSokoban", "Up")
    page.get_by_role("button", name=opener, exact=True).click()
    expect(page.get_by_role("dialog")).to_be_visible()
    page.evaluate("document.activeElement.blur()")
    for key in ("ArrowLeft", "n", "Escape", "ArrowDown"):
        page.keyboard.press(key)
    expect(page.get_by_text("This turn, 1 of")).to_contain_text("Down")
    assert name in page.url and saved(page, folder)["held"] == ["Down"]


def test_escape_closes_a_dialog_over_the_map(page, begin):
    begin("Diplomacy", **as_france())
    page.get_by_role("button", name="Keys").click()
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_a_double_click_acts_once(page, begin, folder):
    begin("SimpleSokoban")
    page.get_by_role("button", name="Up").dblclick()
    page.get_by_role("button", name="Down").click()
    expect(page.locator(".play-reply")).to_contain_text("<answer>Up || Down</answer>")

    games = set(folder.glob("play/*.json"))
    page.get_by_role("button", name="Next task").dblclick()
    expect(page.locator(".game header")).to_contain_text("seed 8")
    begin("Diplomacy", **as_france())
    assert len(set(folder.glob("play/*.json")) - games) == 2
    click_on_map(page, "PAR", clicks=2)
    click_on_map(page, "BUR")
    expect(page.locator("#order-PAR")).to_have_value("A PAR - BUR")


@pytest.mark.parametrize("width", [1360, 390])
def test_the_board_is_not_squeezed(page, begin, width):
    page.set_viewport_size({"width": width, "height": 900})
    begin("LargeSudoku")
    board, card = (page.locator(part).first.bounding_box() for part in (".play-table .board", ".play-table .card"))
    assert board["x"] + board["width"] / 2 == pytest.approx(card["x"] + card["width"] / 2, abs=1)
    assert board["width"] > 0.8 * card["width"]
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_on_a_narrow_page_the_orders_follow_the_map(page, begin):
    page.set_viewport_size({"width": 390, "height": 900})
    begin("Diplomacy", **as_france())
    tops = [page.locator(part).bounding_box()["y"] for part in ("svg.map", "#submit", ".seats")]
    assert tops == sorted(tops) and page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_form_and_the_ticks_are_kept_in_the_address(page, begin, set_up):
    name = begin("SimpleSokoban", "Up", opens=False)
    set_up("SimpleSokoban")
    page.get_by_label("DiplomacyPress").check()
    page.get_by_text("Choose one by one").click()
    chosen = {"#seat": "ITALY", "#opponents": "bot:random", "#seat-TURKEY": "server", "#player": "bot:dumbbot"}
    typed = {"#years": "3", "#seed": "99", "#address": "http://localhost:1/v1", "#model": "a model"}
    for selector, value in chosen.items():
        page.locator(selector).select_option(value)
    for selector, value in typed.items():
        page.locator(selector).fill(value)
    page.get_by_label(f"Choose {name}").check()
    chosen["#seat-RUSSIA"] = chosen.pop("#opponents")
    for tab in each_return(page):
        expect(tab.get_by_label("DiplomacyPress")).to_be_checked()
        expect(tab.get_by_label(f"Choose {name}")).to_be_checked()
        expect(tab.get_by_role("button", name="Export as SFT data")).to_be_enabled()
        for selector, value in (chosen | typed).items():
            expect(tab.locator(selector)).to_have_value(value)
            expect(tab.locator(selector)).to_be_visible()


def test_a_bookmark_of_what_is_gone_says_so(page, url):
    page.goto(f"{url}#/play?run=deleted&player=checkpoint:deleted/best")
    expect(page.get_by_role("alert")).to_contain_text("not here: the settings of deleted; deleted/best.")
    page.goto(f"{url}#/play?game=deleted")
    expect(page.get_by_role("alert")).to_contain_text("There is no saved game deleted.")
    page.get_by_role("link", name="All games").click()
    expect(page.get_by_role("button", name="Start")).to_be_enabled()


def test_a_checkpoint_that_never_played_the_game_is_pointed_out(page, serving, tmp_path):
    train(tmp_path, "lake")
    with serving(tmp_path) as url:
        page.goto(f"{url}#/play?tag=TicTacToeDuel")
        page.locator("#opponents").select_option("checkpoint:lake/global_step_2")
        expect(page.get_by_role("alert")).to_contain_text("was not trained on TicTacToeDuel")
        expect(page.get_by_role("alert")).to_contain_text("choose lake under Settings")


def test_back_skips_a_game_that_was_discarded(page, set_up):
    set_up("SimpleSokoban", seed=40)
    start(page)
    page.keyboard.press("n")
    expect(page.locator(".game header")).to_contain_text("seed 41")
    page.go_back()
    expect(page.get_by_label("Seed")).to_have_value("40")


def scrolled(page, top):
    page.wait_for_function(f"() => scrollY === {top}")


def test_a_move_leaves_the_page_and_its_boxes_scrolled_as_they_were(page, begin):
    page.set_viewport_size({"width": 700, "height": 500})
    begin("SimpleSudoku", "erase 1,1")
    page.get_by_text("The prompt, as a model gets it").click()
    page.locator(".prompt, #prompt").evaluate("(box) => { box.scrollTop = 120; scrollTo(0, 300) }")
    page.keyboard.press("5")
    expect(page.get_by_text("This turn,")).to_be_visible()
    assert page.locator(".prompt, #prompt").evaluate("(box) => [box.scrollTop, scrollY]") == [120, 300]


def test_a_game_opens_at_its_top_and_each_page_comes_back_scrolled_as_it_was(page, begin, url, folder):
    page.set_viewport_size({"width": 700, "height": 500})
    file = folder / "play" / f"{begin('SimpleSudoku', 'erase 1,1', opens=False)}.json"
    for number in range(60):
        shutil.copy(file, file.with_stem(f"copy-{number}"))
    page.goto(f"{url}#/play")
    page.get_by_role("button", name="Show more").click()
    game = page.locator("a.open").nth(55)
    game.scroll_into_view_if_needed()
    top = page.evaluate("scrollY")
    game.click()
    expect(page.locator(".game")).to_be_visible()
    scrolled(page, 0)
    page.evaluate("scrollTo(0, 250)")
    page.reload()
    expect(page.locator(".game")).to_be_visible()
    scrolled(page, 250)
    page.go_back()
    expect(game).to_be_in_viewport()
    scrolled(page, top)
    page.reload()
    expect(game).to_be_in_viewport()
    scrolled(page, top)
