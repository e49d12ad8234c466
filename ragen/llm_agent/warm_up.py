"""Random play from a task's start to a mid-game state, which depends on the seed alone."""

import random
from collections.abc import Sequence
from typing import Any

from ragen.env.base import Mode
from ragen.env.multi_agent import is_game
from ragen.llm_agent import env_calls
from ragen.llm_agent.games import game_calls
from ragen.seeds import derive_seed


def reach_start(env: Any, seed: int, mode: Mode | None, warm_up: Sequence[int]) -> None:
    """Reset, and take from `warm_up[0]` to `warm_up[1]` random steps. It stops short of one that ends an episode."""
    env_calls.reset_env(env, seed, mode)
    if not any(warm_up):
        return
    rng, lookahead = random.Random(derive_seed("warm-up", seed)), env_calls.fork(env)
    step = _step_game if is_game(env) else _step_alone
    for _ in range(rng.randint(*warm_up)):
        move = rng.getrandbits(63)
        if step(lookahead, move):
            return
        step(env, move)


def _step_alone(env: Any, seed: int) -> bool:
    rng = random.Random(seed)
    action = env.sample_action(rng) if hasattr(env, "sample_action") else rng.choice(env_calls.look(env).legal_actions)
    return env_calls.act(env, [str(action)], budget=1).done


def _step_game(game: Any, seed: int) -> bool:
    actions = {s: game_calls.bot_action(game, s, "random", derive_seed(seed, s)) for s in game.active_seats()}
    return any(result.done for result in game_calls.act(game, actions).values())
