"""A product, and the form of the text that can be clicked."""

import re
from dataclasses import dataclass

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_TAG_START = re.compile(r"<(?=[/a-z])")


@dataclass(frozen=True, slots=True, eq=False)
class Product:
    asin: str
    title: str
    price: float
    description: str
    bullets: tuple[str, ...]
    options: dict[str, tuple[str, ...]]
    """The values of each option. Names and values are labels, as the asin is."""
    query: str
    """The search that the product was collected under, which stands for its kind."""
    categories: frozenset[str]
    attributes: tuple[str, ...]
    instruction: str
    """How a customer asks for it. It is empty for a product that is only on sale."""
    instruction_attributes: tuple[str, ...]

    def text(self) -> str:
        return "\n".join((self.title, *self.bullets, self.description))


def one_line(text: str) -> str:
    return " ".join((text if text.isprintable() else _UNPRINTABLE.sub(" ", text)).split())


def label(text: str) -> str:
    """`text` in lower case, and without what would split an action, or end it or its answer early.

    >>> label("Red || Blue [2 Pack]")
    'red // blue (2 pack)'
    """
    return _TAG_START.sub("< ", one_line(text).lower().replace("[", "(").replace("]", ")").replace("|", "/"))
