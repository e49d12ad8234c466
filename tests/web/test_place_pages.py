"""The viewer keeps the reader's place: through Back, a reload and a bookmark, and while a run grows. In Chromium."""

import json
import os
import shutil

import pytest
from playwright.sync_api import expect

from tests.support import read_lines
from tests.web.looking import address_of, listed, plotted, point_on, settle
from tests.web.stored import add_step, append_metrics

pytestmark = pytest.mark.large
EVALUATION = "eval/mixed.jsonl"


@pytest.fixture(scope="module")
def folder(stored_runs, tmp_path_factory):
    folder = shutil.copytree(stored_runs, tmp_path_factory.mktemp("places") / "runs")
    long = shutil.copytree(folder / "mixed", folder / "long")
    for step in range(3, 12):
        add_step(long, step)
    for file in folder.glob("*/metrics.jsonl"):  # or a run might go from running to stopped while a test looks
        os.utime(file, (1e9, 1e9))
    return folder


@pytest.fixture
def live(folder):
    """A run that a test may add steps to."""
    yield (run := shutil.copytree(folder / "long", folder / "live"))
    shutil.rmtree(run, ignore_errors=True)


VIEW = """() => ({
    text: document.querySelector("main").innerText.replace(/[\\d.,]+ \\w+ ago/g, ""),
    fields: [...document.querySelectorAll("main :is(input, select)")].map((each) => [each.value, each.checked]),
    marked: [...document.querySelectorAll("main :is([aria-pressed=true], [aria-current])")].map((e) => e.innerText),
})"""
PLACE = """() => [document.documentElement, ...document.querySelectorAll("main *")]
    .map((each) => [Math.round(each.scrollLeft), Math.round(each.scrollTop), each.open === true])
    .filter((state) => state.some(Boolean))"""


def comes_back(page, script, expected):
    """Wait until `script` gives what it gave before. Parts of a page may load after the rest."""
    settle(page)
    try:
        page.wait_for_function(f"(text) => JSON.stringify(({script})()) === text", arg=as_json(expected))
    finally:
        assert page.evaluate(script) == expected


def as_json(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def on_runs(page):
    page.get_by_label("Tick mixed", exact=True).check()
    page.get_by_label(f"Tick {EVALUATION}").check()
    page.get_by_label("Filter by name").fill("e")
    expect(page.get_by_role("link", name="long")).to_be_hidden()


def on_curves(page):
    page.get_by_label("Smoothing").fill("0.2")
    page.get_by_label("Filter keys").fill("actor")
    page.get_by_label("Any metric").fill("train/")
    page.get_by_role("button", name="Show").click()
    expect(page.locator(".charts figure").nth(24)).to_be_attached()
    page.locator(".settings .flush").evaluate("table => table.scrollTo(0, 200)")


def on_episodes(page):
    page.get_by_label("Text contains").fill("answer")
    page.get_by_label("Tag").select_option("FrozenLake")
    settle(page)
    page.get_by_role("button", name="Show more").click()


def on_episode(page):
    page.get_by_role("button", name="Log-prob").click()
    page.locator(".turn").nth(1).click()


def on_compare(page):
    page.get_by_label("Tasks to show").select_option("better")
    page.locator(".tasks a.open").last.click()
    expect(page.locator(".column")).to_have_count(2)
    page.wait_for_load_state("networkidle")


PAGES = {
    "runs": ("", {}, on_runs),
    "a run": ("curves", {"run": "long"}, on_curves),
    "an overlay": ("curves", {"run": ["mixed", "faster"]}, lambda page: page.get_by_label("Smoothing").fill("0.5")),
    "an evaluation": ("evaluation", {"run": EVALUATION}, None),
    "episodes": ("episodes", {"run": "long"}, on_episodes),
    "a group": ("group", {"run": "mixed", "mode": "train", "step": 1, "group": 0}, None),
    "an episode": ("episode", {"run": "mixed", "mode": "val", "step": 0, "line": 0}, on_episode),
    "an agent's calls": ("episode", {"run": "agent", "mode": "train", "step": 1, "line": 1, "turn": 3}, None),
    "a task": ("task", {"run": "agent", "tag": "Task", "seed": 5}, None),
    "a comparison": ("compare", {"first": "mixed"}, on_compare),
    "the league": ("league", {}, None),
}


@pytest.mark.parametrize(("name", "params", "change_the_view"), PAGES.values(), ids=PAGES)
def test_every_page_survives_back_a_reload_and_a_bookmark(browser, page, url, visit, name, params, change_the_view):
    size = {"width": 1000, "height": 300}
    page.set_viewport_size(size)
    visit(name, **params)
    settle(page)
    if change_the_view:
        change_the_view(page)
        settle(page)
    page.evaluate("scrollTo(0, 0.6 * (document.documentElement.scrollHeight - innerHeight))")
    page.evaluate("new Promise(requestAnimationFrame).then(() => new Promise(requestAnimationFrame))")
    address, view, place = page.url, page.evaluate(VIEW), page.evaluate(PLACE)
    assert place[0][1] > 0

    page.get_by_role("navigation", name="Sections").get_by_role("link", name="Runs" if name else "League").click()
    expect(page.locator("h1")).to_have_text("Runs" if name else "League")
    for come_back in (page.go_back, page.reload):
        come_back()
        comes_back(page, PLACE, place)
        comes_back(page, VIEW, view)
    with browser.new_context(viewport=size) as elsewhere:  # which shares no storage with the first
        bookmarked = elsewhere.new_page()
        bookmarked.goto(f"{url}#{address.partition('#')[2]}")
        settle(bookmarked)
        bookmarked.evaluate("(top) => scrollTo(0, top)", place[0][1])  # columns are laid out once they are in view
        comes_back(bookmarked, VIEW, view)


def test_back_returns_to_the_row_that_was_opened_though_the_run_has_grown(page, visit, live):
    visit("episodes", run="live")
    rows = listed(page)
    row = page.locator("tbody tr").nth(120)
    row.scroll_into_view_if_needed()
    top = row.bounding_box()["y"]
    row.locator(".preview").click()
    expect(page.locator(".board")).to_be_visible()
    add_step(live, 12)
    page.go_back()
    expect(row.locator("a.open")).to_be_focused()
    assert (row.bounding_box()["y"], listed(page)) == (top, rows)
    page.keyboard.press("j")
    expect(page.locator("a.open").nth(121)).to_be_focused()


def test_back_undoes_the_choice_of_a_filter(page, visit):
    visit("episodes", run="mixed")
    everything = listed(page)
    page.get_by_label("Tag").select_option("FrozenLake")
    assert len(listed(page)) < len(everything)
    page.go_back()
    expect(page.get_by_label("Tag")).to_have_value("")
    assert listed(page) == everything


def test_a_search_that_answers_late_leaves_what_is_being_typed(page, visit):
    visit("episodes", run="long")
    settle(page)
    held = []
    page.route("**/api/episodes?*", lambda route: held.append(route))
    with page.expect_request("**/api/episodes?*"):
        page.get_by_label("Step", exact=True).fill("4")
        page.get_by_label("Text contains").click()
    page.keyboard.type("<ans")
    page.unroute_all()  # which lets the requests that were held go on
    expect(page.locator("tbody tr")).to_have_count(16)
    page.keyboard.type("wer>")
    expect(page.get_by_label("Text contains")).to_have_value("<answer>")
    assert listed(page) == [(4, line) for line in range(16)]


def test_an_open_prompt_and_the_focus_stay_from_turn_to_turn(page, visit, folder):
    line, episode = next(
        each
        for each in enumerate(read_lines(folder / "mixed/episodes/val_step_0.jsonl"))
        if len(each[1]["turns"]) == 3 and len({turn["observation"] for turn in each[1]["turns"]}) > 1
    )
    visit("episode", run="mixed", mode="val", step=0, line=line)
    page.get_by_text("The observation, as text").click()
    page.get_by_text("The whole prompt").click()
    shown = page.locator("details[open] .observation")
    for turn in episode["turns"]:
        expect(shown).to_contain_text([turn["observation"]] * 2)
        expect(page.get_by_text("The whole prompt")).to_be_focused()
        page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowLeft")  # back from the end, which has no prompt
    page.reload()
    expect(shown).to_contain_text([episode["turns"][-1]["observation"]] * 2)


def test_a_run_grows_while_the_reader_hovers_types_and_scrolls(page, visit, live):
    page.set_viewport_size({"width": 1360, "height": 500})
    visit("curves", run="live", metric="actor/")
    search, entropy = page.get_by_label("Any metric"), page.locator("figure", has_text="Entropy")
    search.press("End")
    page.mouse.move(*point_on(entropy, "live", 11))
    expect(page.locator(".tip:visible")).to_contain_text("Step 11")
    page.evaluate("scrollBy(0, 20)")
    top = entropy.bounding_box()["y"]
    add_step(live, 12, **{"actor/entropy": 0.125, "train/errors": 3})
    expect(entropy.locator(".latest")).to_have_text("0.125")
    expect(page.locator(".tip:visible")).to_contain_text("Step 12live0.125")  # which is now under the pointer
    assert entropy.bounding_box()["y"] == pytest.approx(top, abs=1)
    page.keyboard.type("ent")
    expect(search).to_have_value("actor/ent")
    expect(page.locator(".charts figure")).to_have_count(1)

    page.mouse.move(0, 0)
    for key in ("Home", "ArrowRight"):
        entropy.locator(".plot").press(key)
    page.get_by_text("An episode that ends in an error").evaluate("text => getSelection().selectAllChildren(text)")
    add_step(live, 13, **{"actor/entropy": 0.25})
    expect(entropy.locator(".latest")).to_have_text("0.25")
    assert page.evaluate("String(getSelection())").strip() == "An episode that ends in an error counts as a loss."
    page.keyboard.press("ArrowRight")
    expect(page.locator(".tip:visible")).to_contain_text("Step 3")


def test_a_warning_that_appears_above_the_charts_moves_none_from_under_the_pointer(page, visit, live):
    visit("curves", run=["live", "duel"])
    first = page.locator(".charts figure").first
    page.mouse.move(*point_on(first, "live", 5))
    top, before = first.bounding_box()["y"], page.locator(".charts").evaluate("charts => [scrollY, charts.offsetTop]")
    add_step(live, 12, **{"train/errors": 3})
    with (live / "metrics.jsonl").open("a") as file:
        file.write("garbage\n")
    expect(page.locator(".notice.bad:visible")).to_contain_text("live: metrics.jsonl is damaged")
    assert before[0] == 0 and page.locator(".charts").evaluate("charts => charts.offsetTop") > before[1]
    assert first.bounding_box()["y"] == pytest.approx(top, abs=1)
    page.get_by_role("link", name="Errors: 3 episodes").click()
    settle(page)
    assert address_of(page) == ("episodes", {"run": "live", "mode": "train", "outcome": "error"})


def test_the_list_of_runs_grows_and_keeps_its_focus_and_ticks(page, visit, live):
    visit("")
    page.get_by_label("Tick live").check()
    page.get_by_role("link", name="Overlay 1 run").focus()
    row = page.locator("tr", has_text="live").element_handle()
    add_step(live, 12)
    page.wait_for_function("(row) => row.isConnected && row.innerText.includes('12 / 2')", arg=row)
    expect(page.get_by_label("Tick live")).to_be_checked()
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("live")


def test_a_list_of_episodes_offers_newer_steps_and_moves_nothing(page, visit, live):
    visit("episodes", run="live", tag="FrozenLake")
    rows = listed(page)
    (link := page.locator("a.open").nth(60)).focus()
    top = link.bounding_box()["y"]
    add_step(live, 12)
    expect(newer := page.get_by_role("button", name="Show 1 newer step")).to_be_attached()
    expect(link).to_be_focused()
    assert (link.bounding_box()["y"], listed(page)) == (top, rows)
    newer.click()
    assert listed(page) == [(12, line) for step, line in rows if step == 11] + rows


def test_a_task_and_a_league_grow_under_the_pointer(page, visit, live, folder):
    first = read_lines(live / "episodes/val_step_0.jsonl")[0]
    visit("task", run="live", tag=first["tag"], seed=first["seed"])
    page.mouse.move(*point_on(page.locator("figure"), "reward", 11))
    (link := page.locator(".column a").first).focus()
    add_step(live, 12)
    expect(page.locator(".tip:visible")).to_contain_text("Step 12")
    expect(link).to_be_focused()

    duel = shutil.copytree(folder / "duel", live / "duel")
    visit("league", run="live/duel")
    elo = page.locator("figure", has_text="Elo")
    page.mouse.move(*point_on(elo, "learner", 2))
    elo.locator(".plot").focus()
    append_metrics(duel, {"step": 3, "league/elo": 1234})
    registry = duel / "league/registry.json"
    registry.write_text(json.dumps(json.loads(registry.read_text()) | {"step": 3}))
    expect(page.get_by_role("heading", name="after step 3")).to_be_visible()
    expect(elo.locator(".plot")).to_be_focused()
    assert plotted(elo)["learner"][-1] == 3


def test_a_task_opens_before_all_of_its_validations_have_been_read(page, visit, folder):
    first = read_lines(folder / "long/episodes/val_step_0.jsonl")[0]
    page.route("**/api/episodes?*from_step=*", lambda route: None)  # holds the search of the whole run
    visit("task", run="long", tag=first["tag"], seed=first["seed"])
    expect(page.locator(".column header b")).to_have_text([f"Step {step}" for step in (0, 2, 4, 7, 9, 11)])
    expect(page.get_by_text("Reading the validations")).to_be_visible()
    page.unroute_all()
    expect(page.get_by_text("12 validations")).to_be_visible()
    assert plotted(page.locator("figure")) == {"reward": list(range(12))}


def test_keys_do_not_reach_the_page_behind_a_dialog(page, visit):
    visit("episode", run="mixed", mode="val", step=0, line=0)
    settle(page)
    for key in ("?", "End", "Escape"):
        page.keyboard.press(key)
    expect(page.locator(".story h2")).to_contain_text("Turn 1")
    page.keyboard.press("End")
    expect(page.locator(".story h2")).to_have_text("The end")


GONE = {"run": "gone", "mode": "val", "step": 0, "line": 0, "group": 0, "tag": "FrozenLake", "seed": 1, "first": "gone"}


def test_a_bookmark_of_a_run_that_is_gone_says_so_on_every_page(page, visit):
    for name in ("curves", "evaluation", "episodes", "group", "episode", "task", "compare", "league"):
        visit(name, **GONE)
        expect(page.locator(".empty")).to_contain_text("There is no run named 'gone' in this folder")
    visit("curves", run=["mixed", "gone"])
    expect(page.locator(".notice.bad:visible")).to_contain_text("There is no run named 'gone'")
    assert plotted(page.locator("figure", has_text="Entropy")).keys() == {"mixed"}
    visit("", tick=["mixed", "gone"])
    expect(page.locator(".notice:visible")).to_contain_text("no longer in this folder: gone.")
    visit("league", run="mixed")
    expect(page.locator(".empty")).to_contain_text("mixed has no league")
    visit("league", run=EVALUATION)
    expect(page.locator(".empty")).to_contain_text("is an evaluation")
    visit("nowhere")
    expect(page.locator(".empty")).to_contain_text("no page named 'nowhere'")


def test_a_page_that_chooses_the_run_names_it_in_the_address_and_notices_its_loss(page, visit, live):
    add_step(live, 12)
    visit("episodes")
    settle(page)
    assert address_of(page) == ("episodes", {"run": "live", "mode": "train"})
    shutil.rmtree(live)
    expect(page.get_by_role("alert")).to_contain_text("There is no run named 'live'")


def test_damaged_and_half_written_data_is_explained_wherever_it_would_be_missed(page, visit, live, folder):
    with (live / "metrics.jsonl").open("a") as file:
        file.write('garbage\n{"step": 12, "actor/ent')
    os.utime(live / "metrics.jsonl", (1e9, 1e9))
    last = read_lines(episodes := live / "episodes/val_step_11.jsonl")[-1]
    for file in (episodes, live / "episodes/train_step_11.jsonl"):
        file.write_bytes(file.read_bytes()[:-200])
    games = shutil.copytree(folder / "press", live / "press") / "games/val_step_0.jsonl"
    games.write_bytes(games.read_bytes()[:500])
    cut = "half-written: line 8 of episodes/val_step_11.jsonl"
    explained = [
        ("curves", {}, ["last line of metrics.jsonl is half-written", "leave out 1 of its lines"]),
        ("episodes", {"mode": "val", "outcome": "overflow"}, [cut]),
        ("task", {"tag": last["tag"], "seed": last["seed"]}, [cut]),
        ("group", {"mode": "train", "step": 11, "group": 3}, ["may lack 1 episode"]),
        ("compare", {"first": "live"}, ["1 of the episodes cannot be read"]),
        ("episode", {"run": "live/press", "mode": "val", "step": 0, "line": 0}, ["games/val_step_0.jsonl is damaged"]),
    ]
    for name, params, sentences in explained:
        visit(name, **{"run": "live"} | params)
        expect(page.locator(".notice:visible")).to_contain_text(sentences)


def test_no_page_is_wider_than_a_phone(page, visit):
    page.set_viewport_size({"width": 375, "height": 700})
    for name, params, _ in PAGES.values():
        visit(name, **params)
        settle(page)
        assert page.locator("html, #top").evaluate_all("all => all.map((each) => each.scrollWidth)") == [375, 375], name


def test_the_replays_layout_does_not_reach_the_board_in_play(page, url, visit):
    address, _, token = url.partition("?token=")
    setup = {"tag": "SimpleSokoban", "seed": 7}
    game = page.request.post(f"{address}api/play/games?token={token}", data=setup).json()
    visit("play", game=game["id"])
    columns = page.locator(".board").evaluate("board => getComputedStyle(board.parentElement).gridTemplateColumns")
    assert len(columns.split()) == 1
