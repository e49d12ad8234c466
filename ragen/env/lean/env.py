"""The Lean environment."""

import re
from typing import NamedTuple

from ragen.env.base import Action, BaseLanguageBasedEnv, Mode, StepResult
from ragen.env.data import Tasks
from ragen.env.lean.checker import checker_for
from ragen.env.lean.config import LeanEnvConfig
from ragen.env.lean.protocol import MAX_CHARS, LeanVerdict, ProofRequest
from ragen.env.lean.tasks import generate_theorem, load_theorems
from ragen.env.lean.theorem import Theorem
from ragen.seeds import given_or_random

MAX_TACTIC_CHARS = 4000
ATTEMPTS_SHOWN = 4
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff]")


class Attempt(NamedTuple):
    tactic: str
    error: str | None


class LeanEnv(BaseLanguageBasedEnv):
    """Each action is a tactic. One that Lean accepts joins the proof, and any other is discarded."""

    config: LeanEnvConfig
    _known_state: LeanVerdict | None

    def __init__(self, config: LeanEnvConfig | None = None) -> None:
        super().__init__(config or LeanEnvConfig())
        self._checker = checker_for(self.config)
        checker, heartbeats = self._checker, self.config.max_heartbeats
        self._tasks = Tasks(
            self.config, lambda data: load_theorems(data, checker, heartbeats), generate_theorem, Theorem.key, "Lean"
        )
        self._draw(seed=0, mode=None)

    def reset(self, seed: int | None = None, mode: Mode | None = None) -> str:
        self._draw(given_or_random(seed), mode)
        return self.render()

    def step(self, action: Action) -> StepResult:
        if self._is_over():
            info = {"success": self._is_proved(), "action_is_valid": False, "action_is_effective": False}
            return self.render(), 0.0, True, info
        config, before = self.config, self._state()
        tactic = action.replace("\r\n", "\n").strip() if isinstance(action, str) else ""
        verdict = self._check(tactic)
        accepted = verdict.status in ("open", "proved")
        error = "It ran out of time or memory." if verdict.status == "exhausted" else verdict.text
        self._attempts.append(Attempt(tactic[:MAX_TACTIC_CHARS], None if accepted else error))
        if accepted:
            self._known_state = verdict

        reward = config.step_penalty + (config.valid_step_reward if accepted else config.invalid_step_reward)
        if verdict.status == "exhausted":
            reward += config.timeout_penalty
        if self._is_over():
            reward += config.success_reward if self._is_proved() else config.max_steps_penalty
        effective = accepted and verdict != before
        info = {"success": self._is_proved(), "action_is_valid": accepted, "action_is_effective": effective}
        return self.render(), reward, self._is_over(), info

    def render(self) -> str:
        theorem, limit = self._theorem, min(self.config.message_truncate_limit or MAX_CHARS, MAX_CHARS)
        statement = f"{_end(str(theorem.preamble), 600)}\ntheorem {theorem.name}{theorem.signature}".strip()
        errors = [attempt for attempt in self._attempts[-ATTEMPTS_SHOWN:] if attempt.error is not None]
        parts = {
            "Problem": _start(theorem.informal, 600),
            "Theorem": _start(statement, 1600),
            "Proof so far": _end("\n".join(self._proof()), 600),
            "Rejected": "\n".join(f"> {_start(tactic, 80)}\n{_start(error or '', limit)}" for tactic, error in errors),
            "Goals": _start(self._state().text, MAX_CHARS) or "None. The proof is complete.",
        }
        return _UNPRINTABLE.sub("?", "\n".join(f"{title}:\n{text}" for title, text in parts.items() if text))

    def legend(self) -> str:
        library = ", ".join(self._theorem.imports) or "none, so only core Lean is available (no ring or linarith)"
        return (
            "A goal lists its hypotheses, and after ⊢ what is left to show. A tactic works on the first goal and may "
            f"span lines. Leave a goal for later with ?_, never with sorry. Imports: {library}."
        )

    def task_key(self) -> str:
        return self._theorem.key()

    def solve(self) -> list[str] | None:
        """An end of the known proof that Lean accepts from here."""
        if self._is_over():
            return [] if self._is_proved() else None
        known, left = self._theorem.proof, self.config.max_steps - len(self._attempts)
        ends = (known[start:] for start in range(max(0, len(known) - left), len(known)))
        return next((list(end) for end in ends if self._ask(*end).status == "proved"), None)

    def _draw(self, seed: int, mode: Mode | None) -> None:
        self._theorem = self._tasks.pick(seed, mode)
        self._attempts: list[Attempt] = []
        self._known_state = None

    def _state(self) -> LeanVerdict:
        """Lean is not asked until the goals are needed, which keeps the constructor cheap."""
        if self._known_state is None:
            verdict = self._ask()
            if verdict.status != "open":
                raise RuntimeError(f"Lean refuses the statement of {self._theorem.name}: {verdict.text[:300]}")
            self._known_state = verdict
        return self._known_state

    def _check(self, tactic: str) -> LeanVerdict:
        if not 0 < len(tactic) <= MAX_TACTIC_CHARS or _UNPRINTABLE.search(tactic):
            return LeanVerdict("rejected", f"Write a tactic of up to {MAX_TACTIC_CHARS} printable characters.")
        return self._ask(tactic)

    def _ask(self, *tactics: str) -> LeanVerdict:
        return self._checker.check(ProofRequest(self._theorem, (*self._proof(), *tactics), self.config.max_heartbeats))

    def _proof(self) -> list[str]:
        return [attempt.tactic for attempt in self._attempts if attempt.error is None]

    def _is_proved(self) -> bool:
        return self._state().status == "proved"

    def _is_over(self) -> bool:
        return self._is_proved() or len(self._attempts) >= self.config.max_steps


def _start(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]} [...]"


def _end(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"[...] {text[-limit:]}"


if __name__ == "__main__":
    from ragen.env.play import play

    play("Lean")
