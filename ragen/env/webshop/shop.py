"""The products, their BM25 index and the goals drawn from them, which all the episodes of a process share."""

import copy
import functools
import logging
import random
import re
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np

from ragen.env.base import Mode
from ragen.env.data import Dataset, Row, TaskPool, once_per_process
from ragen.env.data.pool import say_generated
from ragen.env.extras import import_extra
from ragen.env.holdout import MAX_DRAWS, candidate_seeds
from ragen.env.webshop.catalogue import generate_catalogue, products_of, read_products
from ragen.env.webshop.pages import Goal, Page, Product, click, label
from ragen.env.webshop.reward import has_attribute
from ragen.errors import DataError
from ragen.seeds import derive_seed

MAX_RESULTS = 50
MAX_QUERY_WORDS = 40
"""A common word costs a pass over most of the catalogue, so this bounds the time of a search."""

_WORD = re.compile(r"\w+")


class SearchIndex:
    """BM25 search over the products. It never changes once it is built, so threads share it with no lock."""

    def __init__(self, products: Sequence[Product]) -> None:
        bm25s = import_extra("bm25s", "webshop")
        logging.getLogger("bm25s").setLevel(logging.WARNING)  # it sets itself to DEBUG
        self._products = products
        self._stop_words = frozenset(bm25s.stopwords.STOPWORDS_EN)
        self._ids = ids = {"": 0}
        word_id = functools.cache(lambda word: ids.setdefault(self._term(word), len(ids)))
        # A product with no word gets the empty one, or else a catalogue of them would have a mean length of 0.
        documents = [array("i", filter(None, map(word_id, _words(_document(p))))) or [0] for p in products]
        self._bm25 = bm25s.BM25(k1=0.9, b=0.4, method="lucene")
        self._bm25.index(bm25s.tokenization.Tokenized(documents, ids), show_progress=False)

    def search(self, query: str) -> tuple[Product, ...]:
        """The best of the products that have a word of the query. Ties keep the catalogue's order."""
        known = dict.fromkeys(filter(None, (self._ids.get(self._term(word)) for word in _words(query))))
        scores = self._bm25.get_scores_from_ids(list(known)[:MAX_QUERY_WORDS])
        # bm25s's own top-k orders ties arbitrarily, and pads with products that match nothing.
        found = np.flatnonzero(scores)
        if len(found) > MAX_RESULTS:
            found = found[scores[found] >= np.partition(scores[found], -MAX_RESULTS)[-MAX_RESULTS]]
        best = found[np.argsort(-scores[found], kind="stable")[:MAX_RESULTS]]
        return tuple(self._products[position] for position in best)

    def _term(self, word: str) -> str:
        """Empty for a stop word, and without a final s, so that "mugs" finds "mug"."""
        return "" if word in self._stop_words else word.removesuffix("s") if len(word) > 3 else word


def _document(product: Product) -> str:
    return " ".join([product.text(), *map(" ".join, product.options.values())])


def _words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


log = logging.getLogger(__name__)

MAX_SOLUTION = 8
"""With one more action to go back to the search box, that is the tag's 9 from any page."""
MAX_OPTIONS = MAX_SOLUTION - 3
"""The other actions search, open the product and buy it."""
MAX_QUERY_LENGTH = 200
GENERATED = "The generated catalogue"


@once_per_process
def load_shop(dataset: Dataset | None, attributes_path: Path | None, limit_goals: int) -> "Shop":
    if dataset is not None:
        is_whole = dataset.key_prefix == "val_"
        return Shop(read_products(dataset, attributes_path), -1 if is_whole else limit_goals, str(dataset))
    say_generated("WebShop")
    rows = (Row(GENERATED, record) for record in generate_catalogue())
    return Shop(products_of(rows, GENERATED), limit_goals, GENERATED)


class Shop:
    """A catalogue with its search index, from which each seed draws a goal.

    Goals are drawn on demand, as the option combinations of a large catalogue are too many to list.
    """

    def __init__(self, products: list[Product], limit_goals: int, source: str) -> None:
        wanted = [product for product in products if product.instruction][: None if limit_goals < 0 else limit_goals]
        if not wanted:
            raise DataError(
                f"{source}: no product has an instruction, so there is nothing to ask for. Add a column "
                "'instruction', or set env_config.attributes_path to a file that has one for these asins."
            )
        self.products, self.index, self._source = products, SearchIndex(products), source
        # By title, so that a product that is listed under two asins stays on one side.
        self._pool = TaskPool(wanted, lambda product: product.title.casefold(), source)
        self._dropped: set[str] = set()
        self._solution_of = functools.lru_cache(4096)(lambda product, seed: self._solution(_draw_goal(product, seed)))
        self._validation = self
        log.info("%s: %d products, of which %d are asked for.", source, len(products), len(wanted))

    def validated_on(self, other: Self) -> Self:
        """Validation goes shopping in the other catalogue, and training never asks for a product that it asks for."""
        training, validation = copy.copy(self), copy.copy(other)
        training._pool = validation._pool = self._pool.validated_on(other._pool)
        training._validation = validation
        return training

    def for_mode(self, mode: Mode | None) -> "Shop":
        return self._validation if mode == "val" else self

    def task(self, seed: int, mode: Mode | None) -> tuple[Goal, tuple[str, ...]]:
        """A goal, and the actions that win it from the search box."""
        for candidate in candidate_seeds(seed):
            goal = _draw_goal(self._pool.pick(candidate, mode), candidate)
            if solution := self._solution_of(goal.product, candidate):
                return goal, solution
            if goal.product.asin not in self._dropped:
                self._dropped.add(goal.product.asin)
                log.warning("%s is never asked for: no search finds it soon enough to buy it.", goal.product.asin)
        raise DataError(
            f"{self._source}: searching by instruction or name finds none of {MAX_DRAWS} products drawn soon enough "
            "to buy it. Give the products names that tell them apart."
        )

    def _solution(self, goal: Goal) -> tuple[str, ...] | None:
        """The instruction is tried before the title, because an agent can only imitate a search for what it sees."""
        for text in (goal.product.instruction, goal.product.title):
            query = label(text)[:MAX_QUERY_LENGTH].rstrip()
            clicks = goal.clicks_from(Page(self.index.search(query)))
            if clicks is not None and 1 + len(clicks) <= MAX_SOLUTION:
                return (f"search[{query}]", *map(click, clicks))
        return None


def _draw_goal(product: Product, seed: int) -> Goal:
    """It leaves out attributes that the product itself lacks, and options that there would be no time to click."""
    rng = random.Random(derive_seed("webshop", seed))
    attributes = tuple(wanted for wanted in product.instruction_attributes if has_attribute(product, wanted))
    options = {name: rng.choice(values) for name, values in list(product.options.items())[:MAX_OPTIONS]}
    price_cap = 10 * (int(product.price // 10) + max(rng.sample(range(1, 5), 2)))
    return Goal(product, attributes, options, price_cap)
