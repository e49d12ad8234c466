"""What a customer asks for, and how to buy it."""

from dataclasses import dataclass

from ragen.env.webshop.pages import BUY, HOME, NEXT, PAGE_SIZE, PREVIOUS, Page, option_labels
from ragen.env.webshop.product import Product


@dataclass(frozen=True)
class Goal:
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
