"""A sound environment, and variants with one fault each. They load without torch, as a second process needs them."""

import copy
import random
import time

from ragen.env.base import BaseDiscreteActionEnv, BaseLanguageBasedEnv


class Walk(BaseLanguageBasedEnv):
    """Sound: say "go" four times, or "wait"."""

    def reset(self, seed=None):
        self.rng, self.task, self.place, self.weather = random.Random(seed), seed % 50, 0, 0

    def step(self, action):
        self.place += action == "go"
        self.weather = self.draw()
        return self.render(), 0.0, self.place == 4, {"success": self.place == 4}

    def draw(self):
        return self.rng.randrange(1000)

    def render(self):
        return f"task {self.task}, place {self.place}, weather {self.weather}"

    def legal_actions(self):
        return ["go", "wait"]

    def solve(self):
        return ["go"] * (4 - self.place)

    def task_key(self):
        return self.task


class Forks(Walk):
    def fork(self):
        return copy.deepcopy(self)


class ForkSharesDice(Walk):
    def fork(self):
        return copy.copy(self)


class Unseeded(Walk):
    def draw(self):
        return time.perf_counter_ns()


class Remembers(Walk):
    games = 0

    def reset(self, seed=None):
        super().reset(seed)
        self.weather, self.games = self.games, self.games + 1


class Hashes(Walk):
    def draw(self):
        return hash("weather")


class RenderDraws(Walk):
    def render(self):
        self.rng.random()
        return super().render()


class Trusts(Walk):
    def step(self, action):
        return super().step(action if action in self.legal_actions() else float(action))


class Hangs(Walk):
    def step(self, action):
        time.sleep(30 * (action == "nan"))
        return super().step(action)


class Gullible(Walk):
    def step(self, action):
        return (None, 1.0, True, {"success": True}) if len(action) > 1000 else super().step(action)


class SeedsTheGlobal(Walk):
    def reset(self, seed=None):
        super().reset(seed)
        random.seed(seed)
        self.rng = random


class Leaks(Walk):
    def reset(self, seed=None, mode=None):
        super().reset(seed)


class Wordy(Walk):
    def legend(self):
        return "word " * 1000


class NeverSays(Walk):
    def step(self, action):
        return *super().step(action)[:3], {}


class ReturnsFive(Walk):
    def step(self, action):
        return *super().step(action), False


class NeverDone(Walk):
    def step(self, action):
        return None, 0.0, False, {"success": super().step(action)[3]["success"]}


class SolvesInText(Walk):
    def solve(self):
        return "go"


class NoPlan(Walk):
    def solve(self):
        return None


class WantsMinusOne(Walk):
    def step(self, action):
        return (None, 1.0, True, {"success": True}) if action == "-1" else super().step(action)


class Numbered(Walk, BaseDiscreteActionEnv):
    def action_names(self):
        return {1: "go", 2: "wait"}

    def step(self, action):
        return super().step(self.action_names()[action])

    def solve(self):
        return [1] * (4 - self.place)


class NamesNoAction(BaseDiscreteActionEnv):
    def reset(self, seed=None):
        return self.render()

    def render(self):
        return "Choose."

    def step(self, action):
        return "", 1.0, True, {"success": True}
