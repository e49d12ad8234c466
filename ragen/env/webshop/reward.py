"""The reward for a purchase: the original WebShop's, except that a near miss of an option on offer is a miss."""

import re
from collections.abc import Collection

from ragen.env.extras import import_extra
from ragen.env.webshop.goal import Goal
from ragen.env.webshop.nouns import NounFinder
from ragen.env.webshop.product import Product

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
