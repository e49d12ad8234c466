"""One environment and its episode: runs a turn's actions, and records what the agent is shown next."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ragen.env.base import Mode
from ragen.llm_agent import env_calls
from ragen.llm_agent.actors.remote_env import RemoteEnv, Result
from ragen.llm_agent.env_calls import is_number as is_number
from ragen.rollout import Episode, Outcome, Turn
from ragen.settings.schema import Config
from ragen.settings.schema.agent import TagConfig


class View(NamedTuple):
    """What the agent is told before a turn."""

    turn: int
    observation: str
    legend: str
    legal_actions: tuple[str, ...]
    """Empty where the environment does not list them."""
    actions_left: int
    last_reward: float
    warning: str
    """What was wrong with the last reply, if anything."""


@dataclass
class EnvState:
    env: Any
    episode: Episode
    config: Config = field(repr=False)
    views: list[View] = field(default_factory=list)
    """One for each answer so far, and one for the next."""
    replies: list[list[Turn]] = field(default_factory=list)
    """For each view, the turns made on seeing it: any that call tools, then the answer."""
    actions_taken: int = 0

    @property
    def tag(self) -> TagConfig:
        return self.config.custom_envs[self.episode.tag]

    def tool_calls_left(self, turns: list[Turn]) -> int:
        """After `turns`, which were made on one view."""
        return max(0, self.config.agent_proxy.max_tool_calls - sum(len(turn.tool_calls) for turn in turns))

    def ask(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Run one of `env_calls` on the environment, wherever that lives."""
        env = self.env
        return env.apply(function, *arguments) if isinstance(env, RemoteEnv) else function(env, *arguments)

    def start(self, mode: Mode, chance_seed: int) -> None:
        self.ask(env_calls.start, self.episode.seed, mode, chance_seed)
        self._observe(last_reward=0.0, warning="")

    def play(self, turn: Turn) -> None:
        """Run the turn's known actions in order, until the budget is spent or the environment is done."""
        self.episode.turns.append(turn)
        self.replies[-1].append(turn)
        if turn.tool_calls:
            return
        acted = self.ask(env_calls.act, turn.actions, self.tag.max_actions_per_traj - self.actions_taken)
        done, idle = acted.done, acted.known == 0
        if idle or acted.known < len(turn.actions):
            turn.penalty += self.config.es_manager.format_penalty
        self.actions_taken += len(acted.rewards)
        turn.reward = sum(acted.rewards, turn.reward)
        turn.info |= acted.info
        proxy = self.config.agent_proxy
        if done or self.actions_taken == self.tag.max_actions_per_traj or (proxy.end_on_no_action and idle):
            self.end("success" if done and turn.info.get("success") else "failure")
        elif len(self.views) == proxy.max_turn:
            self.end("max_turn")
        else:
            self._observe(turn.reward, self._warning(turn, idle))

    def end(self, outcome: Outcome, error: str | None = None) -> None:
        """Close the episode. Each numeric `info` key becomes a metric: its sum over the answers, per answer."""
        episode = self.episode
        if episode.outcome == "error":  # a call that was given up on has returned after all
            return
        episode.outcome, episode.error = outcome, error
        answers = [turn for turn in episode.turns if not turn.tool_calls]
        for turn in answers:
            for key, value in turn.info.items():
                if is_number(value):
                    episode.metrics[str(key)] = episode.metrics.get(str(key), 0.0) + float(value) / len(answers)
        if outcome != "error":
            episode.metrics |= self.ask(env_calls.episode_metrics)
        if self.config.tools_of(episode.tag):
            calls = [call for turn in episode.turns for call in turn.tool_calls]
            episode.metrics |= {"tool_calls": float(len(calls)), "tool_failures": float(sum(c.failed for c in calls))}
        episode.metrics |= {"success": float(outcome == "success"), "num_actions": float(self.actions_taken)}

    def solution(self) -> list[str]:
        """The plan of `solve()`, as a model would write it. Empty where there is none."""
        return self.ask(env_calls.solution)

    def _warning(self, turn: Turn, idle: bool) -> str:
        prompts = self.config.ctx_manager.prompts
        if not turn.actions and turn.reply.finish_reason == "length":
            return prompts.cut_off
        return turn.feedback or (prompts.warning if idle else "")

    def _observe(self, last_reward: float, warning: str) -> None:
        sight, left = self.ask(env_calls.look), self.tag.max_actions_per_traj - self.actions_taken
        self.views.append(View(len(self.views) + 1, *sight, left, last_reward, warning))
        self.replies.append([])
