import asyncio
from unittest import mock

import pytest

from ragen.engine.vllm.arguments import check_arguments
from ragen.engine.vllm.replica import Replica, first_error
from ragen.errors import ConfigError
from tests.support import small_config


def test_the_cause_is_not_an_exception_that_vllm_only_warned_of():
    log = (
        "(EngineCore pid=7) WARNING 12-31 05:54:04 [utils.py:597] Failed to create a linear. Exception: no primitive\n"
        "(EngineCore pid=7) ERROR 12-31 05:54:09 [core.py:1512] RuntimeError: CPU Generator does not use offset\n"
    )
    assert first_error(log) == "RuntimeError: CPU Generator does not use offset"
    assert first_error(log.splitlines()[0]) is None


def test_a_replica_that_cannot_wake_points_to_the_plan(tmp_path):
    replica = Replica.__new__(Replica)  # its constructor takes over the process's output
    replica._llm, replica._log = mock.Mock(**{"wake_up.side_effect": RuntimeError("Call failed")}), tmp_path / "log"
    replica._log.write_text("RuntimeError: CUDA Error: out of memory\n")
    with pytest.raises(ConfigError, match=r"out of memory\. .*`ragen plan`.*lora\.rank"):
        asyncio.run(replica.wake(["weights"]))


@pytest.mark.parametrize("name", ["tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size"])
def test_a_replica_cannot_be_given_more_workers_than_a_transfer_waits_for(name):
    with pytest.raises(ConfigError, match=f"RAGEN sets vLLM's {name} itself"):
        check_arguments(small_config(f"+actor_rollout_ref.rollout.engine_kwargs.{name}=2"))
