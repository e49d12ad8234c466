"""The shop as the agent meets it: products, the pages that show them, and the goal that a customer sets."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_TAG_START = re.compile(r"<(?=[/a-z])")


@dataclass(frozen=True, slots=True, eq=False)
class Product:
    """One item of the catalogue."""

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


PAGE_SIZE = 10
BUY, NEXT, PREVIOUS, HOME = "buy now", "next >", "< prev", "back to search"
SECTIONS = DESCRIPTION, FEATURES, REVIEWS, ATTRIBUTES = "description", "features", "reviews", "attributes"
BUTTONS = (BUY, NEXT, PREVIOUS, HOME, *SECTIONS)


@dataclass(frozen=True)
class Page:
    """Where the shopper is. Each field that is set leads one level deeper, from the search box to the receipt."""

    results: tuple[Product, ...] | None = None
    number: int = 0
    """Of the page of results, from 0."""
    product: Product | None = None
    chosen: dict[str, str] = field(default_factory=dict)
    """The value of each option that has been clicked."""
    section: str | None = None
    bought: bool = False

    @property
    def has_search_box(self) -> bool:
        return self.results is None

    @property
    def ends_the_results(self) -> bool:
        return self.results is not None and self.product is None and (self.number + 1) * PAGE_SIZE >= len(self.results)

    def listed(self) -> tuple[Product, ...]:
        return (self.results or ())[self.number * PAGE_SIZE :][:PAGE_SIZE]

    def links(self, show_attrs: bool) -> dict[str, "Page"]:
        """The page that each label leads to."""
        if self.has_search_box or self.bought:
            return {}
        if self.section is not None:
            links = {PREVIOUS: replace(self, section=None)}
        elif self.product is not None:
            labels = option_labels(self.product)
            links = {text: replace(self, chosen=self.chosen | {name: value}) for (name, value), text in labels.items()}
            links |= {name: replace(self, section=name) for name in SECTIONS if show_attrs or name != ATTRIBUTES}
            links |= {BUY: replace(self, bought=True), PREVIOUS: Page(self.results, self.number)}
        else:
            links = {product.asin: replace(self, product=product) for product in self.listed()}
            if not self.ends_the_results:
                links[NEXT] = replace(self, number=self.number + 1)
            if self.number > 0:
                links[PREVIOUS] = replace(self, number=self.number - 1)
        return links | {HOME: Page()}

    def render(self, links: Iterable[str]) -> str:
        buttons = [f"[{text}]" for text in links if text in BUTTONS]
        return "\n".join([*self._content(), " ".join(buttons)]).rstrip()

    def _content(self) -> list[str]:
        if self.results is None:
            return ["Search page. Type search[words]."]
        if not self.results:
            return ["No product matches this search."]
        if (product := self.product) is None:
            heading = f"Results, page {self.number + 1} of {math.ceil(len(self.results) / PAGE_SIZE)}:"
            return [heading, *(f"[{item.asin}] {_offer(item)}" for item in self.listed())]
        if self.bought:
            return [f"You bought: {_offer(product)}", *(f"{name}: {value}" for name, value in self.chosen.items())]
        if self.section is not None:
            texts = {DESCRIPTION: [product.description], FEATURES: product.bullets, ATTRIBUTES: product.attributes}
            text = "\n".join(texts.get(self.section, ()))
            return [_offer(product), f"{self.section.capitalize()}:", text or "None."]
        labels, lines = option_labels(product), [_offer(product)]
        for name, values in product.options.items():
            links = " ".join(f"[{labels[name, value]}]" for value in values)
            lines.append(f"{name}: {links} (chosen: {self.chosen.get(name, 'nothing yet')})")
        return lines


def option_labels(product: Product) -> dict[tuple[str, str], str]:
    """What to click for each option and value: the value, or "option: value" where that alone is ambiguous."""
    uses = Counter([*BUTTONS, *(value for values in product.options.values() for value in values)])
    labels = {}
    for name, values in product.options.items():
        for value in values:
            text = value
            while uses[text] > 1:
                text = f"{name}: {text}"
                uses[text] += 1
            labels[name, value] = text
    return labels


def _offer(product: Product) -> str:
    return f"{product.title}, ${product.price:.2f}"


@dataclass(frozen=True)
class Goal:
    """What a customer asks for: a product, with certain attributes and options, under a price."""

    product: Product
    attributes: tuple[str, ...]
    options: dict[str, str]
    price_cap: int

    def text(self) -> str:
        options = "".join(f"{name}: {value}; " for name, value in self.options.items())
        return f"{self.product.instruction} ({options}price: at most ${self.price_cap})"

    def clicks_from(self, page: Page) -> list[str] | None:
        """The labels that lead to buying the goal's product, or None if that takes a new search."""
        if page.product is self.product:
            labels = option_labels(self.product)
            missing = [labels[name, value] for name, value in self.options.items() if page.chosen.get(name) != value]
            return [PREVIOUS] * (page.section is not None) + missing + [BUY]
        if page.results is None or self.product not in page.results:
            return None
        back = [PREVIOUS] * ((page.section is not None) + (page.product is not None))
        ahead = page.results.index(self.product) // PAGE_SIZE - page.number
        turns = [NEXT if ahead > 0 else PREVIOUS] * abs(ahead)
        return [*back, *turns, self.product.asin, *(self.clicks_from(Page(product=self.product)) or ())]

    def actions_from(self, page: Page, solution: tuple[str, ...]) -> list[str]:
        """The shorter of going on from `page`, and starting again with `solution`."""
        afresh = [*([] if page.has_search_box else [click(HOME)]), *solution]
        clicks = self.clicks_from(page)
        return afresh if clicks is None else min([click(text) for text in clicks], afresh, key=len)


def click(text: str) -> str:
    return f"click[{text}]"
