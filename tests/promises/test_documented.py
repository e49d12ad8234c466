"""The Python names that the docs show exist, and take the calls that the docs make. Other names may change."""

import dataclasses
import inspect
import pkgutil
import re

import pytest

from ragen.algo.batch import Batch
from tests.support import made_up_group

# Each entry is a member, or a call: `_` stands for a positional argument, and a word for a keyword.
DOCUMENTED = {
    "algo.batch.Batch": "scores() lengths() rewards_by_turn() states() rewards()",
    "algo.losses.Targets": "advantages returns turn old_logprobs sampler_logprobs ref_logprobs",
    "engine.api.engine": "ApiEngine(_)",
    "engine.api.engine.ApiEngine": "generate(_) metrics() close()",
    "engine.interface": "Message(_,_) Request(_,_,seed,messages) Sampling(_)",
    "env": "make(_,size) REGISTERED_ENVS",
    "env.base": "StepResult",
    "env.base.BaseDiscreteActionEnv": "reset(seed) step(_) render() action_names() legal_actions() legend() close()",
    "env.base.BaseLanguageBasedEnv": "reset(seed) step(_) render() legend() close()",
    "env.data": "Column(_) Column(_,aliases) DatasetConfig() TaskPool(_,key,source) once_per_process(_)",
    "env.data.DatasetConfig": "source()",
    "env.data.TaskPool": "pick(_,_)",
    "env.diplomacy": "DiplomacyEnv(_) DiplomacyEnvConfig(horizon)",
    "env.forms": "Form FreeText(until,max_tokens) OneOf(options) Lines(slots,count) Repeat(parts,most,least)",
    "env.multi_agent": "SeatStep(_,_,_) SeatStep(reward,done,info)",
    "env.multi_agent.BaseMultiAgentEnv": "reset(seed) active_seats() render(_) step(_) standings() legend(_) fork()",
    "env.sandbox": "run_python(_,stdin) Sandbox(_,_,readable) Limits(seconds,memory_mb,processes,output_kb)",
    "env.sandbox.Sandbox": "run(_,files) start(_)",
    "errors": "RagenError ConfigError",
    "llm_agent.parsers": "Reading(_,_,_) Reading(text,reward,feedback)",
    "rollout": "Group as_ids(_)",
    "rollout.Episode": "id group tag seed policy reward penalty score outcome error metrics turns last_observation",
    "rollout.Reply": "written",
    "rollout.Turn": "observation text actions tool_calls reward penalty info notes reward_parts candidates",
    "settings.schema": "Config",
    # The original RAGEN's four main classes keep their modules and the names of their methods.
    "llm_agent.agent_proxy.LLMAgentProxy": "rollout(val)",
    "llm_agent.ctx_manager.ContextManager": "get_lm_inputs get_env_inputs formulate_rollouts",
    "llm_agent.es_manager.EnvStateManager": "reset(seed) step get_rollout_states() close()",
    "trainer.agent_trainer": "RayAgentTrainer(_)",
    "trainer.agent_trainer.RayAgentTrainer": "fit()",
    "trainer.agent_trainer.TrainResult": "run_dir checkpoint metrics",
}


@pytest.mark.parametrize("path", DOCUMENTED)
def test_a_documented_name_takes_the_documented_calls(path):
    owner = pkgutil.resolve_name(f"ragen.{path}")
    fields = {field.name for field in dataclasses.fields(owner)} if dataclasses.is_dataclass(owner) else set()
    for name, call in re.findall(r"(\w+)(\(.*?\))?", DOCUMENTED[path]):
        assert name in fields or hasattr(owner, name), name
        if call:
            words = ["_"] * inspect.isclass(owner) + re.findall(r"\w+", call)  # a method takes `self` first
            keywords = dict.fromkeys(word for word in words if word != "_")
            inspect.signature(getattr(owner, name)).bind(*[None] * words.count("_"), **keywords)


def test_a_batch_has_its_documented_fields():
    fields = {"episodes", "group_of_episode", "turns", "episode_of_turn", "turn", "episode", "group", "values"}
    assert fields <= vars(Batch([made_up_group(1.0)])).keys()
