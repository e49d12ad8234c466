"""BM25 search over the catalogue."""

import functools
import logging
import re
from array import array
from collections.abc import Sequence

import numpy as np

from ragen.env.extras import import_extra
from ragen.env.webshop.product import Product

MAX_RESULTS = 50
MAX_QUERY_WORDS = 40
"""A common word costs a pass over most of the catalogue, so this bounds the time of a search."""

_WORD = re.compile(r"\w+")


class SearchIndex:
    """Nothing in it changes once it is built, so threads share it with no lock."""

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
