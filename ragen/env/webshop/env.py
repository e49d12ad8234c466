"""The WebShop environment: search a shop, and buy what a customer asks for."""

import functools
import random
import re
from dataclasses import dataclass
from pathlib import Path

from ragen.env.base import Action, BaseLanguageBasedEnv, Mode, StepResult
from ragen.env.config import require
from ragen.env.data import DatasetConfig
from ragen.env.extras import import_extra
from ragen.env.webshop.pages import Page, click, label
from ragen.env.webshop.reward import load_noun_finder, purchase_reward
from ragen.env.webshop.shop import load_shop
from ragen.seeds import given_or_random


@dataclass(kw_only=True)
class WebShopEnvConfig(DatasetConfig):
    """A dataset has one product in each row, with at least the columns `asin` and `name`."""

    attributes_path: str | Path | None = None
    """A JSON object with the attributes and the instruction of each asin, where the table lacks them."""
    limit_goals: int = -1
    """Ask for only the first so many of the products that have an instruction. With -1, for all of them."""
    show_attrs: bool = False
    """Give each product a page that lists its attributes."""
    noun_model: str | None = None
    """The name or the folder of a spaCy pipeline that finds the nouns of titles. With none, a rule does."""
    file_path: str | Path | None = None
    """Another name for `data_path`."""
    num_products: int | None = None
    """Another name for `max_instances`."""

    # Keys of the original, declared so that a refusal can say what to use instead.
    dataset: str | None = None
    observation_mode: str = "text"
    human_goals: bool = False

    def __post_init__(self) -> None:
        paths = "null. For 'small', set data_path to items_shuffle_1000.json, attributes_path to items_ins_v2_1000.json"
        require(self.dataset is None, "dataset", self.dataset, paths)
        require(self.observation_mode == "text", "observation_mode", self.observation_mode, "'text', the only mode")
        own_goals = "false. To use instructions that people wrote, put them in the file at attributes_path"
        require(not self.human_goals, "human_goals", self.human_goals, own_goals)
        enough = self.limit_goals == -1 or self.limit_goals >= 2
        require(enough, "limit_goals", self.limit_goals, "at least 2, so that one can be held out, or -1 for all")
        require(self.noun_model != "", "noun_model", self.noun_model, "a spaCy pipeline, or null")
        self.adopt("file_path")
        if self.data_path is None:
            self.refuse_without_data("attributes_path", "num_products")
        self.adopt("num_products", "max_instances")
        super().__post_init__()


_ACTION = re.compile(r"\s*(search|click)\s*\[(.{1,2000})\]\s*", re.IGNORECASE | re.DOTALL | re.ASCII)


class WebShopEnv(BaseLanguageBasedEnv):
    """Search and click until a purchase, which ends the episode and earns its only reward."""

    config: WebShopEnvConfig

    def __init__(self, config: WebShopEnvConfig | None = None) -> None:
        super().__init__(config or WebShopEnvConfig())
        for library in ("bm25s", "rapidfuzz"):  # now, and not after minutes of reading the catalogue
            import_extra(library, "webshop")
        self._nouns = load_noun_finder(self.config.noun_model)
        side_file = self.config.attributes_path
        attributes_path = None if side_file is None else Path(side_file).expanduser().absolute()
        self._load = functools.partial(load_shop, attributes_path=attributes_path, limit_goals=self.config.limit_goals)
        self._dataset = self.config.source()
        self.reset(seed=0)

    def reset(self, seed: int | None = None, mode: Mode | None = None) -> str:
        is_generated = mode == "train" and self.config.data_path is None
        self.shop = self._load(None if is_generated else self._dataset).for_mode(mode)
        self.goal, self._solution = self.shop.task(given_or_random(seed), mode)
        self._score = 0.0
        self._open(Page())
        return self.render()

    def step(self, action: Action) -> StepResult:
        before, after, reward = self._page, self._follow(action), 0.0
        if after is not None:
            self._open(after)
            if after.bought and after.product is not None:
                reward = self._score = purchase_reward(self.goal, after.product, after.chosen.values(), self._nouns)
        info = {
            "success": self._score == 1,
            "action_is_valid": after is not None,
            "action_is_effective": self._page != before,
            "end_of_page": self._page.ends_the_results,
        }
        return self.render(), reward, self._page.bought, info

    def _open(self, page: Page) -> None:
        self._page, self._links = page, page.links(self.config.show_attrs)

    def _follow(self, action: Action) -> Page | None:
        """The page that an action leads to, or None if it is not possible here."""
        match = _ACTION.fullmatch(action) if isinstance(action, str) else None
        if match is None or not (text := label(match[2])):
            return None
        if match[1].lower() == "click":
            return self._links.get(text)
        return Page(self.shop.index.search(text)) if self._page.has_search_box else None

    def render(self) -> str:
        return f"Customer: {self.goal.text()}\n{self._page.render(self._links)}"

    def legend(self) -> str:
        return (
            "On the search page, the action is search[words]. On any other page it is click[label], for a label that "
            "the page shows in square brackets. Click a value of each option that the customer names, then "
            "click[buy now], which ends the task."
        )

    def task_key(self) -> str:
        return f"{self.goal.product.asin}: {self.goal.text()}"

    def legal_actions(self) -> list[str]:
        """Empty on the search page, where any words will do."""
        return [click(text) for text in self._links]

    def sample_action(self, rng: random.Random) -> str:
        """A random click, or a search for up to three of the customer's words."""
        if actions := self.legal_actions():
            return rng.choice(actions)
        words = label(self.goal.product.instruction).split()
        return f"search[{' '.join(rng.sample(words, min(3, len(words))))}]"

    def solve(self) -> list[str] | None:
        if self._page.bought:
            return [] if self._score == 1 else None
        return self.goal.actions_from(self._page, self._solution)

    def episode_metrics(self) -> dict[str, float]:
        """What the original logs as sums over the episode."""
        won, bought = float(self._score == 1), float(self._page.bought)
        sums = {"reward": self._score, "success": won, "success_find": won, "success_purchase": bought}
        return {f"traj_sum/{key}": value for key, value in sums.items()}


if __name__ == "__main__":
    from ragen.env.play import play

    play("WebShop")
