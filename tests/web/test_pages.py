"""The pages that read runs, and the report, in Chromium."""

import http.server
import re
import shutil
import threading

import pytest
from playwright.sync_api import expect

from ragen.errors import ConfigError
from ragen.league.registry import read_registry
from ragen.web.report import write_report
from tests.manual.commands import ragen
from tests.support import read_lines
from tests.web.looking import plotted, point_on
from tests.web.stored import CRASH, HOSTILE, QUESTION, SYSTEM, append_metrics

pytestmark = pytest.mark.large
ODD_NAME = "odd <b>name & #1"


@pytest.fixture(scope="module")
def folder(stored_runs, tmp_path_factory):
    folder = shutil.copytree(stored_runs, tmp_path_factory.mktemp("pages") / "runs")
    odd = shutil.copytree(folder / "mixed", folder / ODD_NAME)
    append_metrics(odd, {"step": 3, HOSTILE: 1, "collapse/warning": 1, "collapse/warning/sameness": 1})
    for name in ("metrics.jsonl", "episodes/train_step_2.jsonl"):
        with (odd / name).open("a") as file:
            file.write('{"step": 4, "tag": "Simple')
    (odd / "config.yaml").write_text("trainer: [")
    return folder


def drawn(board):
    return board.locator(".cell").evaluate_all("cells => cells.map((cell) => cell.getAttribute('class'))")


def has_colour(figure, colour):
    """Wait until a pixel of the chart's canvas has exactly this red, green and blue."""
    found = """([canvas, wanted]) => {
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        return data.some((_, at) => at % 4 === 0 && [...wanted, 255].every((part, i) => data[at + i] === part));
    }"""
    return figure.page.wait_for_function(found, arg=[figure.locator("canvas").element_handle(), colour])


def test_a_chart_follows_the_theme_and_the_pointer_and_opens_a_step(page, visit):
    visit("curves", run="mixed")
    entropy = page.locator("figure", has_text="Entropy")
    assert has_colour(entropy, [0x3B, 0x5B, 0xDB])
    page.get_by_label("Switch between light and dark").click()
    assert has_colour(entropy, [0x7C, 0x98, 0xFF])
    page.mouse.move(*point_on(entropy, "mixed", 1))
    expect(page.locator(".tip:visible")).to_contain_text("Step 1mixed")
    page.mouse.click(*point_on(entropy, "mixed", 1))
    expect(page.get_by_label("Step", exact=True)).to_have_value("1")


def test_from_the_list_to_a_replay_by_keyboard_alone(page, visit, folder):
    visit("")
    expect(page.locator("#runs tbody tr")).to_have_count(6)
    page.keyboard.press("/")
    page.keyboard.type("mixed")
    for key in ("Tab", "j", "k", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("h1")).to_have_text("mixed")
    chart = page.locator("figure", has_text="Validation success, FrozenLake")
    chance = read_lines(folder / "mixed" / "metrics.jsonl")[-1]["val-env/FrozenLake/random_success"]
    expect(chart.locator(".level-key")).to_have_text(f"random policy {chance:.3g}")
    assert plotted(chart) == {"mixed": [0, 1, 2]}
    expect(page.locator(".shares")).to_contain_text("Rollouts")

    page.keyboard.type("ge")
    expect(page.locator("tbody tr")).to_have_count(32)
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    episode = read_lines(folder / "mixed" / "episodes" / "train_step_2.jsonl")[0]
    for number, turn in enumerate(episode["turns"], 1):
        expect(page.locator(".story h2")).to_have_text(f"Turn {number} of {len(episode['turns'])}")
        expect(page.locator(".action")).to_have_text(turn["actions"])
        cells = turn["observation"].replace("\n", "")
        assert ["is-player" in cell for cell in drawn(page.locator(".board"))] == [cell in "PS" for cell in cells]
        page.keyboard.press("ArrowRight")
    expect(page.locator(".story")).to_contain_text(episode["outcome"].replace("_", " "))
    page.reload()
    expect(page.locator(".story h2")).to_have_text("The end")


def test_overlaid_runs_show_the_settings_that_differ(page, visit):
    visit("")
    page.get_by_label("Tick mixed", exact=True).check()
    page.get_by_label("Tick faster", exact=True).check()
    page.get_by_role("link", name="Overlay 2 runs").click()
    assert plotted(page.locator("figure", has_text="Entropy")).keys() == {"mixed", "faster"}
    differences = ["actor_rollout_ref.actor.optim.lr", "0.001", "0.01", "trainer.experiment_name", "mixed", "faster"]
    expect(page.locator(".settings td")).to_have_text(differences)
    page.get_by_label("Any metric").fill("ppo_kl")
    expect(page.locator(".charts h3")).to_have_text(["actor/ppo_kl"])


def test_filters_and_the_groups_that_were_kept(page, visit, folder):
    stored = read_lines(folder / "mixed" / "episodes" / "train_step_1.jsonl")
    visit("episodes", run="mixed")
    page.get_by_label("Step", exact=True).fill("1")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="The filter kept 2 of 4 groups")).to_be_visible()
    page.get_by_label("Tag").select_option("FrozenLake")
    expect(page.locator("tbody tr")).to_have_count(sum(episode["tag"] == "FrozenLake" for episode in stored))
    page.get_by_label("Reward from").fill("100")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No episode matches.")).to_be_visible()
    page.locator(".chip.dropped").first.click()
    expect(page.locator(".notice")).to_contain_text("left out of training")
    expect(page.locator(".column")).to_have_count(4)


def test_tokens_are_coloured_by_log_prob_and_by_advantage(page, visit, folder):
    stored = read_lines(folder / "mixed" / "episodes" / "train_step_1.jsonl")
    means = {group: sum(e["score"] for e in stored if e["group"] == group) / 4 for group in range(4)}
    best = max((e for e in stored if e["kept"]), key=lambda e: e["score"] - means[e["group"]])
    visit("episode", run="mixed", mode="train", step=1, line=best["id"])
    page.get_by_role("button", name="Log-prob").click()
    expect(page.locator(".token.warn")).to_have_text([best["turns"][0]["actions"][0][0]])  # the rest is forced
    page.get_by_role("button", name="Advantage").click()
    advantage = re.escape(f"advantage +{best['score'] - means[best['group']]:.3g}")
    expect(page.locator(".token.good")).to_have_attribute("title", re.compile(f"{advantage}$"))
    page.get_by_text("The whole prompt").click()
    expect(page.locator(".story .observation")).to_contain_text("<|assistant|><answer>")


def test_a_reply_with_html_and_script_appears_as_text(page, visit):
    visit("episode", run="mixed", mode="val", step=3, line=0)
    expect(page.locator(".thinking pre")).to_have_text(HOSTILE)
    page.get_by_role("button", name="Log-prob").click()
    expect(page.locator(".tokens")).to_contain_text(HOSTILE)
    page.get_by_role("link", name="Follow this task").click()
    expect(page.locator(".column header b")).to_have_text(["Step 0", "Step 1", "Step 2", "Step 3"])
    expect(page.locator(".column").last).to_contain_text(HOSTILE)
    expect(page.locator("main :is(img, script)")).to_have_count(0)


def test_an_agents_calls_are_a_forest_in_which_nothing_is_said_twice(page, visit):
    visit("episode", run="agent", mode="train", step=1, line=1)
    outline, story = page.get_by_role("navigation", name="Calls"), page.locator(".story")
    expect(outline.locator("h3")).to_have_text(["Conversation 1", "Conversation 2: 2 replies to one prompt"])
    expect(outline.locator("button > .muted")).to_have_text(["1", "3", "2", "6", "7", "4", "5"])
    expect(outline.locator(".chain .chain")).to_have_text(["3give_up()"])  # the shorter side of the fork
    expect(story.locator(".exchange > .row .muted")).to_have_text(
        ["", *(f"continues call {parent}" for parent in (1, 1, 2, 6)), "", "same prompt as call 4"]
    )
    once = [QUESTION, "717,000", "291,000", "timed out", "not a number", "Add them", "Check this", "No result came"]
    assert [story.inner_text().count(text) for text in [*once, "Use the tools"]] == [1] * len(once) + [0]
    story.get_by_text("As in call 1").click()
    expect(story.locator("details[open] pre")).to_have_text(SYSTEM)
    expect(page.locator(".result dd")).to_contain_text(["1.5exact 1judge 0.5", "About a million", HOSTILE])
    expect(page.locator("main :is(img, script)")).to_have_count(0)

    outline.get_by_role("button", name="add()").click()
    page.keyboard.press("ArrowRight")
    page.reload()
    last = story.locator(".current")
    expect(last).to_contain_text("Call 7")
    expect(last).to_be_in_viewport()
    last.get_by_text("The whole prompt").click()
    expect(last.locator(".observation")).to_contain_text(re.compile(r"717,000.*291,000.*\[user\]Add them yourself\.$"))
    page.get_by_role("button", name="Log-prob").click()
    expect(last.locator(".tokens")).to_have_text("<think>717 + 291</think>1,008,000")


def test_failed_and_unscored_episodes_come_last_in_a_group_and_are_not_in_its_mean(page, visit):
    visit("episodes", run="agent", step=1)
    page.get_by_label("Outcome").select_option("unscored")
    expect(page.locator(".preview")).to_have_text(["Which year?"])
    page.locator(".chip", has_text="mean 0.25").click()  # of 1.5 and -1
    expect(page.locator(".column header b")).to_have_text([f"Episode {line}" for line in (1, 3, 0, 2)])
    expect(page.locator(".notice")).to_contain_text(["from -1 to 1.5, with a mean of 0.25", "KeyError: 7"])
    assert [page.locator("main").text_content().count(text) for text in (QUESTION, "Traceback")] == [1, 0]
    page.get_by_role("link", name="Episode 0").click()
    assert page.locator("pre.notice").inner_text() == CRASH
    visit("task", run="agent", tag="Task", seed=5)
    assert plotted(page.locator("figure")) == {"reward": [0, 2]}
    expect(page.locator("td.number")).to_have_text(["-1", "\N{EN DASH}", "1.5"])


def test_a_report_shows_an_agents_calls_and_takes_no_unscored_episode_for_the_worst(page, folder):
    page.goto(write_report(folder / "agent").as_uri())
    expect(page.locator(".sample .story h2")).to_have_text(["1 call", "7 calls"])
    page.locator(".sample .outline").get_by_role("button", name="It looks wrong").click()
    expect(page.locator(".current .reply")).to_be_in_viewport()


def test_a_damaged_run_shows_what_is_left_of_it(page, visit):
    visit("")
    expect(page.locator("tr", has_text=ODD_NAME).locator(".badge")).to_contain_text(["collapse", "damaged"])
    page.get_by_role("link", name=ODD_NAME).click()
    expect(page.locator(".notice:visible")).to_contain_text(["config.yaml is damaged"])
    expect(page.get_by_role("region", name="Collapse")).to_contain_text("Its episodes have become alike")
    page.get_by_label("Any metric").fill("<img")
    expect(page.locator(".charts h3")).to_have_text([HOSTILE])
    page.get_by_role("link", name="Step 3").click()
    expect(page.locator("tbody tr")).to_have_count(32)
    expect(page.locator(".notice:visible")).to_contain_text("half-written: line 17 of episodes/train_step_2.jsonl.")
    visit("episode", run="gone", mode="val", step=0, line=0)
    expect(page.get_by_role("alert")).to_contain_text("There is no run named 'gone'")


def test_the_league_has_its_table_and_ratings_over_time(page, visit, folder):
    visit("league")
    expect(page.locator("tbody td:nth-child(2)")).to_have_text(
        read_registry(folder / "duel/league/registry.json").ranking()
    )
    page.get_by_role("group", name="Elo").press("ArrowLeft")
    elo = read_lines(folder / "duel" / "metrics.jsonl")[-1]["league/elo"]
    expect(page.locator(".tip:visible")).to_contain_text(f"Step 2learner{elo:,.0f}")


def test_a_diplomacy_replay_has_the_map_and_the_messages(page, visit, folder):
    episodes = read_lines(folder / "press" / "episodes" / "val_step_0.jsonl")
    line = next(number for number, episode in enumerate(episodes) if episode["player"] == "learner")
    messages = read_lines(folder / "press" / "games" / "val_step_0.jsonl")[0]["phases"][0]["messages"]
    visit("episode", run="press", mode="val", step=0, line=line)
    expect(page.locator("a.chip")).to_have_count(7)
    expect(page.locator(".scene svg").first).to_be_visible()
    expect(page.locator(".letters li")).to_have_count(len(messages))
    theirs = next(m["message"] for m in messages if m["sender"] != episodes[line]["seat"])
    expect(page.locator(".letters")).to_contain_text(theirs.split('"')[1])


def test_the_theme_follows_the_system_until_it_is_switched(page, visit):
    page.emulate_media(color_scheme="dark")
    visit("")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 24)")
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")


@pytest.fixture
def other_site():
    """Another server on this machine. It gives its port, and the headers that it has been sent."""
    heard = []

    class Listener(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(str(self.headers))
            self.send_error(404)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Listener) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port, heard
        server.shutdown()


def test_a_page_of_another_site_gets_nothing(page, url, other_site):
    address = url.partition("?")[0]
    page.goto(f"http://localhost:{other_site[0]}/")
    with page.expect_response(f"{address}api/play/games") as answer:
        page.set_content(f'<form method="post" action="{address}api/play/games"><button>Send</button></form>')
        page.click("button")
    assert answer.value.status == 403
    assert page.goto(address.replace("127.0.0.1", "rebound.test")).status == 401


def test_the_printed_link_is_needed_once_and_its_token_reaches_no_other_port(page, url, other_site):
    (address, _, token), (port, heard) = url.partition("?token="), other_site
    assert page.goto(address).status == 401
    page.goto(url)
    expect(page.locator("#runs a.open", has_text="mixed")).to_be_visible()
    assert page.url == address
    second_tab = page.context.new_page()
    second_tab.goto(f"{address}#/curves?run=mixed")
    expect(second_tab.locator("h1")).to_have_text("mixed")

    page.evaluate(f"location.href = 'http://127.0.0.1:{port}/'")
    page.wait_for_url(f"http://127.0.0.1:{port}/")
    assert "Cookie" in heard[0] and token not in "".join(heard) and "Referer" not in heard[0]
    assert page.evaluate("localStorage.length") == 0
    assert page.request.get(f"{address}api/runs").status == 401  # with the browser's cookies


@pytest.mark.parametrize(
    ("name", "part"), [("mixed", ".board"), ("duel", "tr.learner"), ("press", ".scene svg"), (ODD_NAME, ".notice.bad")]
)
def test_a_report_is_one_file_that_asks_for_no_other(page, folder, tmp_path, name, part):
    file = shutil.copy(write_report(folder / name), tmp_path / "moved.html")
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(file.as_uri())
    expect(page.locator("h1")).to_have_text(name)
    expect(page.locator(part).first).to_be_visible()
    expect(page.locator(".plot canvas").first).to_be_visible()
    sample = page.locator(".sample").last
    if name == "mixed":
        expect(sample.locator(".thinking pre")).to_have_text(HOSTILE)
    sample.get_by_role("button", name="End", exact=True).click()
    expect(sample.locator(".story h2")).to_have_text("The end")
    assert [address for address in asked if not address.startswith("data:")] == [file.as_uri()]


def test_the_report_command_writes_into_the_run_and_refuses_other_folders(folder):
    assert ragen("report", folder / "faster") == f"Wrote {folder / 'faster' / 'report.html'}\n"
    with pytest.raises(ConfigError, match=r"is not a run.*such as .*agent"):
        write_report(folder)


def test_numbers_round_as_on_the_console_and_close_ticks_differ(page, url):
    page.goto(url)
    labels = page.evaluate("""async () => {
      const from = (file) => import(new URL(file, document.querySelector("script[type=module]").src));
      const [{ number }, { tickLabels }] = await Promise.all([from("parts.js"), from("chart.js")]);
      return [number(0.3125), tickLabels([1.35, 1.355, 1.3600000000000001])];
    }""")
    assert labels == [f"{0.3125:.3f}", ["1.35", "1.355", "1.36"]]
