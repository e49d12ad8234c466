import logging
import os
import random
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ragen.env import make
from ragen.errors import ConfigError, DataError

MUG = {
    "name": "Clay Mug",
    "pricing": "$12.00",
    "full_description": "Fired twice.",
    "small_description": ["Holds a pint", "Dishwasher safe"],
    "customization_options": {"color": ["red", "blue"]},
    "attributes": ["dishwasher safe"],
    "instruction": "I want a mug.",
}


def play(env, *actions):
    """The result of the last action. All must be valid."""
    for action in actions:
        result = env.step(action)
        assert result[3]["action_is_valid"], action
    return result


def page(env):
    return env.render().partition("\n")[2]


def test_each_page_shows_its_content_and_its_links(shop_of):
    env = shop_of(MUG)
    assert env.render().startswith("Customer: I want a mug (color: ")
    assert (page(env), env.legal_actions()) == ("Search page. Type search[words].", [])
    play(env, "search[mugs]")
    assert page(env) == "Results, page 1 of 1:\n[a0] Clay Mug, $12.00\n[back to search]"
    play(env, " CLICK [A0] ", "click[red]", "click[blue]", "click[features]")
    assert page(env) == "Clay Mug, $12.00\nFeatures:\nHolds a pint\nDishwasher safe\n[< prev] [back to search]"
    assert env.legal_actions() == ["click[< prev]", "click[back to search]"]
    play(env, "click[< prev]")
    assert page(env) == (
        "Clay Mug, $12.00\ncolor: [red] [blue] (chosen: blue)\n"
        "[description] [features] [reviews] [buy now] [< prev] [back to search]"
    )
    play(env, "click[< prev]", "click[a0]")
    assert "(chosen: nothing yet)" in page(env)


def test_attributes_have_a_page_only_on_request(shop_of):
    hidden, shown = shop_of(MUG), shop_of(MUG, show_attrs=True)
    play(hidden, "search[mug]", "click[a0]")
    assert not hidden.step("click[attributes]")[3]["action_is_valid"]
    assert "Attributes:\ndishwasher safe" in play(shown, "search[mug]", "click[a0]", "click[attributes]")[0]


def test_tied_results_come_in_the_order_of_the_file_fifty_at_most(shop_of):
    env = shop_of(*[MUG] * 70)
    info, listed = play(env, "search[mug]")[3], []
    for number in range(5):
        listed += env.legal_actions()[:10]
        assert info["end_of_page"] == (number == 4)
        assert ("click[< prev]" in env.legal_actions()) == (number > 0)
        info = env.step("click[next >]")[3]
    assert listed == [f"click[a{number}]" for number in range(50)]
    assert not info["action_is_valid"]


def test_rare_words_repeated_words_and_short_texts_rank_higher(shop_of):
    titles = ["red cup big wide tall", "red cup", "red red cup", "blue cup", "red plate"]
    env = shop_of(*({"name": title, "instruction": title} for title in titles))
    found = [product.title for product in env.shop.index.search("blue red")]
    assert found == ["blue cup", "red red cup", "red cup", "red plate", "red cup big wide tall"]


@pytest.mark.parametrize("query", ["zebra", "the of and", "!?", "٣"])
def test_a_query_that_matches_nothing_has_no_results(shop_of, query):
    env = shop_of(MUG)
    play(env, f"search[{query}]")
    assert page(env) == "No product matches this search.\n[back to search]"


def test_only_the_first_forty_known_words_of_a_query_count(shop_of):
    words = " ".join(f"w{number}" for number in range(40))
    index = shop_of(MUG, {"name": words}).shop.index
    assert [len(index.search(query)) for query in (f"mug {words}", f"{words} mug", "w1 zebra " * 50 + "mug")] == [
        2,
        1,
        2,
    ]


JUNK = ["", "search[]", "search[ ]", "search[\0\ud800]", "click[buy now", "buy now", "click[9]", None, 3, b"click[red]"]


@pytest.mark.parametrize("junk", [*JUNK, "search[" + "mug " * 30_000 + "]", " " * 100_000], ids=lambda j: ascii(j)[:20])
def test_junk_changes_nothing_on_any_page(junk):
    env = make("WebShop")
    for action in env.solve():
        before = env.render()
        observation, reward, done, info = env.step(junk)
        assert (observation, reward, done) == (before, 0, False)
        assert not (info["action_is_valid"] or info["action_is_effective"] or info["success"])
        env.step(action)


def test_only_the_search_page_searches_and_a_repeated_click_has_no_effect(shop_of):
    env = shop_of(MUG)
    assert play(env, "search[mug]", "click[a0]", "click[red]")[3]["action_is_effective"]
    assert not play(env, "click[red]")[3]["action_is_effective"]
    assert not env.step("search[mug]")[3]["action_is_valid"]


def test_a_purchase_pays_once_and_is_logged_as_a_sum(shop_of):
    env = shop_of(MUG)
    play(env, "search[mug]", "click[a0]")
    assert set(env.episode_metrics().values()) == {0}
    assert env.step("click[buy now]")[1:3] == (pytest.approx(2 / 3), True)
    assert env.step("click[buy now]")[1:3] == env.step("click[back to search]")[1:3] == (0, True)
    assert env.solve() is None
    assert env.episode_metrics() == {
        "traj_sum/reward": pytest.approx(2 / 3),
        "traj_sum/success": 0,
        "traj_sum/success_find": 0,
        "traj_sum/success_purchase": 1,
    }
    env.reset(0)
    play(env, *env.solve())
    assert (set(env.episode_metrics().values()), env.solve()) == ({1}, [])


@given(st.integers(), st.integers(0, 12), st.randoms(use_true_random=False))
def test_the_solver_wins_within_nine_actions_from_any_page(seed, wander, rng):
    env = make("WebShop", show_attrs=True)
    env.reset(seed)
    for action in env.solve()[: rng.randrange(4)]:
        env.step(action)
    for _ in range(wander):
        if (action := env.sample_action(rng)) != "click[buy now]":
            play(env, action)
    solution = env.solve()
    assert len(solution) <= 9
    _, reward, done, info = play(env, *solution)
    assert (reward, done, info["success"]) == (1, True, True)


def test_a_goal_names_only_what_can_be_had_in_time(shop_of):
    options = {f"option{number}": [f"value{number}"] for number in range(8)}
    env = shop_of(MUG | {"customization_options": options, "instruction_attributes": ["fired twice", "levitates"]})
    assert (env.goal.attributes, len(env.goal.options)) == (("fired twice",), 5)
    play(env, "search[zebra]")
    assert len(env.solve()) == 9
    assert play(env, *env.solve())[1] == 1


def test_a_product_that_no_search_finds_is_not_asked_for(shop_of, caplog):
    env, asked = shop_of(*[MUG] * 60), set()
    with caplog.at_level(logging.INFO):
        for seed in range(60):
            env.reset(seed)
            asked.add(env.goal.product.asin)
            assert play(env, *env.solve())[1] == 1
    assert asked == {f"a{number}" for number in range(50)}
    assert "a55 is never asked for" in caplog.text
    with pytest.raises(DataError, match="names that tell them apart"):
        shop_of({"name": "???", "instruction": "Anything"})


def test_goals_are_not_listed_in_advance(shop_of):
    options = {name: [f"{name}{number}" for number in range(100)] for name in "vwxyz"}  # 10**10 combinations
    env = shop_of(MUG | {"customization_options": options})
    assert len({env.reset(seed) for seed in range(20)}) == 20


@pytest.mark.parametrize(("price", "caps"), [(12, {30, 40, 50}), (20, {40, 50, 60}), (1299, {1310, 1320, 1330})])
def test_the_cap_is_the_larger_of_two_of_the_next_four_tens(shop_of, price, caps):
    shop = shop_of(MUG | {"pricing": price}).shop
    drawn = [shop.task(seed, None)[0].price_cap for seed in range(300)]
    assert set(drawn) == caps
    assert drawn.count(max(caps)) / 300 == pytest.approx(1 / 2, abs=0.08)


def test_training_never_asks_for_a_validation_product_even_under_another_asin():
    shop = make("WebShop").shop
    train, val = ({shop.task(seed, mode)[0].product.title for seed in range(1000)} for mode in ("train", "val"))
    assert train.isdisjoint(val)
    assert len(val) > 40


def test_limit_goals_keeps_the_whole_shop():
    shop = make("WebShop", limit_goals=3).shop
    assert {shop.task(seed, None)[0].product for seed in range(20)} == set(shop.products[:3])
    assert len(shop.products) == 1200


def buy(env, product):
    """Buys a product of the first page with the options that it offers. Returns the reward, and what it lacks."""
    goal = env.goal
    offered = [value for name, value in goal.options.items() if value in product.options.get(name, ())]
    lacks = {
        "attributes": len(set(goal.attributes) - set(product.attributes)),
        "options": len(goal.options) - len(offered),
        "price": int(product.price > goal.price_cap),
    }
    return play(env, *(f"click[{text}]" for text in (product.asin, *offered, "buy now")))[1], lacks


def test_generated_products_have_near_duplicates_that_fall_short_in_one_way_each():
    env, sole_faults = make("WebShop"), Counter()
    for seed in range(50):
        wanted = env.shop.task(seed, None)[0].product
        brand = wanted.title.split()[0]
        for twin in env.shop.index.search(f"{brand} {wanted.query}")[:4]:
            env.reset(seed)
            play(env, f"search[{brand} {wanted.query}]")
            reward, lacks = buy(env, twin)
            assert reward == pytest.approx(1 - sum(lacks.values()) / (2 + len(env.goal.options) + 1))
            sole_faults.update(name for name, count in lacks.items() if count == sum(lacks.values()) > 0)
    assert min(sole_faults[name] for name in ("attributes", "options", "price")) >= 15


def test_buying_the_first_result_mostly_fails():
    env, wins = make("WebShop"), 0
    for seed in range(500):
        env.reset(seed, "val")
        play(env, f"search[{env.goal.product.instruction}]")
        wins += buy(env, env.shop.index.search(env.goal.product.instruction)[0])[0] == 1
    assert wins / 500 == pytest.approx(0.38, abs=0.01)


def episode(seed):
    env, rng = make("WebShop"), random.Random(0)
    return [env.reset(seed, "val"), *(env.step(env.sample_action(rng)) for _ in range(9))]


def test_episodes_share_one_shop_and_are_the_same_in_any_thread_or_process():
    seeds = [0, -5, 2**70, 7]
    with ThreadPoolExecutor(4) as threads:
        assert len(set(threads.map(lambda _: make("WebShop").shop, seeds))) == 1
        assert list(threads.map(episode, [0, -5, 2**70, np.int64(7)])) == list(map(episode, seeds))
    script = f"from tests.env.webshop.test_webshop_env import episode; print(list(map(episode, {seeds})))"
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[3], env={**os.environ, "PYTHONHASHSEED": "123"}
    )
    assert output.decode().strip() == str(list(map(episode, seeds)))


@pytest.mark.parametrize(
    ("config", "advice"),
    [
        ({"dataset": "small"}, "set data_path to items_shuffle_1000.json, attributes_path"),
        ({"observation_mode": "html"}, "'text'"),
        ({"human_goals": True}, "attributes_path"),
        ({"limit_goals": 1}, "at least 2"),
        ({"num_products": 5}, "num_products applies to a dataset"),
        ({"attributes_path": "side.json"}, "Set env_config.data_path"),
    ],
)
def test_a_key_that_cannot_be_honoured_says_what_to_use(config, advice):
    with pytest.raises(ConfigError, match=advice):
        make("WebShop", **config)
