"""BM25 search over the catalogue."""

import logging
import re
from array import array
from collections.abc import Iterator, Sequence

import numpy as np

from ragen.env.extras import import_extra
from ragen.env.webshop.product import Product

MAX_RESULTS = 50
MAX_QUERY_WORDS = 40
"""A common word costs a pass over most of the catalogue, so this bounds the time of a search."""

_WORD = re.compile(r"[^\W_]+")


class SearchIndex:
    """Nothing in it changes once it is built, so threads share it with no lock."""

    def __init__(self, products: Sequence[Product]) -> None:
        bm25s = import_extra("bm25s", "webshop")
        logging.getLogger("bm25s").setLevel(logging.WARNING)  # it sets itself to DEBUG
        self._products = products
        self._stop_words = frozenset(bm25s.stopwords.STOPWORDS_EN)
        self._ids = ids = {"": 0}  # bm25s expects the empty word
        documents = [
            array("i", [ids.setdefault(word, len(ids)) for word in self._document(p)] or [0]) for p in products
        ]
        self._bm25 = bm25s.BM25(k1=0.9, b=0.4, method="lucene")
        self._bm25.index(bm25s.tokenization.Tokenized(documents, ids), show_progress=False)

    def search(self, query: str) -> tuple[Product, ...]:
        """The best of the products that have a word of the query. Ties keep the catalogue's order."""
        known = dict.fromkeys(self._ids[word] for word in self._words(query) if word in self._ids)
        scores = self._bm25.get_scores_from_ids(list(known)[:MAX_QUERY_WORDS])
        # bm25s's own top-k orders ties arbitrarily, and pads with products that match nothing.
        found = np.flatnonzero(scores)
        if len(found) > MAX_RESULTS:
            found = found[scores[found] >= np.partition(scores[found], -MAX_RESULTS)[-MAX_RESULTS]]
        best = found[np.argsort(-scores[found], kind="stable")[:MAX_RESULTS]]
        return tuple(self._products[position] for position in best)

    def _document(self, product: Product) -> Iterator[str]:
        return self._words(" ".join([product.text(), *map(" ".join, product.options.values())]))

    def _words(self, text: str) -> Iterator[str]:
        """Without a final s, so that "mugs" finds "mug"."""
        words = (word for word in _WORD.findall(text.lower()) if word not in self._stop_words)
        return (word.removesuffix("s") if len(word) > 3 else word for word in words)
