import pytest
import torch

from ragen.errors import RagenError
from ragen.workers.fsdp_workers import Worker
from tests.workers.rollout_backends.contract import Contract, Players, learn, opened

LORA = ["actor_rollout_ref.rollout.name=torch", "lora.rank=4", "lora.alpha=16"]


class TestBuiltIn(Contract):
    @pytest.fixture(scope="class")
    @classmethod
    def session(cls, tmp_path_factory):
        # With lag, the decoder has a copy of the weights, and so one that an update can be withheld from.
        with opened(tmp_path_factory.mktemp("run"), "actor_rollout_ref.rollout.name=torch", "trainer.max_lag=1") as own:
            yield own


@pytest.mark.parametrize("overrides", [[], LORA], ids=["whole", "lora"])
def test_an_update_that_is_too_small_to_see_and_is_not_copied_stops_the_run(tmp_path, monkeypatch, overrides):
    def faulty(worker, version, publish=Worker.publish_weights):
        weights = [own for name, own in worker.decoder.policy.named_parameters() if "1.mlp.up" in name]
        old = [weight.clone() for weight in weights]
        publish(worker, version)
        torch._foreach_copy_(weights, old)

    settings = "actor_rollout_ref.rollout.name=torch", "trainer.max_lag=1", "actor_rollout_ref.actor.optim.lr=1e-7"
    with opened(tmp_path, *settings, *overrides) as session:
        learn(session)
        monkeypatch.setattr(Worker, "publish_weights", faulty)
        name = r"model\.layers\.1\.mlp\.up_proj"
        with pytest.raises(RagenError, match=f"did not take version 2 of the weights: it has old values of {name}"):
            learn(session)


class TestPlayersOnTheActorThatIsTrained(Players):
    """With one rank and no lag, adapters share the very weights of the actor."""

    @pytest.fixture(scope="class")
    @classmethod
    def session(cls, tmp_path_factory):
        with opened(tmp_path_factory.mktemp("run"), *LORA) as own:
            yield own


@pytest.mark.large
class TestPlayersOnTwoRanks(Players):
    @pytest.fixture(scope="class")
    @classmethod
    def session(cls, tmp_path_factory):
        on_ray = ["trainer.launcher=ray", "trainer.n_gpus_per_node=2", "trainer.max_lag=1"]
        with opened(tmp_path_factory.mktemp("run"), *LORA, *on_ray) as own:
            yield own
