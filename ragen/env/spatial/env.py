"""The Spatial environment: explore a room, then answer a question about its layout."""

import random
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from ragen.env.base import Action, BaseLanguageBasedEnv, Mode, StepResult
from ragen.env.config import EnvConfig, require
from ragen.env.spatial.questions import KINDS, draw
from ragen.env.spatial.room import FACINGS, NAMES, Call, Scout, Spot, View, parse, span, write
from ragen.seeds import given_or_random

MIN_SIDE, MAX_SIDE = 6, 64


@dataclass
class SpatialEnvConfig(EnvConfig):
    room_size: tuple[int, int] = (10, 10)
    """The cells from west to east, and from south to north."""
    n_objects: Annotated[int, Field(ge=3, le=len(NAMES))] = 3
    max_exp_steps: int = 10
    """The steps that may come before the answer."""
    eval_tasks: list[str] = field(default_factory=lambda: list(KINDS))
    """The kinds of question, drawn uniformly."""
    # The original RAGEN's configs hold these three. They are accepted at the values that describe this environment.
    level: int = 0
    main: int = 6
    prompt_config: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        size, kinds = self.room_size, self.eval_tasks
        fits = len(size) == 2 and all(MIN_SIDE <= side <= MAX_SIDE for side in size)
        require(fits, "room_size", size, f"two lengths from {MIN_SIDE} to {MAX_SIDE}")
        require(bool(kinds) and set(kinds) <= set(KINDS), "eval_tasks", kinds, f"one or more of {', '.join(KINDS)}")
        longest = max(kinds, key=lambda kind: KINDS[kind].steps)
        steps = KINDS[longest].steps
        rule = f"at least {steps}, which {longest} questions can need. Raise it, or leave that kind out of eval_tasks"
        require(self.max_exp_steps >= steps, "max_exp_steps", self.max_exp_steps, rule)
        require(self.level == 0, "level", self.level, "0, one room. For harder tasks raise room_size or n_objects")
        require(self.main == 6, "main", self.main, "6 or left out. Set room_size to size the room")
        rule = "empty. Word the prompt with the tag's env_instruction and ctx_manager.prompts"
        require(not self.prompt_config, "prompt_config", self.prompt_config, rule)


RIGHT_REWARD = 10.0
WRONG_REWARD = -1.0
UNREADABLE_REWARD = -1.0
EXPLORING_REWARD = -0.1

LEGEND = (
    "The start is at (0, 0). x runs east from {x[0]} to {x[1]}, and y runs north from {y[0]} to {y[1]}.\n"
    "You see every object up to 45 degrees to either side: ahead (exactly), slightly left or right (under 22.5 "
    "degrees), or left or right. Distance 4-8 means over 4 and at most 8, in a straight line. An object facing forward "
    "faces the same way as you, and one facing right is turned 90 degrees clockwise from that.\n"
    "To explore, list any moves and then Observe(), as in Actions: [Rotate(90), JumpTo(name), Observe()]. "
    "Rotate(degrees) turns you clockwise by a multiple of 90. JumpTo(name) puts you on an object that is in view, "
    "without turning you. Return() puts you at the start, facing north.\n"
    "To answer, write Actions: [Term(letter)]."
)


class SpatialEnv(BaseLanguageBasedEnv):
    """Explore for up to `max_exp_steps` steps, then choose an answer by its letter."""

    config: SpatialEnvConfig

    def __init__(self, config: SpatialEnvConfig | None = None) -> None:
        super().__init__(config or SpatialEnvConfig())
        self.reset(seed=0)

    def reset(self, seed: int | None = None, mode: Mode | None = None) -> str:
        config, seed = self.config, given_or_random(seed)
        self._task = draw(tuple(config.room_size), config.n_objects, tuple(config.eval_tasks), seed, mode)
        self._spot = Spot()
        self._notes: dict[Spot, View] = {}
        self._steps_left = config.max_exp_steps
        self._remark = ""
        self._done = self._solved = False
        return self.render()

    def step(self, action: Action) -> StepResult:
        calls = parse(action)
        is_answer = calls is not None and calls[0].verb == "Term"
        is_valid = calls is not None and (not is_answer or calls[0].argument in self._task.choices)
        if self._done:
            reward, is_effective = 0.0, False
        elif is_answer or self._steps_left == 0:
            self._done, self._solved = True, calls == [Call("Term", self._task.answer)]
            self._remark = (
                "That is right." if self._solved else "That is wrong." if is_answer else "You gave no answer."
            )
            reward, is_effective = RIGHT_REWARD if self._solved else WRONG_REWARD, is_answer and is_valid
        else:
            self._steps_left -= 1
            reward, is_effective = self._explore(calls)
        info = {"success": self._solved, "action_is_valid": is_valid, "action_is_effective": is_effective}
        return self.render(), reward, self._done, info | {"kind": self._task.kind}

    def _explore(self, calls: list[Call] | None) -> tuple[float, bool]:
        """The step's reward, and whether it added a view to the notes."""
        if calls is None:
            self._remark = "That was not an action. List moves and then Observe(), or give Term(letter) alone."
            return UNREADABLE_REWARD, False
        spot = self._task.room.walk(self._spot, calls[:-1])
        if spot is None:
            self._remark = "You tried to jump to something that was not in view, so none of your moves were made."
            return EXPLORING_REWARD, False
        is_new = spot not in self._notes
        self._spot, self._notes[spot], self._remark = spot, self._task.room.view(spot), ""
        return EXPLORING_REWARD, is_new

    def render(self) -> str:
        """All that the episode has shown so far, so that an agent with no history loses nothing."""
        steps = f"Exploring steps left: {self._steps_left}" if self._steps_left else "No exploring is left: answer now."
        lines = [
            f"Objects: {', '.join(sorted(self._task.room.objects))}",
            f"Question: {self._task.question}",
            *(f"Seen from {spot}: {_describe(view)}" for spot, view in self._notes.items()),
            self._remark,
            "" if self._done else f"You are at {self._spot}. {steps}",
        ]
        return "\n".join(filter(None, lines))

    def legend(self) -> str:
        x, y = ((span(side)[0], span(side)[-1]) for side in self.config.room_size)
        return LEGEND.format(x=x, y=y)

    def task_key(self) -> str:
        return self._task.key()

    def solve(self) -> list[str] | None:
        """Explore until one choice is left, then give it. If too few steps remain for that, the answer alone."""
        if self._done:
            return [] if self._solved else None
        scout = Scout(self._task.room, self._spot, self._notes)
        [letter] = [letter for letter, choice in self._task.choices.items() if choice.fits(scout)]
        exploration = scout.actions if len(scout.actions) <= self._steps_left else []
        return [*exploration, write([Call("Term", letter)])]

    def sample_action(self, rng: random.Random) -> str:
        """A guess. Exploring first would not change what a random policy scores."""
        return write([Call("Term", rng.choice(list(self._task.choices)))])


def _describe(view: View) -> str:
    sightings = (f"{name} ({seen}, facing {FACINGS[facing]})" for name, (seen, facing) in sorted(view.items()))
    return "; ".join(sightings) or "nothing"


if __name__ == "__main__":
    from ragen.env.play import play

    play("Spatial")
