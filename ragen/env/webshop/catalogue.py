"""Makes products from a catalogue's rows, which have all the gaps and oddities of scraped pages.

For running with no data, `generate_catalogue` makes up rows in the original's format.
"""

import contextlib
import logging
import random
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ragen.env.data import Column, Dataset, Row, read_json
from ragen.env.webshop.pages import BUTTONS, Product, label, one_line
from ragen.errors import DataError
from ragen.seeds import derive_seed

log = logging.getLogger(__name__)

DEFAULT_PRICE = 100.0
MAX_LABEL_LENGTH = 80
"""A click has to fit in a reply."""
SIDE_COLUMNS = ("attributes", "instruction", "instruction_attributes")
COLUMNS = (
    Column("asin", ("id", "sku")),
    Column("name", ("title",), optional=True),
    Column("pricing", ("price",), optional=True),
    Column("full_description", ("description",), optional=True),
    Column("small_description", ("features",), optional=True),
    Column("customization_options", ("options",), optional=True),
    *(Column(name, optional=True) for name in ("query", "product_category", *SIDE_COLUMNS)),
)

_AMOUNT = re.compile(r"(?:\d{1,3}(?:[,.' ]\d{3}){1,3}(?!\d)|\d{1,12}|(?=\.\d))(?:[.,]\d+)?")


def read_products(dataset: Dataset, attributes_path: Path | None) -> list[Product]:
    rows = dataset.rows(*COLUMNS)
    return products_of(rows if attributes_path is None else _joined(rows, attributes_path), str(dataset))


def products_of(rows: Iterable[Row], source: str) -> list[Product]:
    products: dict[str, Product] = {}
    skipped, first = 0, ""
    for row in rows:
        product = _product_of(row)
        if product.asin in ("", "nan", *BUTTONS) or product.asin in products or not product.title:
            skipped, first = skipped + 1, first or row.where
        else:
            products[product.asin] = product
    if not products:
        raise DataError(f"{source}: no row has both an asin and a name. Fill them in, or set env_config.columns.name.")
    if skipped:
        causes = "no name, no asin or an earlier row's asin"
        log.warning("%s: skipped %d rows with %s. The first is %s.", source, skipped, causes, first)
    return list(products.values())


def _joined(rows: Iterable[Row], path: Path) -> Iterator[Row]:
    """Each row, with the cells that the side file has for its asin."""
    entries = read_json(path)
    if not isinstance(entries, dict) or not all(isinstance(entry, dict | None) for entry in entries.values()):
        raise DataError(f'{path} must hold one object: {{"ASIN": {{"attributes": [...], "instruction": "..."}}, ...}}.')
    for row in rows:
        entry = entries.get(row.text("asin", required=False)) or {}
        cells = {name: entry[name] for name in SIDE_COLUMNS if entry.get(name) is not None}
        yield Row(f"{row.where} (or its entry in {path})", row.cells | cells) if cells else row


def _product_of(row: Row) -> Product:
    asin = _short_label(row.text("asin", required=False))
    attributes = _phrases(row, "attributes")
    path = re.split("[\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}>\n]", "\n".join(_lines(row, "product_category")))
    return Product(
        asin=asin,
        title=one_line(row.text("name", required=False)),
        price=_price(row, asin),
        description=" ".join(_lines(row, "full_description")),
        bullets=_lines(row, "small_description"),
        options=_options(row),
        query=label(row.text("query", required=False)),
        categories=frozenset(map(label, path)) - {""},
        attributes=attributes,
        instruction=one_line(row.text("instruction", required=False)).rstrip(". "),
        instruction_attributes=_phrases(row, "instruction_attributes") or attributes,
    )


def _lines(row: Row, column: str, separators: str = "\n") -> tuple[str, ...]:
    """The items of a list, of a list written as JSON, or of text with separators."""
    items = row.cells.get(column)
    if isinstance(items, str) and items.startswith("["):
        with contextlib.suppress(DataError):  # "[New] Soft and warm" is only text
            items = row.structure(column)
    if not isinstance(items, list):
        items = re.split(separators, row.text(column, required=False))
    return tuple(filter(None, (one_line(str(item)) for item in items if item is not None)))


def _phrases(row: Row, column: str) -> tuple[str, ...]:
    phrases = (item.strip("[]'\" ").lower() for item in _lines(row, column, "[\n,;|]"))
    return tuple(dict.fromkeys(filter(None, phrases)))


def _options(row: Row) -> dict[str, tuple[str, ...]]:
    cell: Any = row.structure("customization_options")
    if not cell or cell != cell:  # pandas writes a gap as NaN
        return {}
    if not isinstance(cell, dict):
        raise row.error("customization_options", 'Write it as {"color": ["red", "blue"]}.')
    options = {}
    for name, items in cell.items():
        listed = items if isinstance(items, list) else [items]
        values = (item.get("value") if isinstance(item, dict) else item for item in listed)
        if labels := [text for value in values if value is not None and (text := _short_label(str(value)))]:
            options[_short_label(name) or "option"] = tuple(dict.fromkeys(labels))
    return options


def _short_label(text: str) -> str:
    return label(text)[:MAX_LABEL_LENGTH].rstrip()


def _price(row: Row, asin: str) -> float:
    """The one price, or a point in a range that depends only on the asin."""
    text = unicodedata.normalize("NFKC", row.text("pricing", required=False))
    if re.fullmatch(r"#(DIV/0!|[A-Z]+[!?]|#+)", text):
        raise row.error("pricing", "That is a spreadsheet's error. Write the price, or leave the cell empty.")
    text = re.split("[(#]", text)[0]  # "($0.54 / Ounce)" is not the price
    if re.fullmatch(r"\d([.,]\d+)?[eE][+-]?\d\d?", text):  # as a spreadsheet may write it
        return round(float(text.replace(",", ".")), 2)
    if isinstance(row.cells.get("pricing"), str) and re.fullmatch(r"[^$]*\b[1-9]\d{0,2}\.\d{3}\b[^.,$]*", text):
        raise row.error("pricing", "Its point may mark thousands or decimals. Write it with two decimals.")
    amounts = [_amount(written) for written in _AMOUNT.findall(text)[:2]] or [DEFAULT_PRICE]
    price = amounts[0] if len(amounts) == 1 else random.Random(derive_seed("price", asin)).uniform(*amounts)
    return round(price, 2)


def _amount(written: str) -> float:
    """The value of 1,299.00, 1.299,00, 1 299 or 12,5. The last mark is a decimal one, unless it is as in 1,299."""
    decimals = re.search(r"(?:\.|,(?!\d{3}$))(\d+)$", written)
    whole = written[: decimals.start()] if decimals else written
    return float(re.sub(r"\D", "", whole) + "." + (decimals[1] if decimals else "0"))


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
