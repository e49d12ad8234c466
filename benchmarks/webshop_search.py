"""Time of a WebShop search step on a large catalogue: `python -m benchmarks.webshop_search [--products 100000]`."""

import argparse
import itertools
import json
import random
import resource
import string
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from statistics import median, quantiles

import psutil

from ragen.env import make
from ragen.env.webshop import WebShopEnv
from ragen.env.webshop.catalogue import generate_catalogue

VOCABULARY = 200_000
TITLE_WORDS, BULLET_WORDS, DESCRIPTION_WORDS = 14, 24, 130
"""Added on average to a generated product, with five bullets, to make it as long as a listing on the web."""


def write_catalogue(path: Path, count: int) -> None:
    """Generated products, padded with made-up words whose frequencies follow Zipf's law."""
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 9))) for _ in range(VOCABULARY)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, VOCABULARY + 1)))

    def filler(mean: int) -> str:
        return " ".join(rng.choices(words, cum_weights=weights, k=rng.randint(mean // 2, mean * 3 // 2)))

    with path.open("w") as file:
        for number, record in enumerate(generate_catalogue(count)):
            record["name"] += " " + filler(TITLE_WORDS)
            record["small_description"] += [filler(BULLET_WORDS) for _ in range(5)]
            record["full_description"] += " " + filler(DESCRIPTION_WORDS)
            file.write(("," if number else "[") + json.dumps(record) + "\n")
        file.write("]")


def time_searches(env: WebShopEnv, query: Callable[[], str], count: int) -> dict[str, float]:
    """Milliseconds of `step`, which parses the action, searches and renders the page. No search is cached."""
    times = []
    for seed in range(count):
        env.reset(seed)
        action = f"search[{query()}]"
        started = time.perf_counter()
        *_, info = env.step(action)
        times.append(1000 * (time.perf_counter() - started))
        if not info["action_is_valid"]:
            raise RuntimeError(f"{action} was refused, so its time means nothing.")
    return {"median": median(times), "p99": quantiles(times, n=100, method="inclusive")[-1], "max": max(times)}


def measure(data_path: Path, attributes_path: Path | None, searches: int) -> dict:
    started = time.perf_counter()
    env = make("WebShop", data_path=data_path, attributes_path=attributes_path)
    load_s, products = time.perf_counter() - started, env.shop.products
    sample = [word for product in products[:1000] for word in product.text().lower().split()]
    commonest = " ".join(word for word, _ in Counter(sample).most_common(100))
    queries = {
        "instruction": lambda: env.goal.text(),
        "title": lambda: env.goal.product.title,
        "commonest words": lambda: commonest,
    }
    peak_unit = 1 if sys.platform == "darwin" else 1024
    return {
        "products": len(products),
        "words_per_product": len(sample) / len(products[:1000]),
        "load_s": load_s,
        "held_mb": psutil.Process().memory_info().rss / 1e6,
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * peak_unit / 1e6,
        "search_ms": {name: time_searches(env, query, searches) for name, query in queries.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--products", type=int, default=100_000, help="how many to generate")
    parser.add_argument("--data-path", type=Path, help="a catalogue to load instead")
    parser.add_argument("--attributes-path", type=Path, help="its side file")
    parser.add_argument("--searches", type=int, default=500, help="for each kind of query")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    options = parser.parse_args()
    if min(options.products, options.searches) < 2:
        parser.error("--products and --searches must be at least 2")
    with tempfile.TemporaryDirectory() as folder:
        path = options.data_path or Path(folder) / "catalogue.json"
        if options.data_path is None:
            write_catalogue(path, options.products)
        result = measure(path, options.attributes_path, options.searches)
    print("{products:,} products of {words_per_product:.0f} words, loaded in {load_s:.1f} s".format_map(result))
    print("Memory: {held_mb:.0f} MB held, {peak_mb:.0f} MB at the peak".format_map(result))
    for name, times in result["search_ms"].items():
        print(f"search[{name}]: " + ", ".join(f"{statistic} {ms:.1f} ms" for statistic, ms in times.items()))
    if options.json:
        options.json.write_text(json.dumps(result))


if __name__ == "__main__":
    main()
