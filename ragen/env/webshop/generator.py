"""A made-up catalogue in the original's format, for running with no data."""

import random
from collections.abc import Iterator
from typing import Any, NamedTuple

from ragen.seeds import derive_seed

PRODUCTS = 1200


class Department(NamedTuple):
    kinds: tuple[str, ...]
    attributes: tuple[str, ...]
    options: dict[str, tuple[str, ...]]


# Within a list no two entries are alike enough for the reward to take one for the other.
_COLOURS = ("black", "white", "red", "blue", "green", "yellow", "purple", "brown")
DEPARTMENTS = {
    "Clothing": Department(
        ("rain jacket", "fleece hoodie", "polo shirt", "knit sweater", "summer dress"),
        ("machine washable", "slim fit", "quick drying", "wrinkle resistant", "breathable", "lightweight", "recycled"),
        {"color": _COLOURS, "size": ("petite", "small", "medium", "large", "tall")},
    ),
    "Home": Department(
        ("desk lamp", "wall shelf", "storage box", "coffee table", "bar stool"),
        ("easy to clean", "handmade", "space saving", "scratch proof", "foldable", "heavy duty", "fully assembled"),
        {"color": _COLOURS, "material": ("oak", "bamboo", "steel", "walnut", "acrylic")},
    ),
    "Electronics": Department(
        ("travel speaker", "gaming headset", "power bank", "fitness watch", "action camera"),
        ("waterproof", "fast charging", "wireless", "shock resistant", "compact", "solar powered", "refurbished"),
        {"color": _COLOURS},
    ),
    "Beauty": Department(
        ("hand cream", "body wash", "lip balm", "face serum", "hair mask"),
        ("vegan", "cruelty free", "hypoallergenic", "long lasting", "organic", "moisturizing", "fast absorbing"),
        {"scent": ("coconut", "vanilla", "citrus", "mint", "jasmine"), "pack": ("single", "twin", "triple", "dozen")},
    ),
}
_SYLLABLES = ("ka", "lo", "mi", "ren", "sol", "ta", "vex", "zu", "bri", "dor", "fen", "nu")
_OPENINGS = ("I am looking for", "Find me", "I need", "Please buy")


def generate_catalogue(count: int = PRODUCTS) -> Iterator[dict[str, Any]]:
    rng = random.Random(derive_seed("webshop catalogue"))
    records = [record for _ in range(0, count, 4) for record in _family(rng)][:count]
    rng.shuffle(records)
    for record, number in zip(records, rng.sample(range(10**6), count), strict=True):
        yield {"asin": f"G{number:06}", **record}


def _family(rng: random.Random) -> list[dict[str, Any]]:
    """A product and three near-duplicates: with one other attribute, with other options, and too dear to replace it."""
    name, department = rng.choice(list(DEPARTMENTS.items()))
    kind, brand = rng.choice(department.kinds), "".join(rng.sample(_SYLLABLES, 3)).title()
    first, second, third, spare = rng.sample(department.attributes, 4)
    shuffled = {option: rng.sample(values, len(values)) for option, values in department.options.items()}
    # As many on each side, because the shorter text would always be listed first.
    options = {option: values[:3] for option, values in shuffled.items()}
    other_options = {option: values[-3:] for option, values in shuffled.items()}
    price = rng.uniform(8, 90)

    def product(attributes: list[str], options: dict[str, list[str]], price: float) -> dict[str, Any]:
        """Of its three attributes, the title, the features and the description each give one."""
        asked = rng.sample(attributes, 2)
        return {
            "name": f"{brand} {attributes[0]} {kind}".title(),
            "pricing": f"${price + rng.uniform(0, 5):.2f}",
            "small_description": [attributes[1].capitalize(), f"Sold by {brand}"],
            "full_description": f"This {kind} by {brand} is {attributes[2]}.",
            "customization_options": {option: [{"value": v} for v in values] for option, values in options.items()},
            "query": kind,
            "product_category": f"{name} \N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK} {kind}",
            "attributes": attributes,
            "instruction": f"{rng.choice(_OPENINGS)} one {kind} that is {asked[0]} and {asked[1]}",
            "instruction_attributes": asked,
        }

    return [
        product([first, second, third], options, price),
        product([first, spare, third], options, price),
        product([first, second, third], other_options, price),
        product([first, second, third], options, price + 50),
    ]
