"""What a position is worth to a power: the board score, the final score and the outcome."""

import statistics

from ragen.env.diplomacy.board import CENTRES_TO_WIN, HOMES, POWERS, DiplomacyBoard, province, reach

RANK_BONUS = (50, 25, 15, 10, 5, 2, 0)
SOLO_BONUS = 50
ELIMINATED = -30.0
FREE_GAP = 3
"""A power may trail the leader by this many centres at no cost."""


def board_score_change(before: DiplomacyBoard, after: DiplomacyBoard, power: str) -> float:
    """What one phase did to the board score. A dislodgement or a new province counts once, when it happens."""
    entered = _occupied(after, power) - _occupied(before, power) - set(before.territory[power])
    events = 0.5 * _net_dislodged(after, power) + 0.2 * len(entered)
    # Rounded, so that terms which cancel pay exactly nothing.
    return round(position_score(after, power) - position_score(before, power) + events, 9)


def position_score(board: DiplomacyBoard, power: str) -> float:
    """The terms of the board score that need no history."""
    enemies = [unit for other in POWERS if other != power for unit in board.units[other]]
    in_reach = {place for unit in enemies for place in (province(unit), *reach(unit))}
    threatened = in_reach.intersection(board.centres[power])
    units = _forces(board, power)
    return 2 * len(board.centres[power]) + 0.3 * len(units) - 0.3 * len(threatened) + 0.1 * _abroad(board, power)


def final_score(board: DiplomacyBoard, power: str) -> float:
    if not board.is_alive(power):
        return ELIMINATED
    material = 2 * len(board.centres[power]) + 0.2 * len(_forces(board, power)) + 0.1 * _abroad(board, power)
    return material + 0.5 + RANK_BONUS[rank(board, power) - 1] + SOLO_BONUS * (board.winner == power)


def gap(board: DiplomacyBoard, power: str) -> float:
    """From -1 to 0: how far the leader is out of reach."""
    most = max(map(len, board.centres.values()))
    return -max(0, most - len(board.centres[power]) - FREE_GAP) / CENTRES_TO_WIN


def balance(board: DiplomacyBoard, power: str) -> float:
    """From 0 to 1: how evenly the survivors share the centres. Leaders get 0."""
    if rank(board, power) == 1:
        return 0.0
    counts = [len(centres) for centres in board.centres.values() if centres]
    return max(0.0, 1 - statistics.pstdev(counts) / statistics.mean(counts))


def outcome_score(start: DiplomacyBoard, end: DiplomacyBoard, power: str) -> float:
    """From 0 to 1: a solo win, survival, centres gained since `start`, and the share of all owned centres."""
    centres = len(end.centres[power])
    gained = centres - len(start.centres[power])
    share = centres / sum(map(len, end.centres.values()))
    points = 10 * (end.winner == power) + 2 * end.is_alive(power) + 0.5 * gained + 3 * share
    return min(1.0, max(0.0, points / 15))


def rank(board: DiplomacyBoard, power: str) -> int:
    """By centres, from 1. Ties take the better rank."""
    return 1 + sum(len(centres) > len(board.centres[power]) for centres in board.centres.values())


def is_sole_leader(board: DiplomacyBoard, power: str) -> bool:
    return all(len(board.centres[power]) > len(board.centres[other]) for other in POWERS if other != power)


def _forces(board: DiplomacyBoard, power: str) -> tuple[str, ...]:
    """A dislodged unit is not lost until it disbands."""
    return board.units[power] + board.dislodged[power]


def _abroad(board: DiplomacyBoard, power: str) -> int:
    return sum(province(unit) not in HOMES[power] for unit in _forces(board, power))


def _occupied(board: DiplomacyBoard, power: str) -> set[str]:
    return {province(unit) for unit in board.units[power]}


def _net_dislodged(after: DiplomacyBoard, power: str) -> int:
    """Enemy units that `power` dislodged, less its own. Those destroyed on the spot count too."""
    lost = {other: {province(unit) for unit in after.last_dislodged(other)} for other in POWERS}
    taken = _occupied(after, power) & set().union(*lost.values())
    return len(taken) - len(lost[power])
