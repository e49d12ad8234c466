"""The whole circle in Chromium, with no mock: play, export, train, serve the model, play against it, export, train.

The model is a tiny one that has learnt one game of a bot's by heart. So its moves are known, and it makes them only if
the export's prompts are the very ones that the server is sent.
"""

import json
import shlex

import pytest
from playwright.sync_api import expect

from tests.engine.api.real_server import real_servers
from tests.manual.commands import ragen
from tests.support import read_lines

pytestmark = pytest.mark.large
expect.set_options(timeout=30_000)

SETTINGS = """
defaults: [tic-tac-toe-league, _self_]
model_path: random:llama  # for a Qwen, the server would look for Qwen's chat template in the reply
league: {enable: false}
algorithm: {adv_estimator: grpo}
agent_proxy: {parsers: [{type: xml, tag: answer}]}  # it must write <answer> itself, as a server has no prefill
actor_rollout_ref:
  actor: {optim: {lr: 3e-3}}
  rollout: {val_kwargs: {do_sample: false}}
ppo_mini_batch_size: 8
es_manager:
  train: {env_groups: 8, group_size: 1, env_configs: {tags: [TicTacToeDuel]}}
  val: {env_groups: 2}
trainer: {launcher: inline, device: cpu, test_freq: 1000, val_before_train: false}
"""
CELLS = "abcdefghi"


@pytest.fixture
def settings(tmp_path):
    (file := tmp_path / "duel.yaml").write_text(SETTINGS)
    return file


@pytest.fixture
def url(serving, tmp_path, settings):
    with serving(tmp_path, "--config-name", str(settings)) as address:
        yield address


def start(page, url, seat, player, opponent, **typed):
    page.goto(f"{url}#/play?tag=TicTacToeDuel&seed=7")
    for field, value in {"seat": seat, "player": player, "opponents": opponent}.items():
        page.locator(f"#{field}").select_option(value)
    for field, value in typed.items():
        page.locator(f"#{field}").fill(value)
    page.get_by_role("button", name="Start").click()
    expect(page.locator(".game")).to_be_visible()
    return page.url.partition("game=")[2]


def watch(page):
    page.get_by_role("button", name="Play on").click()
    expect(page.get_by_text("Drawn.")).to_be_visible()


def export(page, *games):
    """The command that the page gives for training on `games`, and the chats that it downloads."""
    page.get_by_role("link", name="All games").click()
    for game in games:
        page.get_by_label(f"Choose {game}").check()
    page.get_by_role("button", name="Export as SFT data").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    return page.locator(".command").inner_text(), read_lines(download.value.path())


def test_games_against_a_real_server_are_exported_and_trained_on(page, url, tmp_path):
    def moves(game):
        return json.loads((tmp_path / "play" / f"{game}.json").read_text())["moves"]

    def train(command, name, steps, *overrides):
        """The loss at each step, and the last checkpoint."""
        run = f"trainer={{local_log_dir: '{tmp_path}', experiment_name: {name}, total_training_steps: {steps}}}"
        ragen(*shlex.split(command)[1:], run, *overrides)
        losses = [line["actor/sft_loss"] for line in read_lines(tmp_path / name / "metrics.jsonl")]
        return losses, str(tmp_path / name / f"global_step_{steps}" / "actor")

    lesson = start(page, url, "O", "bot:minimax", "bot:minimax")
    watch(page)
    _, model = train(export(page, lesson)[0], "pupil", 150)

    with real_servers(model, tmp_path) as [server]:
        played = start(page, url, "X", "person", "server", address=server.url, model=model)
        for turn, move in enumerate(moves(lesson)[::2]):
            expect(page.locator(".play-stage .is-O")).to_have_count(turn)
            page.locator(f"#cell-{CELLS.index(move['actions'][0])}[role=button]").click()
        expect(page.get_by_text("Drawn.")).to_be_visible()

        watched = start(page, url, "O", "server", "bot:minimax", address=server.url, model=model)
        watch(page)

    served = f"server:{server.url} {model}"
    assert [move["player"] for move in moves(played)] == [*["person", served] * 4, "person"]
    for game in (played, watched):
        assert [move["text"] for move in moves(game)] == [move["text"] for move in moves(lesson)]

    command, chats = export(page, played, watched)
    replies = [("person", move["text"]) for move in moves(played)[::2]]
    replies += [(served, move["text"]) for move in moves(watched)[1::2]]
    assert [(chat["player"], chat["messages"][-1]["content"]) for chat in chats] == replies
    losses, _ = train(command, "second", 40, f"model_path={model}")
    assert losses[-1] < losses[0] / 4
