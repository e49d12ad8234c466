"""A run overwrites nothing of the user's, deletes none of its history, and goes on only with what it started with."""

import contextlib
import hashlib
import json
import shutil
import sys
from pathlib import Path

import pytest

import ragen
from ragen.errors import ConfigError, DataError
from ragen.settings.stored import checkpoints_in
from ragen.sweeps.sweep import progress_of
from ragen.tracking.inputs import inputs_of
from ragen.tracking.reading import find_runs
from tests.support import read_lines, results_of
from tests.trainer.project import ENV_CONFIG, LONGER, RUN, SETTINGS, contents, train, write_project

ACCEPT = "trainer.accept_changes=true"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    with contextlib.chdir(folder := write_project(tmp_path_factory.mktemp("original"))):
        train(f"{ENV_CONFIG}.secret_word=b")
    return folder


@pytest.fixture
def project(original, tmp_path, monkeypatch):
    """A copy, so each test also shows that a project can move."""
    monkeypatch.chdir(copy := shutil.copytree(original, tmp_path / "project"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    return copy


def again(*overrides):
    return train(f"{ENV_CONFIG}.secret_word=b", *overrides)


def append(file, text="\n# edited\n"):
    Path(file).write_text(Path(file).read_text() + text)


@pytest.mark.parametrize(
    "name", ["config.yaml", "tokenizer.json", "metrics.jsonl", "run.json", "episodes/val_step_1.jsonl", "secrets.json"]
)
def test_a_folder_with_the_users_own_files_is_refused(project, name):
    (file := project / "results/mine" / name).parent.mkdir(parents=True)
    file.write_text('{"step": 0, "mine": true}\n')
    with pytest.raises((ConfigError, DataError), match=name.partition("/")[0]):
        again("trainer.experiment_name=mine")
    assert contents(project / "results/mine") == {name: b'{"step": 0, "mine": true}\n'}
    assert not (project / "results/mine/.lock").exists()


def test_other_files_may_share_a_runs_folder(project):
    (project / "results/mine").mkdir()
    (project / "results/mine/notes.txt").write_text("keep")
    assert (again("trainer.experiment_name=mine").run_dir / "notes.txt").read_text() == "keep"


def test_history_is_set_aside_when_its_checkpoint_has_gone(project, capsys):
    before = contents(RUN)
    (RUN / "global_step_1").rename("elsewhere")
    again(LONGER)
    kept = {name: content for name, content in before.items() if not name.startswith("global_step_")}
    assert contents(RUN / "abandoned/1") == kept
    assert "set aside in results/run/abandoned/1" in capsys.readouterr().err
    assert [line["step"] for line in read_lines(RUN / "metrics.jsonl")] == [1, 2]
    assert find_runs(Path("results")) == [RUN]


def test_so_is_what_came_after_an_earlier_checkpoint(project):
    again(LONGER, "trainer.max_actor_ckpt_to_keep=null")
    metrics, results = (RUN / "metrics.jsonl").read_bytes(), results_of(RUN)
    assert not (RUN / "abandoned").exists()
    shutil.rmtree(RUN / "global_step_2")
    again(LONGER)
    aside = contents(RUN / "abandoned/1")
    assert aside["metrics.jsonl"] == metrics and results_of(RUN) == results
    assert {name for name in aside if name.endswith("_step_2.jsonl")} == {
        "episodes/train_step_2.jsonl",
        "episodes/val_step_2.jsonl",
    }


def test_a_checkpoints_digests_are_those_of_its_files(original):
    for part in ("actor", "state"):
        files = contents(original / RUN / "global_step_1" / part)
        saved = json.loads(files.pop("digests.json"))
        assert saved == {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


@pytest.mark.large
@pytest.mark.parametrize("name", ["actor/model.safetensors", "state/actor/00000.safetensors", "actor/digests.json"])
def test_a_checkpoint_whose_second_half_is_zeros_is_refused(project, name):
    content = (file := RUN / "global_step_1" / name).read_bytes()
    file.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    before, actor = contents(RUN), RUN / "global_step_1/actor"
    uses = [lambda: again(LONGER), lambda: again(LONGER, ACCEPT)]
    uses.append(lambda: again(LONGER, f"trainer={{experiment_name: branch, resume_from_path: {actor.parent}}}"))
    if name.startswith("actor"):
        uses += [lambda: ragen.evaluate(str(RUN)), lambda: ragen.evaluate_checkpoints(RUN)]
        uses += [lambda: ragen.export(RUN, "whole"), lambda: again("trainer.experiment_name=b", f"model_path={actor}")]
    for use in uses:
        with pytest.raises(DataError, match=f"{name} is damaged.*trainer.accept_changes=all"):
            use()
    assert contents(RUN) == before


def test_a_checkpoint_that_its_owner_has_edited_can_be_accepted(project):
    append(RUN / "global_step_1/actor/config.json", "\n")
    assert again(LONGER, "trainer.accept_changes=all").checkpoint == RUN / "global_step_2/actor"


@pytest.mark.parametrize("name", ["reward.py", "guess.py", "prizes.py", "words.txt"])
def test_an_edited_file_is_refused_by_a_resume_and_by_a_sweep(project, name):
    append(name)
    before, config = contents(RUN), ragen.load_config("tiny", [*SETTINGS, f"{ENV_CONFIG}.secret_word=b"])
    for use in (lambda: again(LONGER), lambda: ragen.train(str(RUN), [LONGER]), lambda: progress_of(config)):
        with pytest.raises(ConfigError, match=f"data:\n  {project / name} has changed\n.*{ACCEPT}"):
            use()
    assert contents(RUN) == before


@pytest.mark.large
def test_an_accepted_edit_takes_effect_is_recorded_and_covers_no_later_one(project, capsys):
    ragen.evaluate(str(RUN))  # which loads the reward as it was
    Path("reward.py").write_text("def compute_score(item):\n    return 7.0\n")
    assert ragen.evaluate(str(RUN))["val-env/episode_score"] == 7
    assert "reward.py has changed since run was trained" in capsys.readouterr().err
    assert again(LONGER, ACCEPT).metrics["train/episode_score"] == 7
    [resume] = json.loads((RUN / "run.json").read_text())["resumes"]
    assert (resume["step"], resume["accepted"]) == (1, [f"{project / 'reward.py'} has changed"])
    again(LONGER)
    append("reward.py")
    with pytest.raises(ConfigError, match=r"reward.py has changed"):
        ragen.train(str(RUN), ["trainer.total_training_steps=3"])


def test_the_inputs_are_the_code_and_data_that_are_played(project):
    files = {
        "kit/__init__.py": "",
        "kit/tools.py": "from . import near\nfrom .deep.far import x\nimport json\ndef look(): ...",
        "kit/near.py": "import kit.tools",
        "kit/deep/far.py": "x = 1",
        "kit/unused.py": "",
        "sets/train.jsonl": '{"question": "1+1", "answer": "#### 2"}',
        "sets/test.jsonl": '{"question": "1+2", "answer": "#### 3"}',
        "calls.txt": "",
        "level_data/1.txt": "",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    overrides = [
        "agent_proxy.tools=[{type: 'kit.tools:look'}]",
        "custom_envs.GSM8K.env_config.data_path=sets",
        "custom_envs.Countdown.env_config.data_path=sets/test.jsonl",
        f"{ENV_CONFIG}={{log_file: calls.txt, data: level_data, mode: sets}}",
    ]
    inputs = inputs_of(ragen.load_config("tiny", [*SETTINGS, *overrides]), ["Guess", "GSM8K"])
    found = {Path(file).relative_to(project).as_posix() for digests in inputs.values() for file in digests}
    assert found == {*files, "guess.py", "prizes.py", "reward.py", "words.txt"} - {
        "kit/unused.py",
        "sets/test.jsonl",
        "calls.txt",
    }


def test_no_setting_is_dropped(project):
    assert "secret_word: b" in (RUN / "config.yaml").read_text()
    assert ragen.evaluate(str(RUN))["val-env/Guess/is_b"] == 1
    with pytest.raises(ConfigError, match="secret_word was b, and is now a"):
        train(LONGER, f"{ENV_CONFIG}.secret_word=a")


def test_a_run_of_format_1_resumes_though_it_had_dropped_a_setting(project):
    (RUN / "config.yaml").write_text((RUN / "config.yaml").read_text().replace("      secret_word: b\n", ""))
    (RUN / "run.json").write_text('{"format_version": 1}')
    again(LONGER)
    assert ragen.evaluate(str(RUN))["val-env/Guess/is_b"] == 1


@pytest.mark.large
@pytest.mark.parametrize("moved", ["project", "run", "format 1"])
def test_paths_lead_where_they_did_from_any_folder(project, tmp_path, monkeypatch, moved):
    run = project / RUN
    if moved == "run":
        run = run.rename(tmp_path / "alone")
    if moved == "format 1":
        (run / "run.json").write_text('{"format_version": 1}')
    monkeypatch.chdir(decoy := write_project(tmp_path / "decoy"))
    (decoy / "words.txt").write_text("one two three")
    assert ragen.evaluate(str(run))["val-env/Guess/lines"] == 2
    assert ragen.evaluate(str(run), [f"{ENV_CONFIG}.words=words.txt"])["val-env/Guess/lines"] == 3
    assert ragen.train(str(run), [LONGER]).metrics["train/Guess/lines"] == 2
    if moved == "project":  # and its own command still resumes it
        monkeypatch.chdir(project)
        again("trainer.total_training_steps=3")
        assert checkpoints_in(RUN) == [RUN / "global_step_3"]
