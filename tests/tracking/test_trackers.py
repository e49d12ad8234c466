"""The trackers against stand-ins for their servers, fed by hand in place of training."""

import json
import logging
import math
import time

import psutil
import pytest

from ragen.errors import ConfigError
from ragen.tracking.trackers import group
from ragen.tracking.trackers.axiom_client import _connect
from ragen.tracking.trackers.group import MAX_CHARS, Trackers, check_trackers, choose_generations
from tests.support import is_alive, made_up_group, made_up_turn, run_python, small_config
from tests.tracking import written
from tests.tracking.services import KEYS, Axiom

HOSTED = ["wandb", "swanlab", "axiom"]


def trackers_of(run, *names, timeout_s=120):
    config = small_config(f"trainer.logger=[{','.join(names)}]", f"trainer.logger_timeout_s={timeout_s}")
    return Trackers(config, run)


def log_steps(trackers, *steps, reward=1.0):
    trackers.begin(steps[0] - 1)
    for step in steps:
        trackers.log(step, {"reward": reward * step})


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


def hosts_of(run):
    return [p for p in psutil.process_iter(["cmdline"]) if any(str(run) in word for word in p.info["cmdline"] or ())]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.large
def test_a_resumed_run_is_the_same_run_on_each_server(tmp_path, services, caplog):
    for steps in [(1, 2), (3,)]:
        with trackers_of(tmp_path, *HOSTED) as trackers:
            log_steps(trackers, *steps)
    run_id = (tmp_path / "trackers" / "run_id").read_text()
    assert warnings_in(caplog) == []
    assert list(services["wandb"].runs) == [run_id] and services["swanlab"].runs == [run_id] * 2
    assert [(row["_step"], row["reward"]) for row in services["wandb"].history] == [(1, 1), (2, 2), (3, 3)]
    assert [(point["index"], point["data"]) for point in services["swanlab"].scalars] == [(1, 1), (2, 2), (3, 3)]
    assert [(e["run_id"], e["value"]) for e in services["axiom"].named("metric")] == [(run_id, n) for n in (1, 2, 3)]


@pytest.mark.large
def test_steps_that_are_done_again_are_not_dropped(tmp_path, services, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    with trackers_of(tmp_path, "wandb", "tensorboard") as trackers:
        log_steps(trackers, 1, 2, 3)
        log_steps(trackers, 2, reward=10)  # a worker died, and the last checkpoint is that of step 1
    assert written.tensorboard_series(written.tensorboard_events(tmp_path), "reward") == [(1, 1), (2, 20)]
    rows = [(row["_step"], row["step"], row["reward"]) for row in written.wandb_rows(tmp_path)]
    assert rows == [(1, 1, 1), (2, 2, 2), (3, 3, 3), (4, 2, 20)]


@pytest.mark.large
def test_swanlab_ends_with_a_run_that_holds_only_the_steps_that_count(tmp_path, services, caplog):
    def keep(*rewards):
        lines = (json.dumps({"step": step, "reward": reward}) + "\n" for step, reward in enumerate(rewards, 1))
        (tmp_path / "metrics.jsonl").write_text("".join(lines))

    swanlab = services["swanlab"]
    with trackers_of(tmp_path, "swanlab") as trackers:
        log_steps(trackers, 1, 2, 3)
    keep(1)  # the run was killed, and the last checkpoint is that of step 1
    with trackers_of(tmp_path, "swanlab") as trackers:
        log_steps(trackers, 2, 3, reward=10)
        wait_until(lambda: len(swanlab.runs) == 2)
        keep(1, 20)  # a worker died
        log_steps(trackers, 3, reward=100)
    keep(1, 20, 300)
    with trackers_of(tmp_path, "swanlab") as trackers:
        log_steps(trackers, 4)
    assert len(set(swanlab.runs)) == 3 and swanlab.runs[-1] == swanlab.runs[-2] and warnings_in(caplog) == []
    assert [(point["index"], point["data"]) for point in swanlab.scalars] == [
        *((1, 1), (2, 2), (3, 3)),
        *((1, 1), (2, 20), (3, 30)),
        *((1, 1), (2, 20), (3, 300), (4, 4)),
    ]


@pytest.mark.large
@pytest.mark.parametrize("fault", [401, 503, "hang"])
def test_a_server_that_is_down_costs_one_warning_and_no_steps(tmp_path, services, caplog, fault):
    for service in services.values():
        service.fault = fault
    with trackers_of(tmp_path, *HOSTED, timeout_s=30) as trackers:
        log_steps(trackers, 1, 2)
        wait_until(lambda: len(warnings_in(caplog)) >= len(HOSTED))
        services["axiom"].closing.set()  # or it would hang again at the end, for the whole timeout
        trackers.log(3, {"reward": 3})
    assert sorted(warning.split(":")[0] for warning in warnings_in(caplog)) == sorted(HOSTED)
    assert [row["step"] for row in written.wandb_rows(tmp_path)] == list(written.swanlab_steps(tmp_path)) == [1, 2, 3]
    assert not any(key in caplog.text for key in KEYS.values())


def test_a_tracker_that_does_not_finish_in_time_is_ended(tmp_path, services, caplog):
    services["axiom"].fault = "hang"
    with trackers_of(tmp_path, "axiom", timeout_s=1) as trackers:
        log_steps(trackers, 1)
    (warning,) = warnings_in(caplog)
    assert "did not finish in trainer.logger_timeout_s=1" in warning
    wait_until(lambda: not any(map(is_alive, hosts_of(tmp_path))))


def test_training_goes_on_while_a_server_hangs(tmp_path, services, caplog):
    axiom = services["axiom"]
    axiom.fault = "hang"
    with trackers_of(tmp_path, "axiom", timeout_s=3600) as trackers:
        log_steps(trackers, 1)
        wait_until(lambda: axiom.requests)
        for step in range(2, 302):  # far more than a pipe would hold
            trackers.log(step, {f"metric/{number}": 0.5 for number in range(100)})
        assert (len(axiom.requests), axiom.events, warnings_in(caplog)) == (1, [], [])
        axiom.fault = None
        axiom.closing.set()
    assert len(axiom.named("metric")) == 1 + 300 * 100 and axiom.events[-1]["event"] == "training_complete"


def test_a_tracker_that_dies_costs_one_warning(tmp_path, services, caplog):
    with trackers_of(tmp_path, "axiom") as trackers:
        log_steps(trackers, 1)
        wait_until(lambda: services["axiom"].named("metric"))
        (host,) = hosts_of(tmp_path)
        host.kill()
        wait_until(lambda: warnings_in(caplog))
        trackers.log(2, {"reward": 2})
    (warning,) = warnings_in(caplog)
    assert warning.startswith("axiom: its process ended") and "client.log" in warning


def test_a_folder_that_cannot_be_written_costs_one_warning(tmp_path, services, caplog):
    (tmp_path / "trackers").write_text("in the way")
    with trackers_of(tmp_path, "tensorboard") as trackers:
        log_steps(trackers, 1, 2)
    (warning,) = warnings_in(caplog)
    assert warning.startswith("tensorboard: cannot be started")


def test_a_failure_is_reported_without_its_keys_and_still_raised(tmp_path, services):
    with pytest.raises(RuntimeError), trackers_of(tmp_path, "axiom") as trackers:
        log_steps(trackers, 1, reward=math.nan)
        raise RuntimeError(f"no such key as {KEYS['WANDB_API_KEY']}")
    *_, metric, ending = services["axiom"].events
    assert metric["value"] is None
    assert (ending["event"], ending["error"]) == ("training_error", "RuntimeError: no such key as $WANDB_API_KEY")


def test_the_steps_of_a_killed_run_still_arrive(tmp_path, services):
    program = f"""
import os, pathlib, ragen
from ragen.tracking.trackers.group import Trackers
trackers = Trackers(ragen.load_config("tiny", ["trainer.logger=[axiom]"]), pathlib.Path({str(tmp_path)!r}))
trackers.begin(0)
trackers.log(1, dict(reward=0.5))
os.kill(os.getpid(), 9)
"""
    assert run_python("-c", program).returncode == -9
    wait_until(lambda: not any(map(is_alive, hosts_of(tmp_path))))
    assert [event["event"] for event in services["axiom"].events] == ["training_start", "metric", "training_error"]


def test_a_tracker_that_joins_at_a_resume_gets_the_earlier_steps(tmp_path, services):
    (tmp_path / "metrics.jsonl").write_text("".join(json.dumps({"step": n, "reward": n}) + "\n" for n in (1, 2)))
    with trackers_of(tmp_path, "axiom") as trackers:
        log_steps(trackers, 3)
    assert [(event["step"], event["value"]) for event in services["axiom"].named("metric")] == [(1, 1), (2, 2), (3, 3)]


def test_a_tracker_that_sat_out_a_start_gets_the_steps_that_it_missed(tmp_path, services):
    with trackers_of(tmp_path, "axiom") as trackers:
        log_steps(trackers, 1)
    (tmp_path / "metrics.jsonl").write_text("".join(json.dumps({"step": n, "reward": n}) + "\n" for n in (1, 2)))
    with trackers_of(tmp_path, "axiom") as trackers:
        log_steps(trackers, 3)
    assert [event["step"] for event in services["axiom"].named("metric")] == [1, 2, 3]


def test_a_dataset_in_another_region_is_named_and_then_reached_through_its_edge(
    tmp_path, services, monkeypatch, caplog
):
    regions = "dataset region: cloud.eu-central-1.aws, deployment region: cloud.us-east-1.aws"
    refusal = {"code": 400, "message": f"ingest is only allowed into datasets in the primary region: {regions}"}
    services["axiom"].answer = lambda path, body: (400, refusal)
    with trackers_of(tmp_path, "axiom") as trackers:
        log_steps(trackers, 1)
    (warning,) = warnings_in(caplog)
    assert "Set AXIOM_EDGE=eu-central-1.aws.edge.axiom.co" in warning
    with Axiom() as edge:
        monkeypatch.setenv("AXIOM_EDGE_URL", edge.url)
        with trackers_of(tmp_path, "axiom") as trackers:
            log_steps(trackers, 2)
    assert edge.requests[0][0].startswith("/v1/ingest/") and [event["step"] for event in edge.named("metric")] == [2]


def test_an_edge_may_be_named_by_its_domain(services, monkeypatch):
    monkeypatch.setenv("AXIOM_EDGE", "127.0.0.1:1")
    assert _connect(KEYS["AXIOM_TOKEN"], 1)._get_edge_ingest_url("ice") == "https://127.0.0.1:1/v1/ingest/ice"


def test_a_tracker_that_is_not_installed_is_refused_with_its_extra(monkeypatch, tmp_path):
    (tmp_path / "only_logs").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(group.LIBRARIES, "wandb", "only_logs")
    with pytest.raises(ConfigError, match=r"setup_ragen\.sh wandb "):
        check_trackers(small_config("trainer.logger=[wandb,tensorboard]"))


def test_generations_cover_tags_then_tasks_then_repeats():
    groups = [made_up_group(1, 2, tag="A"), made_up_group(3, 4, tag="A"), made_up_group(5, 6, tag="B")]
    assert [generation["score"] for generation in choose_generations(groups, 5)] == [1, 5, 3, 6, 2]
    assert choose_generations(groups, 0) == []


def test_a_long_transcript_keeps_both_its_ends():
    turns = [made_up_turn(saw="first \ud83d"), made_up_turn(saw="x" * MAX_CHARS), made_up_turn(saw="last")]
    (generation,) = choose_generations([made_up_group(turns)], 1)
    text = generation["transcript"].encode().decode()
    assert "first ?" in text and "last" in text and "characters left out" in text and len(text) < MAX_CHARS + 100
