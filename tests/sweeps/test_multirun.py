"""Hydra's multirun: the folders of its jobs, and what a sweeper that searches is told."""

import json
import re
from pathlib import Path

import pytest
from hydra.core.override_parser.types import Quote, QuotedString

from ragen.settings.sweeps import label_of
from ragen.sweeps.multirun import Multirun
from ragen.sweeps.sweep import SweepResult
from tests.manual.commands import ragen
from tests.support import SMALL_RUN, read_lines, run_python

# Hydra loads sweepers only from this package. This one tries the given values, and records what each job returned.
SWEEPER = """
import json, pathlib
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper

class Recorder(Sweeper):
    def __init__(self, direction):
        pass

    def setup(self, **context):
        self.launcher = Plugins.instance().instantiate_launcher(**context)

    def sweep(self, arguments):
        jobs = [self.launcher.launch([[*arguments, f"trainer.seed={seed}"]], 0)[0] for seed in (1, 2, 1)]
        pathlib.Path("returned.json").write_text(json.dumps([job.return_value for job in jobs]))

node = {"_target_": f"{__name__}.Recorder", "direction": "minimize"}
ConfigStore.instance().store(group="hydra/sweeper", name="recorder", node=node)
"""


@pytest.fixture
def jobs_of(tmp_path, monkeypatch):
    """The jobs of a grid, which are not run."""
    found = {}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Multirun, "run", lambda self, *_: found.update(self.jobs) or SweepResult(tmp_path))
    return lambda *arguments: ragen("train", "-m", *arguments) or found


def test_a_grid_can_vary_a_users_config_group(jobs_of, tmp_path):
    (tmp_path / "env").mkdir()
    for name, turns in {"a": 3, "b": 4}.items():
        (tmp_path / "env" / f"{name}.yaml").write_text(f"# @package _global_\nagent_proxy: {{max_turn: {turns}}}")
    (tmp_path / "mine.yaml").write_text("defaults: [tiny, {env: a}, {algorithm: grpo}, _self_]")
    jobs = jobs_of("--config-name", "mine.yaml", "env=glob(*)", "algorithm=gspo,cispo")
    assert {name: (job.agent_proxy.max_turn, job.algorithm.policy_loss) for name, job in jobs.items()} == {
        f"env-{name}_algorithm-{loss}": (turns, loss)
        for name, turns in (("a", 3), ("b", 4))
        for loss in ("gspo", "cispo")
    }


def test_hydras_record_of_a_sweep_is_private(jobs_of, tmp_path):
    jobs_of("--config-name", "tiny", "trainer.seed=1,2")
    [record] = tmp_path.glob("results/.sweeps/*/multirun.yaml")
    assert record.parent.stat().st_mode & 0o777 == 0o700


def test_any_text_gives_each_job_a_plain_folder_of_its_own(jobs_of, tmp_path):
    seen = {}
    alike = (f"{'a' * 100}{number}" for number in range(70_000))
    twin = next(text for text in alike if seen.setdefault(label_of({"system": text}), text) != text)
    texts = ["../../up", "/root", "a $(b) *\x1b", "猫" * 100, twin, seen[label_of({"system": twin})]]
    values = ",".join(
        text if text.isalnum() and text.isascii() else QuotedString(text, Quote.single).with_quotes() for text in texts
    )
    jobs = jobs_of("--config-name", "tiny", f"ctx_manager.prompts.system={values}")
    assert [job.ctx_manager.prompts.system for job in jobs.values()] == texts
    folders = {Path(job.trainer.experiment_name) for job in jobs.values()}
    assert len(folders) == len(texts) and len({folder.parent for folder in folders}) == 1
    for folder in folders:
        assert re.fullmatch(r"system-[\w.-]+", folder.name)
        (tmp_path / folder).mkdir(parents=True)


@pytest.mark.large
def test_a_sweeper_gets_each_jobs_objective_and_no_job_trains_twice(tmp_path):
    (tmp_path / "hydra_plugins").mkdir()
    (tmp_path / "hydra_plugins" / "recorder.py").write_text(SWEEPER)

    def search(*arguments):
        command = "train", "--config-name", "tiny", *SMALL_RUN, "-m", "hydra/sweeper=recorder", *arguments
        said = run_python("-m", "ragen.cli", *command, cwd=tmp_path)
        return said.stdout.count("step 2/2"), said.stderr or json.loads((tmp_path / "returned.json").read_text())

    trained, returned = search()
    [sweep] = tmp_path.glob("results/tiny-*")
    last = [read_lines(sweep / f"seed-{seed}" / "metrics.jsonl")[-1] for seed in (1, 2, 1)]
    assert (trained, returned) == (2, [1 - line["val-env/success"] for line in last])
    assert search("hydra.sweeper.direction=maximize") == (0, [line["val-env/success"] for line in last])
    names = ["actor/entropy", "train/success"]
    assert search(*(f"--objective={name}" for name in names)) == (0, [[line[name] for name in names] for line in last])
    _, error = search("--objective", "actor/entrpy")
    assert "Did you mean 'actor/entropy'?" in error and "Traceback" not in error
