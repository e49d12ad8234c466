"""Every filter of episodes, and every link that sets one, against the episodes that are stored. In Chromium."""

import shutil

import pytest
from playwright.sync_api import expect

from tests.support import read_lines
from tests.web.looking import address_of, listed, plotted, point_on, settle
from tests.web.stored import add_step, append_metrics, rewrite_episodes

pytestmark = pytest.mark.large
EVALUATION = "eval/mixed.jsonl"


@pytest.fixture(scope="module")
def folder(stored_runs, tmp_path_factory):
    """Two short steps do not give every kind of episode by chance, so some are changed into the rare kinds."""
    folder = shutil.copytree(stored_runs, tmp_path_factory.mktemp("filters") / "runs")

    def rare_kinds(line, episode):
        episode["outcome"] = {1: "overflow", 2: "error", 3: "success", 4: "failure"}.get(line, episode["outcome"])
        episode["turns"][-1]["finish_reason"] = "length" if line % 5 == 0 else "stop"
        episode["score"] = 0.25 if episode["group"] == 3 else line
        episode["tag"] = "FromACurriculum" if episode["group"] == 2 else episode["tag"]

    def a_draw(line, episode):
        if episode["game"] == 1:
            episode |= {"outcome": "failure", "metrics": {"success": 0.0, "win": 0.0, "draw": 1.0, "loss": 0.0}}

    rewrite_episodes(folder / "mixed/episodes/train_step_2.jsonl", rare_kinds)
    rewrite_episodes(folder / "duel/episodes/val_step_2.jsonl", a_draw)
    return folder


def stored(folder, run, mode):
    """From the newest step back, each with its `place` and the `scores` of its group."""
    files = {int(file.stem.rpartition("_")[2]): file for file in (folder / run).glob(f"episodes/{mode}_step_*.jsonl")}
    episodes = []
    for step, file in sorted((files or {0: folder / run}).items(), reverse=True):
        scored = [e for e in read_lines(file) if is_learner(e) and e["outcome"] not in ("error", "unscored")]
        for line, episode in enumerate(read_lines(file)):
            scores = [round(e["score"], 6) for e in scored if e["group"] == episode["group"]]
            episodes.append(episode | {"place": (step, line), "scores": scores})
    return episodes


def is_learner(episode):
    return episode.get("player", "learner") == "learner"


def is_draw(episode):
    return episode["outcome"] == "failure" and episode["metrics"].get("draw") == 1


def has_outcome(name):
    return lambda episode: episode["outcome"] == name and not is_draw(episode)


OPTIONS = {
    "Outcome": {
        name.replace("_", " "): has_outcome(name)
        for name in ("success", "failure", "max_turn", "overflow", "unscored", "error")
    }
    | {"draw": is_draw},
    "Rollout filter": {"Trained on": lambda e: e["kept"] is True, "Left out": lambda e: e["kept"] is False},
    "Problem": {
        "A cut-off reply": lambda e: any(turn["finish_reason"] == "length" for turn in e["turns"]),
        "In a flat group": lambda e: len(e["scores"]) > 1 and len(set(e["scores"])) == 1,
    },
    "Player": {"The trained one": is_learner, "Its opponents": lambda e: not is_learner(e), "All": lambda e: True},
}


def test_every_option_of_every_filter_gives_the_episodes_that_it_names(page, visit, folder):
    met = set()
    for run, mode in [("mixed", "train"), ("agent", "train"), ("duel", "val"), (EVALUATION, "val")]:
        episodes = stored(folder, run, mode)
        visit("episodes", run=run, mode=mode)
        assert listed(page) == [e["place"] for e in episodes if is_learner(e)]
        offered = page.get_by_label("Tag").locator("option").all_inner_texts()[1:]
        assert set(offered) >= {e["tag"] for e in episodes}
        for name, rules in (OPTIONS | {"Tag": {tag: lambda e, tag=tag: e["tag"] == tag for tag in offered}}).items():
            field = page.get_by_role("combobox", name=name)
            for label in reversed(field.locator("option").all_inner_texts()):  # so that it ends with no filter
                field.select_option(label=label)
                among = episodes if name == "Player" else filter(is_learner, episodes)
                expected = [e["place"] for e in among if label == "Any" or rules[label](e)]
                assert listed(page) == expected, (run, name, label)
                met |= {(name, label)} if expected else set()
    assert met >= {(name, label) for name, rules in OPTIONS.items() for label in rules}


def test_typed_filters_and_the_choice_of_training_or_validation(page, visit, folder):
    episodes = stored(folder, "mixed", "train")
    lowest = min(e["reward"] for e in episodes)
    typed = {
        ("Step", "1"): lambda e: e["place"][0] == 1,
        ("Reward from", "-0.05"): lambda e: e["reward"] >= -0.05,
        ("Reward to", f"{lowest + 0.01:.2f}"): lambda e: e["reward"] <= lowest + 0.01,
        ("Text contains", ">uP<"): lambda e: any(">Up<" in turn["reply"] for turn in e["turns"]),
    }
    visit("episodes", run="mixed")
    for (name, text), rule in typed.items():
        page.get_by_label(name, exact=True).fill(text)
        expected = [e["place"] for e in episodes if rule(e)]
        assert 0 < len(expected) < len(episodes) and listed(page) == expected
        page.get_by_label(name, exact=True).fill("")
    page.get_by_label("Rollout filter").select_option(label="Left out")  # which validation does not have
    page.get_by_role("combobox", name="From").select_option(label="Validation")
    assert listed(page) == [e["place"] for e in stored(folder, "mixed", "val")]


def test_a_filter_that_only_the_address_sets_is_in_sight_and_stays(page, visit, folder):
    first = stored(folder, "mixed", "val")[-1]
    visit("episodes", run="mixed", mode="val", seed=first["seed"], from_step=1, tag="Unheard")
    assert listed(page) == []
    expect(page.get_by_label("Tag")).to_have_value("Unheard")
    page.get_by_label("Tag").select_option("")
    assert listed(page) == [(1, 7), (0, 7)]
    expect(page.get_by_label("Up to step")).to_have_value("1")


def test_each_health_check_links_to_its_episodes(page, visit, folder):
    run = shutil.copytree(folder / "mixed", folder / "ailing")
    trouble = {"train/errors": 1, "train/FrozenLake/truncated": 0.25, "rollout/logprob_gap_mean": 0.02}
    add_step(run, 3, **trouble, **{"collapse/warning": 1, "collapse/warning/crash": 1})
    add_step(run, 4)
    episodes = stored(folder, "ailing", "train")
    checks = {
        "Errors": ("1 episode", has_outcome("error")),
        "Cut-off replies": ("25%", OPTIONS["Problem"]["A cut-off reply"]),
        "Flat groups": ("%", OPTIONS["Problem"]["In a flat group"]),
        "Drift": ("0.02 a token", lambda e: e["place"][0] == 3),
        "Collapse": ("1 warning", lambda e: e["place"][0] <= 3),
    }
    visit("curves", run="ailing")
    expect(page.locator(".check h3")).to_have_text(list(checks))
    assert page.locator(".health").bounding_box()["y"] < page.locator(".charts").bounding_box()["y"]
    for name, (figure, rule) in checks.items():
        tile = page.get_by_role("region", name=name)
        expect(tile.locator(".figure")).to_contain_text(figure)
        tile.get_by_role("link").click()
        expected = [e["place"] for e in episodes if rule(e)]
        assert expected and listed(page) == expected
        page.go_back()


def test_a_click_a_tap_or_a_key_on_an_overlay_opens_that_runs_episodes(browser, page, url, visit, folder):
    for name, entropy in (("mixed", 9.0), ("faster", 3.0)):
        add_step(shutil.copytree(folder / name, folder / f"{name}-on"), 5, **{"actor/entropy": entropy})
    runs = ["mixed-on", "faster-on"]

    def opened(page):
        expect(page.locator("h1")).to_have_text("Episodes")
        assert {step for step, _ in listed(page)} == {5}
        return address_of(page)[1]["run"]

    visit("curves", run=runs)
    entropy = page.locator("figure", has_text="Entropy")
    for run in runs:
        page.mouse.move(*(point := point_on(entropy, run, 5)))
        expect(page.locator(".tip:visible .chosen .name")).to_have_text(run)
        page.mouse.click(*point)
        assert opened(page) == run
        page.go_back()
    page.mouse.move(0, 0)
    plotted(entropy)
    for key in ("End", "ArrowDown", "Enter"):
        entropy.locator(".plot").press(key)
    assert opened(page) == "faster-on"

    with browser.new_context(has_touch=True, is_mobile=True, viewport={"width": 390, "height": 800}) as phone:
        touched = phone.new_page()
        touched.goto(f"{url}#/curves?run=mixed-on&run=faster-on")
        touched.touchscreen.tap(*point_on(touched.locator("figure", has_text="Entropy"), "faster-on", 5))
        assert opened(touched) == "faster-on"


def test_a_click_on_a_step_that_was_not_saved_offers_the_nearest(page, visit, folder):
    append_metrics(shutil.copytree(folder / "mixed", folder / "sparse"), {"step": 7, "train/FrozenLake/success": 1})
    visit("curves", run="sparse")
    page.mouse.click(*point_on(page.locator("figure", has_text="Training success, FrozenLake"), "sparse", 7))
    expect(page.locator(".empty h2")).to_have_text("No episodes of step 7 are saved")
    page.get_by_role("link", name="Open step 2").click()
    settle(page)
    episodes = stored(folder, "sparse", "train")
    assert listed(page) == [e["place"] for e in episodes if (e["place"][0], e["tag"]) == (2, "FrozenLake")]


def test_the_search_for_metrics_says_how_many_match_and_can_show_them_all(page, visit, folder):
    names = sorted({name for line in read_lines(folder / "mixed/metrics.jsonl") for name in line if "train/" in name})
    visit("curves", run="mixed")
    page.get_by_label("Any metric").fill("train/")
    expect(page.get_by_text(f"24 of {len(names)} matching metrics")).to_be_visible()
    for shown in range(24, len(names), 24):
        expect(page.locator(".charts figure")).to_have_count(shown)
        page.get_by_role("button", name="Show").click()
    expect(page.locator(".charts figure")).to_have_count(len(names))
    expect(page.get_by_role("button", name="Show")).to_be_hidden()


def test_a_metric_that_never_changes_is_drawn_although_smoothing_rounds_it(page, visit, folder):
    append_metrics(
        shutil.copytree(folder / "mixed", folder / "level"), *({"step": n, "steady": 3.3} for n in range(3, 30))
    )
    visit("curves", run="level", metric="steady", smoothing=0.2)
    assert plotted(page.locator(".charts figure")) == {"level": list(range(3, 30))}
    low, high = page.locator(".charts .plot").evaluate("({ uplot }) => [uplot.scales.y.min, uplot.scales.y.max]")
    assert low < 3.2 and high > 3.4


@pytest.mark.parametrize(("name", "run"), [("curves", "mixed"), ("league", "duel")])
def test_no_label_lies_over_a_chart(page, visit, name, run):
    visit(name, run=run)
    label = page.get_by_text("random policy" if name == "curves" else "bot:random").first
    figure = label.locator("xpath=ancestor::figure")
    plotted(figure)
    box = label.bounding_box()
    assert box["y"] + box["height"] <= figure.locator(".plot").bounding_box()["y"]
