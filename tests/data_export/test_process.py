import signal
import subprocess
import sys
import time

import pytest
import torch
from filelock import FileLock
from transformers import AutoModelForCausalLM

import ragen
from ragen.errors import ConfigError, DataError
from ragen.llm_agent.es_manager import EnvStateManager
from ragen.tracking.episodes import read_episodes
from tests.engine.api.mock_api import API, MockApi, chat
from tests.llm_agent.scripted import Counter, Keyed
from tests.support import ROOT, SMALL_RUN, read_lines

FREE = "agent_proxy={constrain_actions: false, without_history: false}", "actor_rollout_ref.rollout.response_length=4"


class Shown(Keyed):
    def render(self):
        return f"task {self.task}"


class Stopped(Counter):
    at = None

    def reset(self, seed=None):
        if seed == Stopped.at:
            raise KeyboardInterrupt
        if seed == 10_001:
            raise OSError("the simulator broke")
        super().reset(seed)


def on(env):
    tags = [f"es_manager.{split}.env_configs.tags=[Test]" for split in ("train", "val")]
    return f"custom_envs.Test.env_type={__name__}:{env}", *tags, *FREE, "agent_proxy.max_turn=1"


@pytest.mark.large
def test_a_checkpoints_groups_hold_its_own_log_probs(train, tmp_path):
    run, _ = train(*FREE, "trainer={total_training_steps: 1, test_freq: 0, val_before_train: false}")
    result = ragen.process(str(run.run_dir), ["process.total_groups=2"])
    assert (result.file, result.groups) == (tmp_path / f"{run.run_dir.name}.jsonl", 2)
    model = AutoModelForCausalLM.from_pretrained(run.checkpoint)
    for group in read_lines(result.file):
        assert set(group["ragen"]["episodes"]) == {0, 1, 2, 3} and group["scores"][0] == pytest.approx(-0.3)
        for row in zip(group["tokens"], group["masks"], group["inference_logprobs"], strict=True):
            tokens, masks, logprobs = map(torch.tensor, row)
            expected = model(tokens[None]).logits[0, :-1].log_softmax(-1).gather(1, tokens[1:, None])[:, 0]
            assert torch.allclose(logprobs[1:], expected.where(masks[1:] != -100, 1.0), atol=1e-4)


def test_without_tokens_a_line_has_the_same_chats_and_scores(process, tmp_path):
    whole = read_lines(process().file)
    stripped = read_lines(process(include_tokens=False, file=f"{tmp_path}/text.jsonl").file)
    assert set(stripped[0]) == {"ragen", "scores", "messages"}
    assert [(g["scores"], g["messages"]) for g in stripped] == [(g["scores"], g["messages"]) for g in whole]


@pytest.mark.large
def test_wherever_a_file_was_cut_continuing_gives_the_same_bytes(process):
    file = process(total_groups=7).file
    whole = file.read_bytes()
    ends = [index + 1 for index, byte in enumerate(whole) if byte == 10]
    for length, left in [(9, 7), (ends[1] - 1, 5), (ends[3], 3), (ends[4] + 50, 2)]:
        file.write_bytes(whole[:length])
        assert process(total_groups=7).new_groups == left
        assert file.read_bytes() == whole
    assert process(total_groups=7).new_groups == 0


def test_ctrl_c_keeps_the_whole_batches_and_a_failed_task_leaves_a_gap(process, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(Stopped, "at", 10_005)
    with pytest.raises(KeyboardInterrupt):
        process(*on("Stopped"), total_groups=6)
    assert f"Stopped at 3 groups. To go on, run this again with process.file={tmp_path}" in capsys.readouterr().err
    monkeypatch.setattr(Stopped, "at", None)
    groups = read_lines(process(*on("Stopped"), total_groups=6).file)
    assert [group["ragen"]["seed"] - 10_000 for group in groups] == [0, 2, 3, 4, 5, 6]


@pytest.mark.large
def test_a_killed_command_is_continued_with_no_group_lost_or_repeated(process, tmp_path):
    file = tmp_path / "groups.jsonl"
    command = [sys.executable, "-m", "ragen.cli", "process", "--config-name", "tiny"]
    with subprocess.Popen([*command, *SMALL_RUN, f"process={{file: {file}, total_groups: 9999}}"], cwd=ROOT) as job:
        while job.poll() is None and not (file.exists() and file.stat().st_size):
            time.sleep(0.02)
        job.kill()
    assert job.returncode == -signal.SIGKILL
    total = file.read_bytes().count(b"\n") + 5
    process("es_manager.val.env_groups=8", total_groups=total)
    assert [group["ragen"]["place"] for group in read_lines(file)] == list(range(total))


def test_validations_tasks_are_never_played(process):
    val = EnvStateManager(ragen.load_config("tiny", [*SMALL_RUN, *on("Shown")]), "val")
    held_out = {state.views[0].observation for state in val.reset()}
    sizes = "es_manager={train: {env_groups: 40, group_size: 1}, val: {env_groups: 8}}"
    groups = read_lines(process(*on("Shown"), sizes, total_groups=40).file)
    played = {group["messages"][0][0]["content"] for group in groups}
    assert held_out and len(played) > 20 and not played & held_out


def test_a_file_is_continued_only_with_the_settings_that_made_it(process, tmp_path):
    file = process().file
    made = file.read_bytes()
    for changes, message in [
        ({"actor_rollout_ref": {"rollout": {"temperature": 0.5}}}, "temperature was 1.0, and is now 0.5"),
        ({"actor_rollout_ref": {"model": {"path": "random:llama"}}}, "path was random:qwen2"),
        ({"custom_envs": {"FrozenLake": {"env_config": {"size": 5}}}}, "size was"),
        ({"trainer": {"seed": 1}}, "trainer.seed was 0"),
    ]:
        with pytest.raises(ConfigError, match=message):
            process(changes=changes, total_groups=5)
    with pytest.raises(ConfigError, match="include_tokens was True, and is now False"):
        process(include_tokens=False)
    harmless = {"actor_rollout_ref": {"actor": {"optim": {"lr": 1.0}}, "rollout": {"max_num_seqs": 2}}}
    assert process(changes=harmless).new_groups == 0
    file.write_bytes(b"oops\n" + made)
    with pytest.raises(DataError, match="line 1: this is not a group"):
        process()
    (tmp_path / "groups.settings.json").unlink()
    with pytest.raises(ConfigError, match=r"groups.settings.json, which says how it was made, is missing"):
        process()
    assert file.read_bytes() == b"oops\n" + made


def test_a_place_that_cannot_be_written_and_a_second_writer_are_refused(process, tmp_path):
    (tmp_path / "note").touch()
    with pytest.raises(ConfigError, match="Cannot write"):
        process(file=f"{tmp_path}/note/groups.jsonl")
    with FileLock(tmp_path / ".groups.jsonl.lock"), pytest.raises(ConfigError, match="Another `ragen process`"):
        process()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("es_manager.train.env_configs.tags=[FrozenLak]", "Did you mean 'FrozenLake'"),
        ("es_manager.train.env_configs.n_groups=[3]", "es_manager.train.env_groups is 4"),
        ("process.file=out.parquet", r"ends in \.jsonl"),
    ],
)
def test_a_mistake_is_named_before_a_model_loads(process, override, message, capsys):
    with pytest.raises(ConfigError, match=message):
        process(override)
    assert "Loading" not in capsys.readouterr().out


def test_a_curriculums_stages_are_skipped(process, capsys):
    groups = read_lines(process("es_manager.curriculum.stages=[{tags: [Bandit], until_step: 5}]").file)
    assert {group["ragen"]["tag"] for group in groups} == {"FrozenLake"}
    assert "stages are skipped" in capsys.readouterr().err


@pytest.mark.large
def test_an_api_model_gives_chats_and_scores_that_a_local_model_can_learn_from(process, train, request, capsys):
    server = MockApi(chat("<answer>go</answer> Done!"))
    request.addfinalizer(server.server_close)
    request.addfinalizer(server.shutdown)
    api = "actor_rollout_ref.rollout.name=api", f"{API}.base_url={server.url}", "es_manager.train.group_size=1"
    settings = *on("Counter"), *api, "agent_proxy.max_turn=3"
    file = process(*settings, f"{API}.model=teacher").file
    groups, reply = read_lines(file), {"role": "assistant", "content": "<answer>go</answer>"}
    assert {tuple(group) for group in groups} == {("ragen", "scores", "messages")}
    assert groups[0]["scores"] == [1] and groups[0]["messages"] == [[*server.calls[-1].body["messages"], reply]]
    assert "messages and scores only" in capsys.readouterr().out
    with pytest.raises(ConfigError, match=r"api.models was \['teacher'\], and is now \['other'\]"):
        process(*settings, f"{API}.model=other")
    run, _ = train(f"sft.source={file}", "trainer={total_training_steps: 1, test_freq: 0, val_before_train: false}")
    [first, *_] = read_episodes(run.run_dir / "episodes" / "train_step_1.jsonl")
    assert [turn.observation[-7:] for turn in first.turns] == ["state 0", "state 1", "state 2"]
    assert {turn.text for turn in first.turns} == {reply["content"]}
