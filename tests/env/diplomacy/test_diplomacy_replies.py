import random

import pytest
from diplomacy import Game

from ragen.env.diplomacy import DiplomacyEnv
from ragen.env.diplomacy.board import DiplomacyBoard
from ragen.env.diplomacy.replies import Orders, orders_form, read_orders
from ragen.env.forms import FreeText

OPENING = DiplomacyBoard.opening()
FRENCH = ("A PAR - BUR", "A MAR S A PAR - BUR", "F BRE H")
BLOCK = "<orders>\nA PAR - BUR\nA MAR S A PAR - BUR\nF BRE H\n</orders>"


def assert_engine_takes_every_sample(env, samples):
    rng, game = random.Random(0), Game()
    game.set_state(env.saved_game()["phases"][-1]["state"])
    for seat in env.active_seats() * samples:
        reply = env.reply_form(seat).sample(rng)
        lines = reply.partition("<orders>\n")[2].splitlines()[:-1]
        assert read_orders(env.board, seat, reply) == Orders(tuple(lines), (), (), 0)
        game.clear_orders()
        game.set_orders(seat, lines)
        assert game.error == []
        assert sorted(game.get_orders(seat)) == sorted(line for line in lines if line != "WAIVE")


def test_the_engine_takes_every_sampled_reply_throughout_a_game():
    env, rng, kinds = DiplomacyEnv(), random.Random(0), set()
    while seats := env.active_seats():
        assert_engine_takes_every_sample(env, samples=8)
        kinds.add(env.board.kind)
        env.step({seat: env.bots["dumbbot"](env, seat, rng) for seat in seats})
    assert kinds == {"M", "R", "A"}


def test_the_engine_takes_every_sampled_reply_among_coasts_and_convoys(game_at):
    units = {"FRANCE": "F MAO, F POR, A GAS, F SPA/SC, F WES, A NAF", "TURKEY": "F CON, F BUL/EC, F AEG, A GRE, F BLA"}
    assert_engine_takes_every_sample(game_at("S1905M", units, {"FRANCE": "PAR", "TURKEY": "ANK"}), samples=150)


@pytest.mark.parametrize(
    ("units", "centres", "due"),
    [
        ("A UKR", "MOS SEV STP", 2),
        ("A MOS, A WAR, F SEV", "MOS SEV STP WAR RUM SWE", 1),  # three are earned, but only one home is free
        ("A UKR, A MOS, F STP/NC", "MOS", 2),
    ],
)
def test_a_winter_reply_has_as_many_lines_as_are_due(game_at, units, centres, due):
    env = game_at("W1902A", {"RUSSIA": units}, {"RUSSIA": centres})
    assert len(env.reply_form("RUSSIA").sample(random.Random(0)).partition("<orders>\n")[2].splitlines()) == due + 1
    assert_engine_takes_every_sample(env, samples=40)


def test_builds_take_distinct_sites_and_may_all_be_waived(game_at):
    board = game_at("W1902A", {"RUSSIA": "A UKR"}, {"RUSSIA": "MOS SEV STP"}).board
    sites = (("A MOS B",), ("A SEV B", "F SEV B"), ("A STP B", "F STP/NC B", "F STP/SC B"))
    assert orders_form(board, "RUSSIA", 0).parts[1].slots == (*sites, ("WAIVE",), ("WAIVE",))
    assert read_orders(board, "RUSSIA", "waive; WAIVE").is_valid
    orders = read_orders(board, "RUSSIA", "F STP/NC B; A STP B; WAIVE; A MOS B")
    assert orders == Orders(("F STP/NC B", "WAIVE"), (), ("A STP B", "A MOS B"), 0)


def test_the_analysis_is_optional():
    assert orders_form(OPENING, "FRANCE", 20).parts[:2] == ("<analysis>", FreeText("</analysis>", 20))
    assert orders_form(OPENING, "FRANCE", 0).sample(random.Random(0)).startswith("<orders>\n")


def test_a_power_may_bounce_itself():
    env = DiplomacyEnv()
    _, marseilles, paris = orders_form(env.board, "FRANCE", 0).parts[1].slots
    assert "A MAR - BUR" in marseilles and "A PAR - BUR" in paris
    env.step({"FRANCE": "A MAR - BUR; A PAR - BUR"})
    assert env.board.last_orders("FRANCE") == {"A MAR - BUR": ("bounce",), "A PAR - BUR": ("bounce",)}


@pytest.mark.parametrize(
    "reply",
    [
        BLOCK,
        f"<analysis>Perhaps <orders>\nA PAR H\n</orders> or <orders></analysis>\n{BLOCK} Good luck.",
        BLOCK.removesuffix("</orders>"),
        "<ORDERS>\r\n\r\n a  par-bur\r\na mar s a par -> bur.\r\nf bre h\r\n</Orders>",
        "A PAR - BUR; A MAR S A PAR - BUR;F BRE H;",
        "<analysis>A PAR H</analysis>\n1. A PAR - BUR\n- A MAR S A PAR - BUR\n* `F BRE H`",
    ],
)
def test_orders_are_read_however_they_are_laid_out(reply):
    assert read_orders(OPENING, "FRANCE", reply) == Orders(FRENCH, (), (), 0)


def test_illegal_duplicate_and_missing_orders_are_told_apart():
    orders = read_orders(OPENING, "FRANCE", "A PAR - MUN; A MUN H; WAIVE; A PAR - BUR; A PAR H")
    assert orders == Orders(("A PAR - BUR",), ("A PAR - MUN", "A MUN H", "WAIVE"), ("A PAR H",), 2)


def test_support_may_name_the_coast(game_at):
    board = game_at("S1902M", {"FRANCE": "F MAO, F POR"}, {"FRANCE": "BRE"}).board
    orders = read_orders(board, "FRANCE", "F MAO - SPA/NC; F POR S F MAO - SPA/NC")
    assert orders.accepted == ("F MAO - SPA/NC", "F POR S F MAO - SPA")


@pytest.mark.parametrize(
    "reply",
    ["", "\ud800\x00\x1b[2J", "<orders>" * 50_000, "x;" * 50_000, "1" * 500_000, "S S S S S S /"],
    ids=["empty", "control", "tags", "lines", "long", "slash"],
)
def test_any_text_leaves_the_units_holding_and_the_next_prompt_short(reply):
    env = DiplomacyEnv()
    opening = env.render("FRANCE")
    assert env.step({"FRANCE": reply})["FRANCE"].info["missing_orders"] == 3
    assert env.board.units == OPENING.units
    assert len(env.render("FRANCE").encode()) < len(opening) + 300
