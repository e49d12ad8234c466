"""The commands, run as a user runs them."""

import importlib.metadata
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import psutil
import pytest

from ragen import train
from ragen.settings.sweeps import short_name
from tests.manual.commands import ragen
from tests.shortcuts import run_forked
from tests.support import ROOT, SMALL_RUN, SMOLLM, is_alive, read_lines, run_python

TRAIN = ROOT / "train.py"
RAGEN = Path(sys.executable).with_name("ragen")


def succeeds(*arguments, cwd):
    result = run_python(*arguments, cwd=cwd)
    assert result.returncode == 0, result.stderr
    return result


MISTAKES = [
    ("train trainer.totl_training_steps=3", "Did you mean trainer.total_training_steps?"),
    ("train --config-name tny", "Did you mean 'tiny'?"),
    ("train --config-name tiny custom_envs.FrozenLake.env_config.size=one", "env_config.size is 'one'"),
    ("train --config-name tiny trainer.seed=1,2", "--multirun"),
    ("train --config-name tiny --parallel 2", "Add -m"),
    ("train --config-name tiny -m hydra/launcher=ray", "--parallel N"),
    ("sweep nothing.yaml", "Cannot read nothing.yaml"),
    ("compare nothing", "nothing is not a folder"),
    ("eval nothing --all-checkpoints", "not a run folder"),
    ("train system.CUDA_VISIBLE_DEVICES=-1", "No GPU was found, and training Qwen/Qwen2.5-3B-Instruct"),
    ("train system.CUDA_VISIBLE_DEVICES=-1", "--config-name quickstart"),
    ("eval results/nothing/global_step_1/actor", "not a run folder"),
    ("play Sokoban", "Did you mean"),
    ("check-env Courier", "pass that as --config-name"),
    ("train mine.yaml", "write --config-name mine.yaml"),
    ("train --config-name results/nothing", "neither a run folder"),
    ("train --config-name tiny ../", "../ is a path"),
    ("train tiny", "write --config-name tiny"),
    ("eval results/mine --config-name tiny", "brings its own config"),
    ("train --config-name tiny -m trainer.seed=range(1000000000)", "a sweep may have 10,000"),
    ("train --config-name tiny --objective train/success", "-m hydra/sweeper=optuna"),
    ("trian", "Did you mean 'train'?"),
]


@pytest.fixture(scope="module")
def endings(tmp_path_factory):
    lines = dict(MISTAKES)
    return json.loads(
        succeeds(Path(__file__).with_name("mistakes.py"), *lines, cwd=tmp_path_factory.mktemp("cwd")).stdout
    )


@pytest.mark.parametrize(("arguments", "message"), MISTAKES)
def test_a_mistake_ends_with_a_short_message_before_any_heavy_import(endings, arguments, message):
    ending = endings[arguments]
    assert message in ending["said"] and ending["said"].startswith("error: ") and ending["said"].count("\n") < 6
    assert (ending["status"], ending["heavy"], ending["files"]) == (1, [], [])


@pytest.mark.parametrize(
    ("command", "status", "said"),
    [([TRAIN, "--help"], 0, "usage: ragen train"), ([RAGEN, "train", "max_turn=3"], 1, "error: Unknown key max_turn")],
)
def test_help_and_a_mistyped_key_import_no_heavy_library(command, status, said):
    result = run_python("-X", "importtime", *command)
    assert result.returncode == status and said in result.stdout + result.stderr
    assert not re.search(r"\| +(torch|transformers|ray)$", result.stderr, re.MULTILINE)


def test_the_version_and_the_keys_are_printed_when_asked_for():
    assert ragen("--version") == f"ragen {importlib.metadata.version('ragen')}\n"
    assert "total_training_steps: 200" in ragen("train", "--config-name", "base", "--cfg", "job")
    assert "  max_turn: " not in ragen("train", "~agent_proxy.max_turn", "-cn", "tiny", "trainer.seed=1", "-c", "job")


def test_each_commands_help_fits_on_a_screen():
    commands = set(re.findall(r"^    ([\w-]+)", ragen("--help"), re.MULTILINE))
    assert {"train", "eval", "process", "serve", "ui"} <= commands
    for command in commands:
        lines = ragen(command, "--help").splitlines()
        assert lines[0].startswith(f"usage: ragen {command}") and len(lines) <= 32
    assert "--all-checkpoints" in ragen("eval", "results/mine", "-h")


def test_play_takes_a_users_tag():
    arguments = "play", "GuessNumber", "--config-name", "examples/guess_number.yaml", "--seed", "1"
    assert "from 1 to 20" in run_python(RAGEN, *arguments, input="quit\n").stdout


@pytest.mark.large
def test_training_prints_an_evaluation_command_that_works(tmp_path, monkeypatch):
    trained = succeeds(TRAIN, "--config-name", "tiny", *SMALL_RUN, cwd=tmp_path)
    assert trained.stderr == ""
    assert re.search(r"^step 2/2  reward .* entropy .* left$", trained.stdout, re.MULTILINE)
    _, *arguments = shlex.split(trained.stdout.strip().splitlines()[-1])
    monkeypatch.chdir(tmp_path)
    table = ragen(*arguments)
    assert re.search(r"^FrozenLake +8 x 1 +[\d.]+ +[\d.]+ to [\d.]+( +[\d.]+){3}$", table, re.MULTILINE)

    overrides = [f"actor_rollout_ref.model.path={arguments[-1]}", "agent_proxy.max_context_window=5", *SMALL_RUN]
    overrides += ["actor_rollout_ref.rollout.response_length=8", "es_manager.val.group_size=2"]
    default = run_forked("ragen.llm_agent.agent_proxy", "--config-name", "eval", *overrides, cwd=tmp_path)
    assert default.returncode == 0, default.stderr
    assert "CoordSokoban  8 x 2" in default.stdout and "pass@2" in default.stdout
    assert re.fullmatch(r"warning: .* cut off.*rollout.response_length.\n", default.stderr)


@pytest.mark.large
def test_a_run_resumes_from_its_folder_alone_after_it_has_been_moved(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tiny = "train", "--config-name", "tiny", *SMALL_RUN, "algorithm=starpo", "trainer.resume_mode=disable"
    ragen(*tiny, "trainer.total_training_steps=3", "trainer.experiment_name=whole")
    ragen(*tiny, "trainer.experiment_name=study/part", "trainer.save_freq=1", "trainer.max_actor_ckpt_to_keep=null")
    moved = (tmp_path / "results/study").rename(tmp_path / "moved, a=b") / "part"
    for arguments in ([moved / "global_step_1"], [moved, "ppo_mini_batch_size=8"]):
        with pytest.raises(AssertionError, match="failed"):
            ragen("train", *arguments)
    said = capsys.readouterr().err
    assert "To branch from an earlier one" in said and "actor.ppo_mini_batch_size was 16, and is now 8" in said
    assert "step 3/3" in ragen("train", moved, "trainer.total_training_steps=3")
    whole, resumed = (run / "global_step_3/actor/model.safetensors" for run in (tmp_path / "results/whole", moved))
    assert whole.read_bytes() == resumed.read_bytes() and not (tmp_path / "results/study").exists()
    assert train(str(moved), ["trainer.total_training_steps=4"]).checkpoint == moved / "global_step_4/actor"


@pytest.mark.large
def test_a_multirun_outlives_bad_jobs_ends_with_the_table_and_finds_its_runs_again(tmp_path):
    (tmp_path / "crash.py").write_text("import os\nos._exit(3)")
    sweep = "train", "--config-name", "tiny", *SMALL_RUN, "-m", "algorithm.adv_estimator=gae,gpro,crash.py:credit,grpo"
    result = run_forked(*sweep, "--parallel", 2, cwd=tmp_path)
    assert result.returncode == 1 and "Did you mean 'grpo'?" in result.stderr and "with status 3" in result.stderr
    assert re.findall(r"^adv_estimator=(\w+) +2 +1 ", result.stdout, re.MULTILINE) == ["gae", "grpo"]
    [folder] = tmp_path.glob("results/tiny-*")
    jobs = {file.parent.name: "critic/vf_loss" in read_lines(file)[-1] for file in folder.glob("*/metrics.jsonl")}
    assert jobs == {"adv_estimator-gae": True, "adv_estimator-grpo": False}
    again = run_forked(*sweep, cwd=tmp_path).stdout
    assert "2 of 4 jobs finished (2 before this start) and 2 failed" in again and "Starting" not in again


def test_swept_keys_that_end_alike_are_told_apart():
    keys = ["actor_rollout_ref.actor.optim.lr", "critic.optim.lr", "trainer.seed", "model_path"]
    assert [short_name(key, keys) for key in keys] == ["actor.optim.lr", "critic.optim.lr", "seed", "model_path"]


def marked(mark):
    """Variables by which every process of a run can be found, whoever its parent has become."""
    return os.environ | {"RAGEN_TEST_MARK": str(mark), "SPT_NOENV": "1"}


def processes_marked(mark):
    return [p for p in psutil.process_iter(["environ"]) if str(mark) in (p.info["environ"] or {}).values()]


@pytest.mark.parametrize(
    ("moment", "stop", "status"),
    [("step", signal.SIGINT, 130), ("step", signal.SIGTERM, 143), ("start", signal.SIGINT, 130)],
)
@pytest.mark.large
def test_a_run_on_ray_that_is_stopped_leaves_no_process_behind(tmp_path, moment, stop, status):
    steps = "trainer.total_training_steps=100000"
    command = [sys.executable, TRAIN, "--config-name", "tiny", *SMALL_RUN, "trainer.launcher=ray", steps]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, env=marked(tmp_path), start_new_session=True, **pipes) as run:
        if moment == "start":
            while not any("gcs_server" in child.name() for child in psutil.Process(run.pid).children()):
                time.sleep(0.05)
        else:
            next(line for line in run.stdout if line.startswith("step"))
        started = psutil.Process(run.pid).children(recursive=True)
        os.killpg(run.pid, stop) if stop == signal.SIGINT else run.send_signal(stop)  # as a terminal does
        _, stderr = run.communicate(timeout=300)
    assert (run.returncode, "Traceback" in stderr) == (status, False), stderr
    assert list(filter(is_alive, started + processes_marked(tmp_path))) == []


def files_of(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def share_bytecode(packages):
    """Lend another environment this one's compiled files, which Python checks against their sources before use."""
    ours = Path(sysconfig.get_path("purelib"))
    for cache in ours.rglob("__pycache__"):
        theirs = packages / cache.relative_to(ours)
        if theirs.parent.is_dir() and not theirs.exists():
            theirs.symlink_to(cache)


@pytest.mark.large
def test_an_installed_package_trains_outside_the_checkout_and_leaves_no_process_behind(tmp_path):
    def run(*command, **options):
        return subprocess.run(list(map(str, command)), check=True, text=True, timeout=900, **options)

    copy, venv = tmp_path / "copy", tmp_path / "venv"
    for name in run("git", "ls-files", cwd=ROOT, capture_output=True).stdout.splitlines():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, copy / name)
    uv, links = RAGEN.with_name("uv"), [f"--find-links={link}" for link in os.environ.get("PIP_FIND_LINKS", "").split()]
    run(uv, "build", "-q", "--python", sys.executable, "--out-dir", tmp_path, copy)  # the wheel is built from the sdist
    [package] = tmp_path.glob("*.whl")
    run(uv, "venv", "-q", "--python", sys.executable, venv)
    run(uv, "pip", "install", "-q", "--python", venv, "--constraint", ROOT / "requirements.txt", *links, package)

    identity = "-c", "user.name=Test", "-c", "user.email=test@example.com"
    for arguments in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Copy"]):
        run("git", *arguments, cwd=copy)
    from_git = tmp_path / "from_git"
    run(uv, "pip", "install", "-q", "--python", venv, "--no-deps", "--target", from_git, f"git+{copy.as_uri()}")
    [from_wheel] = venv.glob("lib/*/site-packages")
    assert files_of(from_git / "ragen") == files_of(from_wheel / "ragen")
    shutil.rmtree(copy)
    share_bytecode(from_wheel)

    on_ray = "train", "--config-name", "tiny", *SMALL_RUN, "trainer.launcher=ray"
    run(venv / "bin" / "ragen", *on_ray, cwd=tmp_path, env=marked(tmp_path))
    assert list(filter(is_alive, processes_marked(tmp_path))) == []
    assert len(list(tmp_path.glob("results/tiny-*/global_step_2/actor/model.safetensors"))) == 1
    assert list(venv.glob("lib/*/site-packages/ragen/env/lean/Checker.lean"))
    static = [{file.name for file in folder.iterdir()} for folder in venv.glob("lib/*/site-packages/ragen/web/static")]
    assert static == [{file.name for file in (ROOT / "ragen/web/static").glob("[!.]*")}]
    run(venv / "bin" / "ragen", "report", *tmp_path.glob("results/tiny-*"))
    missing = subprocess.run([venv / "bin" / "ragen", "play", "GSM8K"], capture_output=True, text=True, cwd=tmp_path)
    assert missing.returncode == 1 and "setup_ragen.sh math" in missing.stderr
    shutil.rmtree(venv)


@pytest.mark.large
def test_a_real_model_runs_ppo_on_sokoban_with_free_thinking(tmp_path, monkeypatch):
    small = "es_manager.train.env_groups=2 es_manager.train.group_size=2 ppo_mini_batch_size=4 agent_proxy.max_turn=2"
    small += " actor_rollout_ref.rollout.response_length=12 actor_rollout_ref.rollout.rollout_filter_ratio=1"
    small += " trainer.total_training_steps=2 trainer.val_before_train=false trainer.test_freq=0 trainer.save_freq=0"
    for role in ("actor_rollout_ref", "critic"):  # its real tokenizer, template and embeddings, under its first layers
        small += f" {role}.model.override_config.num_hidden_layers=2"
    monkeypatch.chdir(tmp_path)
    ragen("train", "--config-name", "_2_sokoban", f"model_path={SMOLLM}", "trainer.launcher=inline", *small.split())
    run = tmp_path / "results" / "sokoban-main"
    for line in read_lines(run / "metrics.jsonl"):
        assert line["rollout/logprob_gap_max"] < 1e-3 and line["critic/grad_norm"] > 0
    replies = {episode["turns"][0]["reply"] for episode in read_lines(run / "episodes" / "train_step_2.jsonl")}
    assert len(replies) > 1 and all(reply.startswith("<think>") for reply in replies)
