"""A learner's step and its snapshots, on the meta device where a GPU would show a fault that the CPU hides."""

import functools
import sys

import pytest
import torch

from ragen.algo.losses import actor_loss, critic_loss
from ragen.model.tree import Pack, pack_turns
from ragen.workers.fsdp_workers import MOMENTS, Learner
from ragen.workers.hardware import Hardware
from ragen.workers.sharding import Rank
from ragen.workers.snapshots import load_learner, save_learner
from tests.support import small_config, small_critic, small_policy
from tests.workers.tensors import MetaAsGpu
from tests.workers.test_group import TURNS, targets_for

ON_DEVICE, OFFLOADED = (f"actor_rollout_ref.actor.fsdp_config.optimizer_offload={flag}" for flag in ("false", "true"))


@pytest.fixture(autouse=True)
def fused_adam_on_meta(monkeypatch):
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda weight: None)


def learner_on(device, network, config):
    rank = Rank(0, Hardware("cpu", 1, 1, "float32"), "")
    rank.device = network.device = torch.device(device)
    actor = config.actor_rollout_ref.actor
    return Learner(network.to(device), actor, actor.fsdp_config, rank), rank


def passes_with_padding(budget=80):
    packs = [*pack_turns(TURNS, budget)[0], Pack.empty()]
    return [(pack, targets_for(TURNS).select(torch.as_tensor(pack.places))) for pack in packs]


@pytest.mark.parametrize("loss", ["ppo", "gspo", "cispo", "reinforce", "sft", "critic"])
def test_a_step_with_padding_runs_on_a_device_and_waits_for_it_only_at_the_end(loss):
    is_critic = loss == "critic"
    config = small_config(f"algorithm.policy_loss={'ppo' if is_critic else loss}")
    learner, _ = learner_on("meta", small_critic() if is_critic else small_policy(), config)
    function, passes, reads_so_far = critic_loss if is_critic else actor_loss, passes_with_padding(), []

    def counting(output, targets):
        reads_so_far.append(device.reads)
        return function(config, output, targets)

    with MetaAsGpu() as device:
        report = learner.step(passes, counting)
    assert [len(output) for output in report.outputs] == [len(pack.places) for pack, _ in passes]
    assert len(passes) > 3 and reads_so_far == [0] * len(passes)


def test_an_offloaded_optimiser_has_one_weights_state_on_the_device_at_a_time():
    config = small_config(OFFLOADED)
    learner, _ = learner_on("meta", small_policy(), config)
    counts = []

    def count(optimizer, *_):
        counts.append(sum(state["exp_avg"].is_meta for state in optimizer.state.values() if state))

    learner.optimizer.register_step_post_hook(count)
    with MetaAsGpu():
        for _ in range(2):
            learner.step(passes_with_padding(8192), functools.partial(actor_loss, config))
    assert counts == [1] * 2 * len(learner.trained)
    assert all(state[part].is_cpu for state in learner.optimizer.state.values() for part in MOMENTS)


def test_stepping_a_weight_at_a_time_gives_the_same_weights():
    config, weights = small_config(), []
    for resting in (torch.device("cpu"), torch.device("cpu", 0)):  # to PyTorch, the second is another device
        learner, _ = learner_on("cpu", small_policy(), config)
        learner.moments_device = resting
        for _ in range(3):
            learner.step(passes_with_padding(8192), functools.partial(actor_loss, config))
        weights.append(learner.network.state_dict())
    torch.testing.assert_close(*weights, atol=0, rtol=0)


@pytest.mark.parametrize(("setting", "resting"), [(ON_DEVICE, "meta"), (OFFLOADED, "cpu")])
def test_a_resumed_optimiser_rests_where_it_is_set_to(tmp_path, setting, resting):
    config = small_config(setting)
    trained, rank = learner_on("cpu", small_policy(), config)
    trained.step(passes_with_padding(8192), functools.partial(actor_loss, config))
    save_learner(trained, rank, tmp_path, with_weights=True)

    resumed, rank = learner_on("meta", small_policy(), config)
    load_learner(resumed, rank, tmp_path, None)
    states = [resumed.optimizer.state[weight] for weight in resumed.trained.values()]
    assert {state[part].device.type for state in states for part in MOMENTS} == {resting}
    with MetaAsGpu():
        resumed.step(passes_with_padding(8192), functools.partial(actor_loss, config))
