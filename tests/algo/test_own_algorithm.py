import pytest
import torch

import ragen
from ragen.algo.batch import Batch
from ragen.algo.losses import Targets, actor_loss
from ragen.algo.registry import run_estimator
from ragen.errors import RagenError
from tests.support import ROOT, SMALL_RUN, made_up_group, small_config

BATCH = Batch([made_up_group(0, 100, 1, 1), made_up_group(5, 5, number=1)])


def test_the_examples_estimator_ranks_within_groups():
    config = small_config(f"algorithm.adv_estimator={ROOT}/examples/own_algorithm.py:rank_credit")
    assert run_estimator(BATCH, config).advantages.tolist() == [-0.75, 0.75, 0, 0, 0, 0]


@pytest.mark.large
def test_the_example_trains_on_ray_and_its_option_reaches_the_workers(tmp_path, monkeypatch):
    def loss(*overrides):
        bandit = "es_manager.train.env_configs.tags=[Bandit]", "trainer.total_training_steps=1"
        settings = [*SMALL_RUN, *bandit, f"trainer.local_log_dir={tmp_path}", *overrides]
        return ragen.train("examples/own_algorithm.yaml", settings).metrics["actor/pg_loss"]

    monkeypatch.chdir(ROOT)
    assert loss("algorithm.options.blame=1") == pytest.approx(0, abs=1e-6)
    assert loss("trainer.launcher=ray") < -1e-3


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return batch.scores()[:2]", r"one value for each of 6 tokens, not the shape \[2\].*batch.episode"),
        ("pass", "not a NoneType"),
        ("return 1 / 0", r"ZeroDivisionError: division by zero \(mine.py:2\)"),
    ],
)
def test_a_faulty_estimator_is_named_with_its_fault(tmp_path, body, message):
    (tmp_path / "mine.py").write_text(f"def estimate(batch, config):\n    {body}\n")
    with pytest.raises(RagenError, match=f"mine.py:estimate .*{message}"):
        run_estimator(BATCH, small_config(f"algorithm.adv_estimator={tmp_path}/mine.py:estimate"))


def own_loss(tmp_path, source):
    (tmp_path / "mine.py").write_text(f"loss = lambda {source}\n")
    logprobs, ones = torch.tensor([-1.0, -3.0], requires_grad=True), torch.ones(2)
    config = small_config(f"algorithm.policy_loss={tmp_path}/mine.py:loss")
    return actor_loss(config, (logprobs, logprobs.exp()), Targets(ones / 2, ones, ones, ones, logprobs.detach()))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("p, t, c: -t.old_logprobs * t.advantages", "gives no gradient"),
        ("p, t, c: -p.mean()", "Do not average"),
        ("p, t: -p", r"must take the arguments \(logprobs, targets, config\)"),
        ("p, t, c: (-p, {'m': 'high'})", "'m' of .*not a str"),
        ("p, t, c: (-p, 3)", "a dict of values to log"),
    ],
)
def test_a_faulty_loss_is_named_with_its_fault(tmp_path, source, message):
    with pytest.raises(RagenError, match=message):
        own_loss(tmp_path, source)


def test_a_loss_can_log_single_numbers(tmp_path):
    _, stats = own_loss(tmp_path, "p, t, c: (-p, {'number': p.mean().item(), 'tensor': p.min(), 'each': p})")
    assert [stats[name].tolist() for name in ("number", "tensor", "each")] == [[-2, -2], [-3, -3], [-1, -3]]
