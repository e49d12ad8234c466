import csv
import json
import logging
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ragen.env import make
from ragen.env.data import Row
from ragen.env.webshop.catalogue import products_of
from ragen.env.webshop.pages import BUTTONS, Page, label
from ragen.errors import DataError

MUG = {"name": "Clay Mug", "instruction": "A mug"}


def product(**cells):
    return products_of([Row("shop.csv, line 2", {"asin": "a", **MUG, **cells})], "test")[0]


def test_the_originals_two_files_and_key_names(tmp_path):
    row = {
        "asin": "B01",
        "name": " Clay\nMug ",
        "category": "garden",
        "query": "Mugs",
        "product_category": "Home \u203a Kitchen",
        "full_description": "Fired twice.",
        "small_description": ["Holds a pint"],
        "pricing": "$12.50",
        "customization_options": {"Color": [{"value": "Red", "image": None}], "Size": None},
        "images": ["mug.jpg"],
    }
    side = {"B01": {"attributes": ["lead free"], "instruction": "i need a mug."}, "B02": {}, "B09": None}
    (tmp_path / "items.json").write_text(json.dumps([row, row | {"asin": "B02"}, row | {"asin": "B03"}]))
    (tmp_path / "ins.json").write_text(json.dumps(side))
    env = make("WebShop", file_path=tmp_path / "items.json", attributes_path=tmp_path / "ins.json", num_products=2)
    mug, _ = env.shop.products
    assert (mug.asin, mug.title, mug.price, mug.options) == ("b01", "Clay Mug", 12.5, {"color": ("red",)})
    assert (mug.query, mug.categories, env.goal.attributes) == ("mugs", {"home", "kitchen"}, ("lead free",))
    assert env.render().startswith("Customer: i need a mug (color: red; price: at most $")
    assert env.solve() == ["search[i need a mug]", "click[b01]", "click[red]", "click[buy now]"]


def test_a_csv_or_a_parquet_file_works_alone(tmp_path):
    rows = [
        {"SKU": 1, "Title": "Mug", "Price": 4.5, "Options": {"size": ["s"]}, "attributes": ["a", "b"], "Ask": "A mug"},
        {"SKU": 2, "Title": "Cup", "Price": None, "Options": {"color": ["red"]}, "attributes": [], "Ask": None},
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "shop.parquet")
    with (tmp_path / "shop.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(row | {"Options": json.dumps(row["Options"])} for row in rows)
    for name in ("shop.csv", "shop.parquet"):
        products = make("WebShop", data_path=tmp_path / name, columns={"instruction": "Ask"}).shop.products
        assert [(p.asin, p.price, p.options, p.attributes, p.instruction) for p in products] == [
            ("1", 4.5, {"size": ("s",)}, ("a", "b"), "A mug"),
            ("2", 100, {"color": ("red",)}, (), ""),
        ]


@pytest.mark.parametrize(
    ("written", "price"),
    {
        "$1,299.00": 1299,
        "$1,299": 1299,
        "1.299,50 €": 1299.5,
        "1\N{NO-BREAK SPACE}299,5": 1299.5,
        "12,99": 12.99,
        "$.99": 0.99,
        "$12.99 ($0.54 / Ounce)": 12.99,
        "1.25E+01": 12.5,
        1.254: 1.25,
        0: 0,
        "\uff11\uff12\uff0e\uff15": 12.5,
        "#N/A": 100,
        "Currently unavailable": 100,
        "": 100,
        None: 100,
        float("nan"): 100,
    }.items(),
)
def test_prices_as_they_are_written(written, price):
    assert product(pricing=written).price == price


def test_a_range_gives_each_product_one_fixed_price_within_it():
    prices, again = ([product(asin=f"a{n}", pricing="$990.00 - $1,010.00").price for n in range(50)] for _ in range(2))
    assert prices == again
    assert 990 <= min(prices) < 995 < 1005 < max(prices) <= 1010


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"pricing": "#DIV/0!"}, "line 2: pricing is '#DIV/0!'. That is a spreadsheet's error"),
        ({"pricing": "1.299"}, "line 2: pricing is '1.299'. Its point may mark thousands or decimals"),
        ({"customization_options": "red, blue"}, "line 2: customization_options is 'red, blue'. Write it as JSON"),
        ({"customization_options": ["red"]}, 'Write it as {"color"'),
    ],
)
def test_a_cell_that_cannot_be_read_names_its_row_and_the_fix(cells, message):
    with pytest.raises(DataError, match=message):
        product(**cells)


@pytest.mark.parametrize("gap", [None, "", float("nan")])
def test_every_other_field_may_be_empty(shop_of, gap):
    names = "pricing query product_category full_description small_description customization_options attributes"
    env = shop_of(MUG | dict.fromkeys(names.split(), gap), {"name": "Cup"})
    assert env.goal.attributes == env.goal.product.bullets == ()
    assert [env.step(action)[1] for action in env.solve()] == [0, 0, 1]


def test_options_with_no_value_are_left_out():
    options = {"a": [], "b": None, "c": [{"value": None}, {"image": "x"}, " "], "size": [8, "8", 0], "fit": "Slim"}
    assert product(customization_options=options).options == {"size": ("8", "0"), "fit": ("slim",)}


def test_lists_may_be_written_as_text():
    assert product(small_description="[New] Soft, warm\nWashable").bullets == ("[New] Soft, warm", "Washable")
    assert product(attributes="Soft; warm").attributes == product(attributes='["soft", "warm"]').attributes


def test_rows_with_no_name_no_asin_or_a_repeated_one_are_skipped_and_counted(shop_of, caplog):
    with caplog.at_level(logging.INFO):
        env = shop_of(MUG, {"asin": "A0", "name": "Twin"}, {"name": None}, {}, MUG | {"asin": None}, {"name": "Cup"})
    assert [product.title for product in env.shop.products] == ["Clay Mug", "Cup"]
    assert "skipped 4 rows" in caplog.text


def test_a_file_with_nothing_to_sell_or_to_ask_for_says_what_to_add(shop_of, tmp_path):
    with pytest.raises(DataError, match=r"set env_config\.columns\.name"):
        shop_of({"label": "Mug"})
    with pytest.raises(DataError, match=r"set env_config\.attributes_path"):
        shop_of({"name": "Mug"})
    (tmp_path / "side.json").write_text("[]")
    with pytest.raises(DataError, match=r"side\.json must hold one object"):
        shop_of(MUG, attributes_path=tmp_path / "side.json")


def test_awkward_values_can_be_told_apart_clicked_and_won(shop_of):
    options = {"body": ["Black", "Buy Now", "+"], "strap": ["black", "[2] || </answer>", "x" * 500]}
    env = shop_of(MUG | {"customization_options": options})
    for seed in range(30):
        env.reset(seed)
        assert [env.step(action)[1] for action in env.solve()] == [0, 0, 0, 0, 1]
    env.reset(0)
    for action in ("search[mug]", "click[a0]", "click[body: buy now]", "click[[2] || </answer>]"):
        env.step(action)
    assert env.render().splitlines()[2:4] == [
        "body: [body: black] [body: buy now] [+] (chosen: buy now)",
        f"strap: [strap: black] [(2) // < /answer>] [{'x' * 80}] (chosen: (2) // < /answer>)",
    ]


PIECES = st.sampled_from(
    [*BUTTONS, "a", "b", "a: ", "b: ", "[", "]", "||", "<", "</answer>", "\n", "\0", "\ud800", "İ"]
)
TEXTS = st.lists(PIECES, max_size=3).map("".join) | st.text(max_size=5)


@given(st.dictionaries(TEXTS, st.lists(TEXTS, max_size=4), max_size=4))
def test_any_value_has_a_link_of_its_own_that_survives_a_reply(options):
    mug = product(customization_options=options)
    links = Page((mug,), product=mug).links(show_attrs=True)
    offered = [{name: value} for name, values in mug.options.items() for value in values]
    assert [page.chosen for page in links.values() if page.chosen] == offered
    for text in links:
        assert label(text) == text
        assert not re.search(r"[][|\n\0\ud800]|</?(answer|think)>", text)
