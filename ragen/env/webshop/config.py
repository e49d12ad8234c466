"""The settings of WebShop."""

from dataclasses import dataclass
from pathlib import Path

from ragen.env.checks import require
from ragen.env.data import DatasetConfig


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
