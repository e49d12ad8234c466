"""Demonstrations from each environment's `solve()`, on training tasks and with the prompts of a rollout."""

import itertools

from ragen.engine.interface import Request
from ragen.engine.sequence import Sequence, StopStrings
from ragen.errors import ConfigError
from ragen.llm_agent.agent_proxy import LLMAgentProxy, check_usable
from ragen.llm_agent.env_state import EnvState
from ragen.llm_agent.es_manager import EnvStateManager
from ragen.llm_agent.fault_isolation import with_env
from ragen.rollout import Episode, Reply
from ragen.seeds import derive_seed, seeded_globals
from ragen.settings.schema import Config


class Solver:
    """Plays training tasks as a rollout would, but writes each reply from the environment's `solve()`."""

    def __init__(self, config: Config, proxy: LLMAgentProxy) -> None:
        self._config = config
        self._contexts = proxy.train_ctx_manager
        self._stop_strings = StopStrings(self._contexts.chat.tokenizer)
        # It replaces the proxy's own manager, which has built nothing yet, so that the proxy will close it.
        self._envs = proxy.train_es_manager = EnvStateManager(_one_episode_a_task(config), "train", proxy.actors)
        self._envs.avoid.update(proxy.val_es_manager.task_keys.values())

    def play(self, places: range) -> list[Episode]:
        self._envs.tasks_drawn = places.start
        with seeded_globals(derive_seed(self._config.trainer.seed, "solver", places.start)):
            for state in self._envs.reset():
                state.episode.policy = "solver"
                while state.episode.outcome is None:
                    with_env(state, self._take_turn)
        episodes = [state.episode for state in self._envs.states]
        if all(episode.outcome == "failure" and not episode.turns for episode in episodes):
            raise ConfigError(f"solve() of {episodes[0].tag} found no solution to any task. Choose another sft.source.")
        check_usable(episodes, self._config)
        return episodes

    def _take_turn(self, state: EnvState) -> None:
        """Solve afresh each turn, because in a stochastic environment a move may not go as planned."""
        if (request := self._contexts.get_lm_inputs(state)) is None:
            state.end("overflow")
        elif plan := state.solution():
            self._answer(state, request, plan)
        else:
            state.end("failure")

    def _answer(self, state: EnvState, request: Request, plan: list[str]) -> None:
        view, tag = state.views[-1], state.episode.tag
        actions = plan[: min(self._contexts.format_of(tag).max_actions, view.actions_left)]
        if request.constraint is not None:
            if actions[0] not in view.legal_actions:
                raise ValueError(f"solve() gave {actions[0]!r}, which legal_actions() does not list")
            actions = list(itertools.takewhile(view.legal_actions.__contains__, actions))
        state.play(self._contexts.get_env_inputs(state, request, self._reply(request, actions, tag)))

    def _reply(self, request: Request, actions: list[str], tag: str) -> Reply:
        """The answer as the engine would have recorded it: under a constraint, with its forced tokens and choices."""
        tokens = self._contexts.write_answer(actions, tag)
        if not (request.constraint or request.sampling.stop_strings):  # nothing else would teach it to stop
            tokens += self._contexts.chat.end_of_turn_ids()[:1]
        if len(tokens) > request.sampling.max_tokens:
            raise ConfigError(
                f"An answer of the solver takes {len(tokens)} tokens. Raise actor_rollout_ref.rollout.response_length."
            )
        sequence = Sequence(request, self._stop_strings, policy_version=0)
        while (written := len(sequence.reply.tokens)) < len(tokens):
            sequence.append(tokens[written], 0.0, sequence.allowed())
            if sequence.reply.tokens != tokens[: len(sequence.reply.tokens)]:  # the constraint cut a closing tag short
                raise ConfigError(
                    "The solver has no room to close its empty thought or note. Raise "
                    "actor_rollout_ref.rollout.response_length, and with memory, agent_proxy.memory.note_tokens."
                )
        return sequence.reply


def _one_episode_a_task(config: Config) -> Config:
    """A solver would play a group's episodes alike, so each episode of the batch gets a task of its own."""
    train = config.es_manager.train
    tags = train.group_tags()
    names = list(dict.fromkeys(tags))
    mix = {"tags": names, "n_groups": [tags.count(name) * train.group_size for name in names]}
    split = {"env_groups": len(tags) * train.group_size, "group_size": 1, "env_configs": mix}
    return config.with_changes({"es_manager": {"train": split}})
