"""Makes products of a catalogue's rows, which have all the gaps and oddities of scraped pages."""

import contextlib
import logging
import random
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ragen.env.data import Column, Dataset, Row, read_json
from ragen.env.webshop.pages import BUTTONS
from ragen.env.webshop.product import Product, label, one_line
from ragen.errors import DataError
from ragen.seeds import derive_seed

logger = logging.getLogger(__name__)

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
        logger.warning("%s: skipped %d rows with %s. The first is %s.", source, skipped, causes, first)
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
