import pytest

from tests.workers.samplers.contract import Contract, Players, opened

LORA = ["actor_rollout_ref.rollout.name=torch", "lora.rank=4", "lora.alpha=16"]


class TestBuiltIn(Contract):
    @pytest.fixture(scope="class")
    @classmethod
    def session(cls, tmp_path_factory):
        # With lag, the decoder has a copy of the weights, and so one that an update can be withheld from.
        with opened(tmp_path_factory.mktemp("run"), "actor_rollout_ref.rollout.name=torch", "trainer.max_lag=1") as own:
            yield own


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
