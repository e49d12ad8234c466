"""Where a game starts, and when it ends."""

import functools
import random

from ragen.env.diplomacy.board import POWERS, Board
from ragen.env.diplomacy.bots import random_orders
from ragen.env.diplomacy.config import DiplomacyEnvConfig
from ragen.env.diplomacy.saved import load_states
from ragen.seeds import derive_seed

_opening = functools.cache(Board.opening)


def starting_board(config: DiplomacyEnvConfig, seed: int) -> Board:
    if config.scenario == "warmup":
        return _warmed_up(seed, config.max_warmup_phases, config.no_warmup_probability)
    if config.scenario == "saved":
        states = load_states(str(config.data_path), config.start_phase)
        # The learner's power goes round with the seed too, and would meet each position from one side only.
        shift = 0 if len(states) % len(POWERS) else seed // len(states)
        board = Board.from_state(states[(seed + shift) % len(states)])
        # Some games keep the retreat and adjustment phases in which nobody had a choice.
        return board if board.powers_to_order() else board.play({})
    return _opening()


def last_year(config: DiplomacyEnvConfig, seed: int, start: Board) -> int:
    """The game ends with this year's winter, so that its last moves can still win centres."""
    is_long = random.Random(derive_seed("diplomacy horizon", seed)).random() < config.long_horizon_probability
    autumn_is_past = start.phase[0] + start.kind in ("FR", "WA")
    return start.year + autumn_is_past + (config.long_horizon if is_long else config.horizon) - 1


@functools.lru_cache(maxsize=64)  # the games of a group share their seed
def _warmed_up(seed: int, most_phases: int, skip_probability: float) -> Board:
    rng = random.Random(derive_seed("diplomacy warm-up", seed))
    board = _opening()
    for _ in range(0 if rng.random() < skip_probability else rng.randint(0, most_phases)):
        following = board.play({power: random_orders(board, power, rng) for power in POWERS})
        if following.winner:
            break
        board = following
    return board
