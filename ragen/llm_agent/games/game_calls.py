"""Everything that a rollout asks of a game. Like `env_calls`, these run where the environment lives."""

import random
from collections.abc import Mapping
from typing import Any

from ragen.env.multi_agent import bots_of
from ragen.llm_agent.env_calls import ActionResult, Observation, check_step, fork, metrics_in, numbers_in, render


def seats(game: Any) -> tuple[str, ...]:
    return tuple(game.seats)


def active_seats(game: Any) -> list[str]:
    active = list(game.active_seats())
    if strangers := [seat for seat in active if seat not in game.seats]:
        raise ValueError(f"active_seats() returned {strangers[0]!r:.80}, which is not in seats")
    return active


def look(game: Any, seat: str) -> Observation:
    legal = game.legal_actions(seat) if hasattr(game, "legal_actions") else ()
    legend = game.legend(seat) if hasattr(game, "legend") else ""
    form = game.reply_form(seat) if hasattr(game, "reply_form") else None
    return Observation(render(game, seat), legend, tuple(map(str, legal)), form)


def bot_action(game: Any, seat: str, name: str, seed: int) -> str:
    return str(bots_of(game)[name](game, seat, random.Random(seed)))


def act(game: Any, actions: Mapping[str, str]) -> dict[str, ActionResult]:
    """What came of one step, for each seat that acted or that the step concerns."""
    steps = game.step(dict(actions))
    if not isinstance(steps, Mapping) or not {*actions} <= {*steps} <= {*game.seats}:
        raise TypeError(f"step() must map each seat that acted to (reward, done, info), but returned {steps!r:.80}")
    results, over = {}, not game.active_seats()
    for seat, step in steps.items():
        reward, done, info = check_step(step, "reward", "done", "info")
        action = actions.get(seat, "").strip()
        results[seat] = ActionResult(known=int(bool(action and info.get("action_is_valid", True))))
        results[seat].add(action, reward, done or over, info)
    return results


def try_action(game: Any, actions: Mapping[str, str], seat: str) -> ActionResult:
    """What would come of that step for `seat`. The game stays as it is."""
    return act(fork(game), actions)[seat]


def episode_metrics(game: Any, seat: str) -> dict[str, float]:
    return metrics_in(game.episode_metrics(seat) if hasattr(game, "episode_metrics") else {})


def standings(game: Any) -> dict[str, float]:
    given = game.standings()
    scores = numbers_in(given) if isinstance(given, Mapping) else {}
    if scores.keys() != {*game.seats}:
        raise ValueError(f"standings() must map each seat to a finite number, but gave {given!r:.80}")
    return scores


def saved_game(game: Any) -> Any:
    return game.saved_game() if hasattr(game, "saved_game") else None
