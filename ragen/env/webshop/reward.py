"""The reward for a purchase: the original WebShop's, except that a near miss of an option on offer is a miss.

It compares the nouns of product titles, which a rule or spaCy finds.
"""

import re
import threading
from collections.abc import Callable, Collection

from ragen.env.data import once_per_process
from ragen.env.extras import import_extra
from ragen.env.webshop.pages import Goal, Product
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


MATCH_ABOVE = 85
_COLOUR = re.compile(
    r"\b(beige|black|blue|bronze|brown|burgundy|charcoal|coral|gold|gray|green|grey|ivory|khaki|lavender|maroon|navy"
    r"|olive|orange|pink|purple|red|silver|tan|teal|turquoise|violet|white|yellow)\b"
)


def purchase_reward(goal: Goal, bought: Product, chosen: Collection[str], nouns: NounFinder) -> float:
    """The share of the goal's attributes, options and price cap that are met, scaled by `type_reward`."""
    met = [has_attribute(bought, attribute) for attribute in goal.attributes]
    met += _options_met(goal, bought, chosen)
    met.append(bought.price <= goal.price_cap)
    return type_reward(goal.product, bought, nouns) * sum(met) / len(met)


def _options_met(goal: Goal, bought: Product, chosen: Collection[str]) -> list[bool]:
    """Each chosen value meets one option. A value that is only alike counts where the very one is not on offer."""
    offered = {value for values in bought.options.values() for value in values}
    left, met = list(chosen), []
    for wanted in sorted(goal.options.values(), key=lambda value: value not in chosen):
        alike = [] if wanted in offered else [value for value in left if _alike(_colour(wanted), _colour(value))]
        matches = [wanted] if wanted in left else alike
        met.append(bool(matches))
        if matches:
            left.remove(matches[0])
    return met


def type_reward(wanted: Product, bought: Product, nouns: NounFinder) -> float:
    """How far `bought` is the kind of thing that was asked for: 0, 0.1, 0.5 or 1."""
    if bought is wanted:  # otherwise one with no noun, query or category could not be won
        return 1.0
    wanted_nouns = nouns(wanted.title)
    share = len(wanted_nouns & nouns(bought.title)) / len(wanted_nouns) if wanted_nouns else 0.2
    if share < 0.1:
        return 0.1 if share else 0.0
    same_query = wanted.query != "" and wanted.query == bought.query
    return 1.0 if same_query or len(wanted.categories & bought.categories) >= 2 or share > 0.2 else 0.5


def has_attribute(product: Product, attribute: str) -> bool:
    return any(_alike(attribute, own) for own in product.attributes) or attribute in product.text().lower()


def _alike(one: str, other: str) -> bool:
    """The ratio ignores punctuation, so a value such as "+" would not even match itself."""
    rapidfuzz = import_extra("rapidfuzz", "webshop")
    ratio = rapidfuzz.fuzz.token_set_ratio(one, other, processor=rapidfuzz.utils.default_process)
    return one == other or round(ratio) > MATCH_ABOVE


def _colour(value: str) -> str:
    """The first colour that an option's value names, or else the value."""
    found = _COLOUR.search(value)
    return found[0] if found else value
