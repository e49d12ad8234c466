"""Engines and environments whose behaviour a test dictates."""

import threading
from dataclasses import dataclass, field

from ragen.env.base import BaseEnv
from ragen.llm_agent.agent_proxy import LLMAgentProxy
from ragen.model.tokenizer import byte_tokenizer
from ragen.rollout import Reply
from tests.support import small_config

TOKENIZER = byte_tokenizer()


class ScriptedEngine:
    """`script(state)` gives a reply as text, or as token ids."""

    def __init__(self, script, tokenizer):
        self.script, self.tokenizer, self.requests, self.manager = script, tokenizer, [], None

    async def generate(self, request):
        self.requests.append(request)
        tokens = self.script(next(state for state in self.manager.states if state.episode.id == request.episode))
        reply = Reply(finish_reason="stop")
        for token in self.tokenizer.encode(tokens, add_special_tokens=False) if isinstance(tokens, str) else tokens:
            reply.append(token, -1.0)
        return reply

    def join(self, episodes):
        pass

    def leave(self):
        pass


def play(script, config, tokenizer=TOKENIZER, val=False):
    engine = ScriptedEngine(script if callable(script) else lambda state: script, tokenizer)
    proxy = LLMAgentProxy(config, engine, tokenizer)
    engine.manager = proxy.val_es_manager if val else proxy.train_es_manager
    try:
        return proxy.rollout(val), engine.requests
    finally:
        proxy.close()


@dataclass
class CounterConfig:
    rewards: list[float] = field(default_factory=lambda: [1, 0, 0])
    action_lookup: dict[int, str] | None = None
    observation: str = "state {count}"


class Counter(BaseEnv):
    """Pays `rewards` in order, then ends in success. Some actions make it misbehave."""

    def reset(self, seed=None):
        self.actions = []
        self.padding = ""

    def step(self, action):
        self.actions.append(action)
        if action == "raise":
            raise OSError("the simulator broke")
        self.padding = "x" * 10_000 if action == "flood" else ""
        done = len(self.actions) == len(self.config.rewards)
        reward = float("nan") if action == "nan" else self.config.rewards[len(self.actions) - 1]
        info = {"success": done, "received": list(self.actions), "depth": len(self.actions)}
        return "unused" if action == "short" else (None, reward, done, info)

    def render(self):
        return self.config.observation.format(count=len(self.actions)) + self.padding


class Meeting(Counter):
    """Its step returns only if four of them run at the same time."""

    barrier = threading.Barrier(4)

    def step(self, action):
        self.barrier.wait(timeout=60)
        return super().step(action)


class Keyed(Counter):
    """Has 40 tasks, and knows nothing of splits."""

    def reset(self, seed=None):
        super().reset()
        self.task = seed % 40

    def task_key(self):
        return self.task


class IgnoresMode(Keyed):
    def reset(self, seed=None, mode=None):
        super().reset(seed)


def counter_config(*overrides, env="Counter", groups=1, size=1):
    return small_config(
        f"custom_envs.Test.env_type=tests.llm_agent.scripted:{env}",
        "es_manager.train.env_configs.tags=[Test]",
        "es_manager.val.env_configs.tags=[Test]",
        f"es_manager.train.env_groups={groups}",
        f"es_manager.train.group_size={size}",
        "agent_proxy.without_history=false",
        "agent_proxy.constrain_actions=false",
        "agent_proxy.max_actions_per_turn=2",
        *overrides,
    )
