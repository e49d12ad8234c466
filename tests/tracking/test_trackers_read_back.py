"""One run, trained to step 2 and then resumed to step 3, as each tracker's real client recorded it."""

import json
import os
from types import SimpleNamespace

import pytest

import ragen
from ragen.tracking.episodes import read_episodes
from tests.support import LOOPBACK, ROOT, SMALL_RUN, read_lines, run_cut_off
from tests.tracking import written
from tests.tracking.services import KEYS

pytestmark = pytest.mark.large
LOGGERS = "trainer.logger=[console,wandb,swanlab,tensorboard,axiom]"


@pytest.fixture(scope="module")
def tracked(tmp_path_factory, hosted):
    folder = tmp_path_factory.mktemp("tracked")
    overrides = [*SMALL_RUN, LOGGERS, f"trainer.local_log_dir={folder}", "trainer.experiment_name=lake"]
    overrides += [
        "trainer.project_name=ice",
        "trainer.generations_to_log_to_wandb.val=3",
        "trainer.logger_timeout_s=120",
    ]
    with hosted(folder) as services, pytest.MonkeyPatch.context() as patch:
        patch.setenv("WANDB_MODE", "offline")
        patch.setenv("SWANLAB_MODE", "local")
        ragen.train("tiny", overrides)
        run = ragen.train("tiny", [*overrides, "trainer.total_training_steps=3"]).run_dir
    assert services["wandb"].requests == services["swanlab"].requests == []
    steps = {line.pop("step"): line for line in read_lines(run / "metrics.jsonl")}
    assert list(steps) == [0, 1, 2, 3]
    steps = {step: {name: value for name, value in line.items() if value is not None} for step, line in steps.items()}
    return SimpleNamespace(run=run, steps=steps, axiom=services["axiom"], id=(run / "trackers/run_id").read_text())


def first_validated(run, step):
    return list(read_episodes(run / "episodes" / f"val_step_{step}.jsonl"))[:3]


def test_wandb_has_every_metric_in_one_run(tracked):
    starts = written.wandb_records(tracked.run, "run")
    assert [(run.run_id, run.project, run.display_name) for run in starts] == [(tracked.id, "ice", "lake")] * 2
    config = {item.key: json.loads(item.value_json) for item in starts[-1].config.update}
    assert config["trainer"]["total_training_steps"] == 3
    rows = written.wandb_rows(tracked.run)
    assert [(row["_step"], row["step"]) for row in rows] == [(0, 0), (1, 1), (2, 2), (3, 3)]
    for row, metrics in zip(rows, tracked.steps.values(), strict=True):
        assert {name: row[name] for name in metrics} == metrics


def test_wandb_has_a_table_of_generations_for_each_validation(tracked):
    rows = [row for row in written.wandb_rows(tracked.run) if "val/generations.path" in row]
    assert [row["step"] for row in rows] == [0, 2, 3]
    for row in rows:
        (file,) = tracked.run.glob(f"trackers/wandb/offline-run-*/files/{row['val/generations.path']}")
        table = json.loads(file.read_text())
        assert table["columns"] == ["step", "tag", "seed", "outcome", "score", "transcript"]
        for cells, episode in zip(table["data"], first_validated(tracked.run, row["step"]), strict=True):
            assert cells[:5] == [row["step"], "FrozenLake", episode.seed, episode.outcome, episode.score]
            assert all(turn.observation in cells[5] and turn.text in cells[5] for turn in episode.turns)


def test_swanlab_has_every_metric_and_the_generations_in_one_run(tracked):
    starts = written.swanlab_records(tracked.run, "start")
    assert [(run.id, run.project, run.name) for run in starts] == [(tracked.id, "ice", "lake")] * 2
    assert written.swanlab_steps(tracked.run) == tracked.steps
    media = written.swanlab_records(tracked.run, "media")
    assert [(entry.key, entry.step) for entry in media] == [("val/generations", step) for step in (0, 2, 3)]
    for item, episode in zip(media[-1].value.items, first_validated(tracked.run, 3), strict=True):
        (file,) = tracked.run.glob(f"trackers/swanlab/run-*/media/text/{item.filename}")
        assert f"seed {episode.seed}: {episode.outcome}" in item.caption and episode.turns[-1].text in file.read_text()


def test_tensorboard_has_every_metric_and_shows_replies_verbatim(tracked):
    events = written.tensorboard_events(tracked.run)
    for name in {name for metrics in tracked.steps.values() for name in metrics}:
        logged = {step: metrics[name] for step, metrics in tracked.steps.items() if name in metrics}
        assert dict(written.tensorboard_series(events, name)) == pytest.approx(logged, rel=1e-6)
    texts = dict(written.tensorboard_series(events, "val/generations"))
    assert list(texts) == [0, 2, 3]
    assert b"<answer>" in texts[3] and all(line.startswith(b"    ") for line in texts[3].splitlines())


def test_axiom_received_every_metric_and_the_course_of_the_run(tracked):
    axiom = tracked.axiom
    assert set(axiom.requests) == {("/v1/datasets/ice/ingest", f"Bearer {KEYS['AXIOM_TOKEN']}")}
    assert {(event["run_id"], event["run"], event["service"]) for event in axiom.events} == {
        (tracked.id, "lake", "ragen")
    }
    received = [(event["step"], event["name"], event["value"]) for event in axiom.named("metric")]
    assert received == [(step, *metric) for step, metrics in tracked.steps.items() for metric in metrics.items()]
    course = " ".join(f"{event['event']}@{event['step']}" for event in axiom.events if event["event"] != "metric")
    assert course == (
        "training_start@0 evaluation_complete@0 training_step@1 training_step@2 evaluation_complete@2 "
        "checkpoint_saved@2 training_complete@2 "
        "training_start@2 training_step@3 evaluation_complete@3 checkpoint_saved@3 training_complete@3"
    )
    assert axiom.named("training_step")[-1]["reward"] == tracked.steps[3]["train/episode_score"]
    assert axiom.named("evaluation_complete")[-1]["success"] == tracked.steps[3]["val-env/success"]


def test_with_no_login_each_warns_once_and_contacts_nobody(tmp_path):
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith(("AXIOM", "WANDB", "SWANLAB"))
    }
    train = [ROOT / "train.py", "--config-name", "tiny", *SMALL_RUN, LOGGERS, "trainer.logger_timeout_s=120"]
    result, addresses = run_cut_off(*train, cwd=tmp_path, env=variables | {"HOME": str(tmp_path)})
    assert addresses <= LOOPBACK
    warnings = sorted(line for line in (result.stdout + result.stderr).splitlines() if line.startswith("warning"))
    assert [line.split(": ")[1] for line in warnings] == ["axiom", "swanlab", "wandb"]
    assert all("there is no login" in line for line in warnings)
    (run,) = (tmp_path / "results").iterdir()
    assert [row["step"] for row in written.wandb_rows(run)] == list(written.swanlab_steps(run)) == [0, 1, 2]
