import itertools
import json

import pytest

from ragen.env import make


@pytest.fixture
def shop_of(tmp_path):
    """Builds a shop of these rows, each with an asin (a0, a1, ...) unless it has its own."""
    names = itertools.count()

    def build(*rows, **config):
        path = tmp_path / f"products{next(names)}.json"
        path.write_text(json.dumps([{"asin": f"a{number}"} | row for number, row in enumerate(rows)]))
        return make("WebShop", data_path=path, **config)

    return build
