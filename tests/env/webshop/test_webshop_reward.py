import sys

import pytest

from ragen.env import make
from ragen.env.data import Row
from ragen.env.webshop.catalogue import products_of
from ragen.env.webshop.pages import Goal
from ragen.env.webshop.reward import load_noun_finder, nouns_by_rule, purchase_reward, type_reward
from ragen.errors import ConfigError


def product(name="Clay Mug", **cells):
    return products_of([Row("test", {"asin": "a", "name": name, **cells})], "test")[0]


def title(nouns):
    return " ".join(f"noun{number}" for number in range(nouns))


@pytest.mark.parametrize(
    ("nouns", "shared", "bought", "expected"),
    [
        (5, 0, {"query": "mugs"}, 0),
        (11, 1, {"query": "mugs"}, 0.1),
        (10, 1, {}, 0.5),
        (5, 1, {}, 0.5),
        (4, 1, {}, 1),
        (10, 1, {"query": "Mugs"}, 1),
        (10, 1, {"product_category": "Home > Garden"}, 0.5),
        (10, 1, {"product_category": "Home > Kitchen > Plates"}, 1),
        (0, 0, {}, 0.5),
        (0, 0, {"query": "mugs"}, 1),
    ],
)
def test_the_type_reward_at_each_of_its_thresholds(nouns, shared, bought, expected):
    wanted = product(f"The {title(nouns)}", query="mugs", product_category="Home \u203a Kitchen \u203a Mugs")
    assert type_reward(wanted, product(f"Other {title(shared)}", **bought), nouns_by_rule) == expected


def test_a_missing_query_is_not_a_shared_one_but_a_product_is_its_own_type():
    wanted = product("42")
    assert type_reward(wanted, product("43"), nouns_by_rule) == 0.5
    assert type_reward(wanted, wanted, nouns_by_rule) == 1


@pytest.mark.parametrize(
    ("cells", "chosen", "expected"),
    [
        ({"pricing": 30.01}, [], 0),
        ({"pricing": 30}, [], 1 / 5),
        ({"attributes": ["Safe (Dishwasher)"]}, [], 1 / 5),
        ({"full_description": "It is LEAD FREE."}, [], 1 / 5),
        ({"small_description": ["Lead free", "Dishwasher safe"]}, [], 2 / 5),
        ({"small_description": ["No lead", "Free delivery"]}, [], 0),
        ({"name": "Lead Free Clay Mug"}, ["large", "large"], 2 / 5),
        ({}, ["small", "blue"], 0),
        ({}, ["a01 cherry red"], 1 / 5),
        ({"pricing": 5, "attributes": ["lead free", "dishwasher safe"]}, ["red", "large"], 1),
        ({"pricing": 5, "name": "Tin Mug"}, ["red", "large"], 3 / 5),
        ({"pricing": 5, "name": "Kettle"}, ["red", "large"], 0),
    ],
)
def test_each_attribute_each_option_and_the_price_count_alike(cells, chosen, expected):
    goal = Goal(product(), ("dishwasher safe", "lead free"), {"color": "dark red", "size": "large"}, 30)
    assert purchase_reward(goal, product(**cells), chosen, nouns_by_rule) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("chosen", "met"), [(["large", "dark blue"], 2), (["x-large", "dark blue"], 1), (["x-large", "light blue"], 0)]
)
def test_a_near_miss_of_an_option_that_is_on_offer_is_a_miss(chosen, met):
    shirt = product(customization_options={"size": ["large", "x-large"], "color": ["dark blue", "light blue"]})
    goal = Goal(shirt, (), {"size": "large", "color": "dark blue"}, 10)
    assert purchase_reward(goal, shirt, chosen, nouns_by_rule) == met / 3


def test_one_choice_meets_one_option():
    goal = Goal(product(), (), {"body": "black", "strap": "black"}, 10)
    assert purchase_reward(goal, goal.product, ["black"], nouns_by_rule) == 1 / 3


def test_the_type_reward_scales_the_rest():
    goal = Goal(product(title(10)), ("lead free",), {}, 30)
    assert purchase_reward(goal, product(title(1), pricing=5), [], nouns_by_rule) == 0.5 * 1 / 2


@pytest.mark.parametrize(("length", "changed", "matches"), [(20, 3, False), (7, 1, True), (27, 4, False)])
def test_a_match_needs_a_rounded_ratio_above_85(length, changed, matches):
    """One word with some letters changed has the ratio 1 - changed / length: 85, 85.7 and 85.2."""
    goal = Goal(product(), (), {"model": "x" * length}, 10)
    chosen = "x" * (length - changed) + "y" * changed
    assert purchase_reward(goal, goal.product, [chosen], nouns_by_rule) == matches / 2


def test_the_rule_leaves_out_numbers_function_words_and_plain_adjectives():
    assert nouns_by_rule("Men's Washable 2-Pack of Socks, with USB Cable") == {"men", "pack", "socks", "usb", "cable"}


def test_a_missing_spacy_gives_the_command_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "spacy", None)
    with pytest.raises(ConfigError, match=r"setup_ragen\.sh spacy"):
        make("WebShop", noun_model="en_core_web_lg")


@pytest.mark.large
def test_a_spacy_folder_decides_what_the_nouns_are(shop_of, tmp_path):
    import spacy

    pipeline = spacy.blank("en")
    ruler = pipeline.add_pipe("attribute_ruler")
    for word, part in {"mug": "NOUN", "acme": "PROPN", "clay": "ADJ"}.items():
        ruler.add([[{"LOWER": word}]], {"POS": part})
    pipeline.to_disk(folder := str(tmp_path / "pipeline"))
    assert load_noun_finder(folder)("Acme Clay Mug") == {"acme", "mug"}
    for noun_model, reward in ((None, 1), (folder, 0)):
        rows = {"name": "Clay Mug", "instruction": "A mug"}, {"name": "Clay Pipe"}
        env = shop_of(*rows, noun_model=noun_model)
        assert [env.step(action)[1] for action in ("search[pipe]", "click[a1]", "click[buy now]")] == [0, 0, reward]


@pytest.mark.large
@pytest.mark.parametrize(("model", "advice"), [("absent", "python -m spacy download absent"), ("blank:en", "tags no")])
def test_a_pipeline_that_is_missing_or_cannot_tag_is_refused(model, advice):
    with pytest.raises(ConfigError, match=advice):
        make("WebShop", noun_model=model)
