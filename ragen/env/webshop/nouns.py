"""Finds the nouns of a product's title, by a rule or with spaCy."""

import re
import threading
from collections.abc import Callable

from ragen.env.data import once_per_process
from ragen.env.extras import import_extra
from ragen.errors import ConfigError

NounFinder = Callable[[str], set[str]]

_WORD = re.compile(r"[^\W_]{2,}")
_NOT_A_NOUN = re.compile(
    r"\d+|an|and|all|as|at|by|for|from|in|into|is|it|no|non|not|of|off|on|or|out|over|per|that|the|this|to|under|up"
    r"|with|without|you|your|\w{3,}(able|ible|ful|less|ous)"
)


def nouns_by_rule(title: str) -> set[str]:
    """Titles are mostly strings of nouns and names, so this only removes what is plainly neither.

    >>> sorted(nouns_by_rule("Washable Rug for the Hall, 2 x 6"))
    ['hall', 'rug']
    """
    return {word for word in _WORD.findall(title.lower()) if not _NOT_A_NOUN.fullmatch(word)}


@once_per_process
def load_noun_finder(model: str | None) -> NounFinder:
    if model is None:
        return nouns_by_rule
    spacy = import_extra("spacy", "spacy")
    try:
        pipeline, lock = spacy.load(model), threading.Lock()
    except OSError:
        raise ConfigError(
            f"env_config.noun_model is '{model}', which is neither an installed spaCy pipeline nor the folder of one. "
            f"Correct it, or run: python -m spacy download {model}"
        ) from None
    if not pipeline("A red mug").has_annotation("POS"):
        raise ConfigError(f"env_config.noun_model is '{model}', which tags no parts of speech. Use en_core_web_sm.")

    def nouns(title: str) -> set[str]:
        with lock:  # a pipeline adds to its vocabulary as it reads
            return {token.lower_ for token in pipeline(title) if token.pos_ in ("NOUN", "PROPN")}

    return nouns
