"""Evaluations beside runs, their report, and two checkpoints side by side. In Chromium."""

import json
import shutil

import pytest
from playwright.sync_api import expect

from ragen import compare_evaluations
from ragen.web.report import write_report
from tests.manual.commands import ragen
from tests.support import read_lines
from tests.web.looking import listed, settle
from tests.web.stored import rewrite_episodes

pytestmark = pytest.mark.large
FIRST, SECOND = "eval/mixed.jsonl", "eval/faster.jsonl"


@pytest.fixture(scope="module")
def folder(stored_runs, tmp_path_factory):
    """Untrained models seldom differ in reward alone, so the second is paid more on every other task."""
    folder = shutil.copytree(stored_runs, tmp_path_factory.mktemp("evaluations") / "runs")
    rewrite_episodes(folder / SECOND, lambda line, e: e.update(reward=e["reward"] + e["group"] % 2))
    return folder


def shown_success(folder):
    """The first evaluation's on FrozenLake, to three digits."""
    metrics = json.loads((folder / "eval/mixed.metrics.json").read_text())
    return f"{metrics['val-env/FrozenLake/success']:.3g}"


def means_by_task(file, value):
    tries = {}
    for episode in read_lines(file):
        tries.setdefault(f"{episode['tag']} {episode['seed']}", []).append(value(episode))
    return {task: round(sum(values) / len(values), 6) for task, values in tries.items()}


def test_an_evaluation_is_listed_beside_the_runs_with_its_scores_and_episodes(page, visit, folder):
    success = shown_success(folder)
    visit("")
    expect(page.locator("#evaluations a.open")).to_have_text([SECOND, FIRST])
    expect(page.locator("#evaluations tr", has_text=FIRST)).to_contain_text(f"{success} FrozenLake")
    page.get_by_role("link", name=FIRST).click()
    expect(page.locator(".check .figure")).to_have_text(["None found", "None found"])
    expect(page.locator(".scores tr", has_text="FrozenLake").locator("td")).to_contain_text(["8", success])
    page.get_by_role("link", name="FrozenLake").click()
    episodes = read_lines(folder / FIRST)
    lines = [line for line, episode in enumerate(episodes) if episode["tag"] == "FrozenLake"]
    assert listed(page) == [(0, line) for line in lines]
    page.locator("a.open").first.click()
    expect(page.locator(".action")).to_have_text(episodes[lines[0]]["turns"][0]["actions"])
    expect(page.locator(".board.lake")).to_be_visible()
    page.get_by_text("The whole prompt").click()
    expect(page.locator(".story .observation")).to_contain_text(episodes[lines[0]]["turns"][0]["observation"])
    page.get_by_role("link", name="Group").click()
    expect(page.locator(".column")).to_have_count(4)


def test_two_evaluations_are_read_side_by_side_on_the_tasks_where_they_differ(page, visit, folder):
    files = [folder / FIRST, folder / SECOND]
    old, new = (means_by_task(file, lambda episode: episode["outcome"] == "success") for file in files)
    paid, repaid = (means_by_task(file, lambda episode: episode["reward"]) for file in files)
    views = {
        "better": {task for task in old if new[task] > old[task]},
        "worse": {task for task in old if new[task] < old[task]},
        "reward": {task for task in old if new[task] == old[task] and paid[task] != repaid[task]},
        "success": {task for task in old if new[task] != old[task]},
    }
    visit("")
    for name in (FIRST, SECOND):
        page.get_by_label(f"Tick {name}").check()
    page.get_by_role("link", name="Compare their tasks").click()
    for row in compare_evaluations(files).rows:
        cells = page.locator(".scores tr", has_text=row.tag).locator("td")
        expect(cells).to_have_count(8)
        tasks, first, second, difference, interval, better, worse = cells.all_inner_texts()[1:]
        shown = map(float, (tasks, first, second, difference, *interval.split(" to "), better, worse))
        assert list(shown) == pytest.approx(row[3:], abs=1e-3)
    for view, tasks in views.items():
        page.get_by_label("Tasks to show").select_option(view)
        assert set(page.locator(".tasks a.open").all_inner_texts()) == tasks
    assert views["success"] and views["reward"]

    task = page.locator(".tasks tr[aria-current] a").inner_text()
    expect(page.locator(".column header b")).to_have_text([FIRST, SECOND])
    links = page.locator(".column header a").evaluate_all("links => links.map((link) => link.hash)")
    shown = [read_lines(file)[int(link.rpartition("line=")[2])] for file, link in zip(files, links, strict=True)]
    assert [f"{episode['tag']} {episode['seed']}" for episode in shown] == [task, task]
    assert [episode["outcome"] == "success" for episode in shown] == [old[task] > new[task], new[task] > old[task]]


def test_a_runs_first_validation_is_compared_with_its_last_or_any_other(page, visit):
    visit("curves", run="mixed")
    page.get_by_role("link", name="Compare steps").click()
    expect(page.locator(".column header b")).to_have_text(["mixed, step 0", "mixed, step 3"])
    expect(page.locator(".column").last.locator("header .badge")).to_have_text("success")  # the solver played step 3
    page.keyboard.press("]")
    expect(page.locator(".tasks tbody tr").nth(1)).to_have_attribute("aria-current", "true")
    page.get_by_label("At step").last.select_option("0")
    settle(page)
    expect(page.locator(".empty h2")).to_have_text("No task differs")
    page.get_by_label("Second").select_option("duel")
    expect(page.get_by_role("alert")).to_contain_text("have no task in common")


def test_a_report_of_evaluations_has_their_scores_and_replays(page, folder, tmp_path):
    evaluations = shutil.copytree(folder / "eval", tmp_path / "eval")
    assert ragen("report", evaluations) == f"Wrote {evaluations / 'report.html'}\n"
    page.goto((evaluations / "report.html").as_uri())
    expect(page.locator(".evaluation > div > h2")).to_have_text(["faster.jsonl", "mixed.jsonl"])
    expect(page.locator(".scores tr", has_text="FrozenLake").last.locator("td").nth(2)).to_have_text(
        shown_success(folder)
    )
    expect(page.locator(".sample .board").first).to_be_visible()

    page.goto(write_report(evaluations / "mixed.jsonl").as_uri())
    expect(page.locator("h1")).to_have_text("mixed.jsonl")
    expect(page.locator(".sample")).to_have_count(4)
