"""The reasoning-gym adapter."""

from ragen.env.base import Action, BaseLanguageBasedEnv, Mode, StepResult
from ragen.env.holdout import draw_task
from ragen.env.reasoning_gym.config import ReasoningGymEnvConfig
from ragen.env.reasoning_gym.tasks import Problem, Task, generate, score
from ragen.seeds import derive_seed, given_or_random

MAX_ANSWER_LENGTH = 50_000


class ReasoningGymEnv(BaseLanguageBasedEnv):
    """One attempt at a question of reasoning-gym. A full score from the library is a success."""

    config: ReasoningGymEnvConfig

    def __init__(self, config: ReasoningGymEnvConfig | None = None) -> None:
        super().__init__(config or ReasoningGymEnvConfig())
        self._task = Task.of(self.config)
        self.reset(seed=0)

    def reset(self, seed: int | None = None, mode: Mode | None = None) -> str:
        seed = given_or_random(seed)
        self._problem = draw_task(self._generate, lambda problem: problem.question, seed, mode)
        self._answered = self._solved = False
        return self.render()

    def _generate(self, seed: int) -> Problem:
        return generate(self._task, derive_seed("reasoning_gym", seed) % 2**32)

    def step(self, action: Action) -> StepResult:
        answer = action.strip() if isinstance(action, str) else ""
        given = None
        if not self._answered and 0 < len(answer) <= MAX_ANSWER_LENGTH:
            given = score(self._task, self._problem, answer)
        self._answered, self._solved = True, self._solved or given == 1
        reward = (given or 0.0) if self.config.partial_credit else float(given == 1)
        info = {
            "success": self._solved,
            "action_is_valid": given is not None,
            "action_is_effective": reward > 0,
            "score": given or 0.0,
        }
        return self.render(), reward, True, info

    def render(self) -> str:
        return self._problem.question.strip()

    def legend(self) -> str:
        return "Give only the final answer, in the form that the question asks for."

    def task_key(self) -> str:
        return self._problem.question

    def solve(self) -> list[str] | None:
        if self._answered:
            return [] if self._solved else None
        return None if self._problem.reference is None else [self._problem.reference]


if __name__ == "__main__":
    from ragen.env.play import play

    play("ReasoningGym")
