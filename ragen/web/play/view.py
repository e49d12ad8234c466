"""A game as the page shows it. It holds only what the page's own seat has seen."""

from typing import Any

from ragen.images import images_in
from ragen.llm_agent import env_calls
from ragen.llm_agent.context.chat import unmarked
from ragen.llm_agent.env_calls import Observation
from ragen.llm_agent.games import game_calls
from ragen.web.boards import board_of
from ragen.web.play.catalogue import DIPLOMACY
from ragen.web.play.match import Match, PlayedMove
from ragen.web.play.person import room_in_turn
from ragen.web.play.record import fault_of, forfeit_of, moves_of
from ragen.web.play.saves import ALONE


def view_of(match: Match) -> dict[str, Any]:
    setup, own, due = match.setup, match.own, match.due()
    seen, is_game = _observation(match), setup.seat != ALONE
    view = {
        "setup": setup.model_dump(),
        "revision": match.record.revision,
        "version": match.record.version,
        "moves": len(match.record.moves),
        "record": moves_of(match),
        "played_by": match.record.played_by(),
        "taken_back": [{"seat": move.seat, "player": move.player} for move in match.record.taken_back],
        "forfeit": forfeit_of(match),
        "is_greedy": match.contexts.sampling(()).temperature == 0,
        "summary": match.summary().model_dump(),
        "is_over": match.is_over,
        "awaited": [seat for seat in due if seat != setup.seat],
        "instruction": own.tag.env_instruction,
        "legend": seen.legend,
        "observation": seen.observation,
        "images": {mark: image.data_url() for mark, image in images_in(seen.observation).items()},
        "board": _board(match, seen.observation),
        "turns": [_turn(match, move) for move in match.played if move.saved.seat == setup.seat],
        "standings": match.ask(game_calls.standings) if is_game and match.is_over else None,
        "turn": _open_turn(match, seen) if setup.seat in due else None,
    }
    if own.tag.env_type in DIPLOMACY:
        from ragen.web.play.diplomacy import table_view  # it needs the extra

        view["diplomacy"] = match.ask(table_view, setup.seat, match.is_over)
    return view


def _observation(match: Match) -> Observation:
    own, seat, held = match.own, match.setup.seat, match.record.held
    if seat not in match.due():
        observation = match.ask(env_calls.render) if seat == ALONE else match.ask(env_calls.render, seat)
        return Observation(observation, own.views[-1].legend if own.views else "", ())
    view = own.views[-1]
    return (match.observation_after(held) if held else None) or Observation(
        view.observation, view.legend, view.legal_actions
    )


def _open_turn(match: Match, seen: Observation) -> dict[str, Any]:
    own, view, held = match.own, match.own.views[-1], match.record.held
    form = match.contexts.format_of(match.setup.tag)
    return {
        "prompt": [{"role": m.role, "content": unmarked(m.content)} for m in match.contexts.messages(own)],
        "legal_actions": seen.legal_actions,
        "held": held,
        "room": room_in_turn(match),
        "separator": form.separator,
        "actions_left": view.actions_left - len(held),
        "turns_left": match.config.agent_proxy.max_turn - view.turn + 1,
        "thinks": form.thinks,
        "example": form.example(view.form.example if view.form else "your action"),
        "form": view.form.example if view.form else None,
        "needs_whole_reply": not (form.can_write or form.is_games_own),
        "has_solver": match.setup.seat == ALONE and hasattr(match.instance.env, "solve"),
        "warning": view.warning,
    }


def _turn(match: Match, move: PlayedMove) -> dict[str, Any]:
    turn, fault = move.turn, fault_of(match, move)
    return {
        "player": move.saved.player,
        "observation": turn.observation,
        "board": _board(match, turn.observation),
        "reply": unmarked(turn.text),
        "actions": turn.actions,
        "tool_calls": [{"name": call.name, "result": call.result} for call in turn.tool_calls],
        "reward": turn.reward,
        "is_valid": fault is None,
        "fault": fault,
    }


def _board(match: Match, observation: str) -> dict[str, Any] | None:
    entry = match.own.tag
    return board_of(entry.env_type, entry.env_config, observation, match.setup.seat or None)
