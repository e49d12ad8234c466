"""Plays any environment by hand, in a terminal."""

import contextlib
import secrets
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ragen.env.base import Action, find_action
from ragen.env.registry import env_factory, shipped_tags
from ragen.env.solo import SingleAgentWrapper, as_single_agent
from ragen.errors import RagenError, describe_fault, suggest
from ragen.settings.presets import find_tag

MAX_ACTIONS_LISTED = 30


def play(tag: str, seed: int | None = None, entries: Mapping[str, Mapping[str, Any]] | None = None) -> None:
    """Play `tag`, one action per line of standard input. `entries` is `custom_envs`, by default the shipped tags."""
    entry = find_tag(tag, shipped_tags() if entries is None else entries)
    with _reporting_faults(lambda: f"{tag} could not be made"):
        env = env_factory(entry["env_type"], entry.get("env_config"))()
        env = as_single_agent(env, tag, entry.get("opponents", ()), entry.get("seats", {}))
    game = _TerminalSession(env, entry.get("env_instruction") or "", entry.get("max_actions_per_traj"))
    culprit = f"{tag} or one of its bots" if isinstance(env, SingleAgentWrapper) else tag
    try:
        with _reporting_faults(lambda: f"{culprit} failed on seed {game.seed}"):
            game.start(secrets.randbelow(1_000_000) if seed is None else seed)
            while (line := game.read()) is not None and game.handle(line):
                pass
    except KeyboardInterrupt:
        print()
    finally:
        with contextlib.suppress(Exception):  # it may be broken by now, and the first fault is the one to report
            _call_if_present(env, "close")


@contextlib.contextmanager
def _reporting_faults(what: Callable[[], str]) -> Iterator[None]:
    """An exception in the user's code becomes one line, which says where it was raised."""
    try:
        yield
    except RagenError:
        raise
    except (Exception, SystemExit) as error:
        raise RagenError(f"{what()}: {describe_fault(error)}") from error


class _TerminalSession:
    """A person's episodes in one environment, which needs only `reset`, `step` and `render`."""

    def __init__(self, env: Any, instruction: str, budget: int | None) -> None:
        self.env = env
        self.instruction = instruction
        self.budget = budget

    def start(self, seed: int) -> None:
        self.seed, self.actions_taken, self.total_reward, self.over = seed, 0, 0.0, False
        self.env.reset(seed=seed)
        # Otherwise every retry of a task would meet the same luck.
        _call_if_present(self.env, "seed_episode", secrets.randbits(32))
        commands = "Type an action, or: hint, reset (this task again), next (another task), quit."
        seat = f". Your seat is {self.env.seat}." if isinstance(self.env, SingleAgentWrapper) else ""
        introduction = [f"Seed {seed}{seat}", self.instruction, _call_if_present(self.env, "legend"), commands]
        print("\n".join(filter(None, introduction)))
        self._show_state()

    def read(self) -> str | None:
        """One line, or where that opens a game's form with a tag, all lines until the form closes. None at the end."""
        try:
            text = input("> ").strip()
            form = self.env.form() if isinstance(self.env, SingleAgentWrapper) and text.startswith("<") else None
            while form and form.closing not in text:
                text += "\n" + input(f"until {form.closing} > ").strip()
        except EOFError:
            print()
            return None
        return text

    def handle(self, line: str) -> bool:
        """Carry out one line of input, and return whether to read another."""
        is_action = not self.over and line.casefold() in map(str.casefold, self._legal_actions())
        match None if is_action else line.casefold():  # an action named like a command is still playable
            case "quit":
                return False
            case "reset":
                self.start(self.seed)
            case "next":
                self.start(self.seed + 1)
            case "":
                pass
            case _ if self.over:
                print("The episode is over. Type reset, next or quit.")
            case "hint":
                print(self._hint())
            case _:
                self._act(line)
        return True

    def _act(self, line: str) -> None:
        names = self._action_names()
        action = _named_action(names, line) if names else line
        if action is None:
            print(f"'{line}' is not an action. {suggest(line, names.values())}")
            return
        _, reward, done, info = self.env.step(action)
        self.actions_taken += 1
        self.total_reward += reward
        self.over = done or self.actions_taken == self.budget
        print(f"Reward: {reward:g}" + ("" if info.get("action_is_valid", True) else " (not a valid action)"))
        self._show_state()
        if self.over:
            if isinstance(self.env, SingleAgentWrapper):
                print("Standings:", ", ".join(f"{seat} {score:g}" for seat, score in self.env.game.standings().items()))
            result = "Success" if info.get("success") else "Failure" if done else "Out of actions"
            print(f"{result}. Total reward: {self.total_reward:g}. Type reset, next or quit.")

    def _hint(self) -> str:
        if not hasattr(self.env, "solve"):
            return "This environment has no solver."
        solution = self.env.solve()
        if solution is None:
            return "The solver knows no way to win from here."
        names = self._action_names()
        return "Hint: " + ", ".join(str(names.get(action, action)) for action in solution)

    def _show_state(self) -> None:
        print(f"\n{self.env.render()}\n")
        if self.over:
            return
        ids = {name: f" ({number})" for number, name in self._action_names().items() if name != str(number)}
        if actions := [action + ids.get(action, "") for action in self._legal_actions()]:
            more = ", ..." if len(actions) > MAX_ACTIONS_LISTED else ""
            print(f"Actions: {', '.join(actions[:MAX_ACTIONS_LISTED])}{more}")
        if self.budget is not None:
            print(f"Actions left: {self.budget - self.actions_taken}")

    def _action_names(self) -> dict[int, str]:
        """The name of each action id, or nothing where actions are free text."""
        return (
            _call_if_present(self.env, "action_names")
            or getattr(getattr(self.env, "config", None), "action_lookup", None)
            or {number: str(number) for number in _call_if_present(self.env, "get_all_actions") or ()}
        )

    def _legal_actions(self) -> list[str]:
        return list(map(str, _call_if_present(self.env, "legal_actions") or self._action_names().values()))


def _named_action(names: dict[int, str], line: str) -> Action | None:
    """The id that `line` gives by name or as a number."""
    action = find_action(names, line)
    return find_action({number: str(number) for number in names}, line) if action is None else action


def _call_if_present(env: Any, method: str, *arguments: Any) -> Any:
    return getattr(env, method)(*arguments) if hasattr(env, method) else None
