"""The record of a game: who made each move, what was wrong with any of them, and the moves as chats to train on."""

import itertools
from typing import Any

from ragen.data_export.records import transcripts_of
from ragen.env.multi_agent import BOT
from ragen.llm_agent.context.chat import unmarked
from ragen.web.boards import phase_of
from ragen.web.play.catalogue import DIPLOMACY
from ragen.web.play.match import Match, PlayedMove
from ragen.web.play.saves import PERSON

_WRONG_ORDERS = {"illegal_orders": "illegal", "duplicate_orders": "given twice", "missing_orders": "missing"}


def moves_of(match: Match) -> list[dict[str, Any]]:
    """The moves of every seat, in the order in which they were made."""
    return [_entry(match, move) for move in match.played]


def forfeit_of(match: Match) -> dict[str, Any] | None:
    """The reply with which a model threw the game away, if one did. In Diplomacy a bad reply costs only its turn."""
    if match.record.overflowed:
        fault = "The prompt has grown so long that it leaves no room for a reply."
        return {"seat": match.setup.seat, "player": match.setup.player, "fault": fault, "reply": None}
    if not (match.is_over and match.played) or match.own.tag.env_type in DIPLOMACY:
        return None
    last = _entry(match, match.played[-1])
    by_model = last["player"] != PERSON and not last["player"].startswith(BOT)
    return last if by_model and last["fault"] and match.agents[last["seat"]].episode.outcome == "failure" else None


def fault_of(match: Match, move: PlayedMove) -> str | None:
    """Why the move was not valid, or None if it was. It quotes the reply only where the page may read that."""
    turn = move.turn
    if turn.tool_calls or (turn.actions and move.was_run and turn.info.get("action_is_valid", True)):
        return None
    if turn.reply.finish_reason == "length":
        limit = match.config.actor_rollout_ref.rollout.response_length
        return f"The reply was cut off before it gave a whole move. These settings allow a reply {limit} tokens."
    if not turn.text.strip():
        return "The reply was empty."
    if not turn.actions:
        example = match.contexts.format_of(match.setup.tag).example("the move")
        return f"The reply held no move in the form that the prompt asks for: {example}"
    if match.own.tag.env_type in DIPLOMACY:
        counts = ", ".join(f"{turn.info[key]} {words}" for key, words in _WRONG_ORDERS.items() if turn.info.get(key))
        return f"Not all of its orders counted: {counts}." if counts else "Not all of its messages could be sent."
    if not _may_read(match, move):
        return "The reply named a move that was not legal."
    given = ", ".join(f'"{unmarked(action):.80}"' for action in turn.actions)
    return f"{given} is not a legal move here." if len(turn.actions) == 1 else f"Not all of {given} are legal here."


def chats_of(match: Match, name: str) -> list[dict[str, Any]]:
    """The turns of the page's own seat, as chats for SFT.

    A chat goes on for as long as the history only grows and the player stays the same. Where the seat has changed
    hands, the earlier player's turns are thus only context in the later player's chat.
    """
    setup, summary = match.setup, match.summary()
    about = {"game": name, "tag": setup.tag, "seed": match.own.episode.seed, "split": setup.split}
    about |= {"seat": setup.seat or None, "outcome": summary.outcome, "reward": summary.reward}
    about |= {"taken_back": len(match.record.taken_back)}
    makers = (move.player for move in match.record.moves if move.seat == setup.seat)
    chats = []
    for transcript in transcripts_of(match.own, match.contexts, with_tokens=False):
        messages = [message | {"content": unmarked(message["content"])} for message in transcript.messages]
        places = [place for place, message in enumerate(messages) if message["role"] == "assistant"]
        made = [(place, next(makers)) for place in places[-transcript.replies :]]
        for player, pairs in itertools.groupby(made, key=lambda pair: pair[1]):
            own = [place for place, _ in pairs]
            chats.append({"messages": messages[: own[-1] + 1], "last_replies": len(own), "player": player, **about})
    return chats


def _entry(match: Match, move: PlayedMove) -> dict[str, Any]:
    return {
        "seat": move.saved.seat,
        "player": move.saved.player,
        "phase": phase_of(move.turn.observation),
        "fault": fault_of(match, move),
        "reply": unmarked(move.turn.text) if _may_read(match, move) else None,
    }


def _may_read(match: Match, move: PlayedMove) -> bool:
    """Another seat's reply may hold its plans or its cards."""
    return match.is_over or move.saved.seat == match.setup.seat
