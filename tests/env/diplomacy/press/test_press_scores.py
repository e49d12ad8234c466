"""Promises, trust and the negotiation score, against values worked out by hand."""

import pytest

from ragen.env.diplomacy.board import DiplomacyBoard
from ragen.env.diplomacy.press.promises import Pledge, Relations, attackers, helpers, possible_pledges
from tests.env.diplomacy.press.talks import game, message, order, promise, seen, talk

OPENING = DiplomacyBoard.opening()
SUPPORT = "A MAR S A MUN - BUR"
TO_BURGUNDY = ["A PAR - BUR"]


def french_score(spring=(), orders=(), autumn=()):
    """After a year in which only France does anything."""
    env = game(horizon=1, max_messages=20)
    talk(env, FRANCE=spring)
    order(env, FRANCE=orders)
    talk(env, FRANCE=autumn)
    return order(env)["FRANCE"].info["rewards"]["negotiation"]


@pytest.mark.parametrize(
    ("pledge", "orders", "kept"),
    [
        (("order", "A PAR - BUR"), ["A MAR H", "A PAR - BUR"], True),
        (("order", "A PAR - BUR"), [], False),
        (("order", "A PAR H"), ["A MAR - SPA"], True),
        (("order", "A PAR H"), ["A PAR S A MAR"], False),
        (("avoid", "BUR"), [SUPPORT], True),
        (("avoid", "SPA"), ["F MAO - SPA/NC"], False),
        (("avoid", "BEL"), ["A PIC - BEL VIA"], False),
    ],
)
def test_a_pledge_is_judged_by_the_orders(pledge, orders, kept):
    assert Pledge(*pledge).is_kept(orders) is kept


def test_which_pledges_matter_to_whom():
    def mattering(sender, reader):
        return [pledge.subject for pledge in possible_pledges(OPENING, sender) if pledge.matters_to(reader, OPENING)]

    assert mattering("FRANCE", "GERMANY") == [SUPPORT, "A PAR S A MUN - BUR", "BUR"]
    assert mattering("FRANCE", "TURKEY") == []
    assert {"A VEN S F TRI", "TRI", "TYR"} <= set(mattering("ITALY", "AUSTRIA"))


@pytest.mark.parametrize(
    ("orders", "helped_by", "attacked_by"),
    [
        ({"ITALY": ["A VEN S F TRI"]}, {"ITALY"}, set()),
        ({"ITALY": ["A VEN S F TRI"], "AUSTRIA": ["F TRI - ALB"]}, set(), set()),
        ({"ITALY": ["A VEN S A VIE - TRI"], "AUSTRIA": ["A VIE - TRI", "F TRI - ALB"]}, {"ITALY"}, set()),
        ({"ITALY": ["A VEN S A VIE - TYR"]}, set(), set()),
        ({"ITALY": ["A VEN - TRI"], "RUSSIA": ["A WAR - GAL"]}, set(), {"ITALY"}),
        ({"AUSTRIA": ["A VIE - TRI", "A BUD S A VIE - TRI"]}, set(), set()),
    ],
)
def test_who_helped_and_attacked_austria(orders, helped_by, attacked_by):
    assert (helpers(OPENING, orders, "AUSTRIA"), attackers(OPENING, orders, "AUSTRIA")) == (helped_by, attacked_by)


def test_supporting_an_attack_on_an_empty_centre_is_an_attack():
    board = OPENING.play({"AUSTRIA": ["F TRI - ALB"], "GERMANY": ["A MUN - TYR"]})
    orders = {"ITALY": ["A VEN - TRI"], "GERMANY": ["A TYR S A VEN - TRI"]}
    assert attackers(board, orders, "AUSTRIA") == {"GERMANY", "ITALY"}


def test_trust_climbs_and_falls_through_the_relationships():
    relations, history = Relations("FRANCE", {"ITALY": 0.5}), []
    for helped, attacked in [({"ITALY"}, set())] * 6 + [(set(), {"ITALY"})] * 6:
        relations = relations.after([], helped, attacked)
        history.append((relations.trust["ITALY"], relations.relationship("ITALY")))
    assert history == [
        *[(0.6, "neutral"), (0.7, "friendly"), (0.8, "friendly"), (0.9, "ally"), (1, "ally"), (1, "ally")],
        *[(0.8, "friendly"), (0.6, "neutral"), (0.4, "neutral"), (0.2, "unfriendly"), (0, "enemy"), (0, "enemy")],
    ]


def test_a_year_of_help_and_treachery():
    env = game(horizon=1)
    talk(env, FRANCE=[promise("GERMANY", SUPPORT)], ITALY=[promise("ALL", "TRI")])
    steps = order(env, FRANCE=[SUPPORT], GERMANY=["A MUN - BUR"], ITALY=["A VEN - TRI"])
    assert [steps["ITALY"].info[f"promises_{how}"] for how in ("kept", "broken")] == [0, 1]
    assert seen(env, "GERMANY")["relations"]["FRANCE"] == {"trust": 0.7, "relationship": "friendly"}
    assert seen(env, "AUSTRIA")["relations"]["ITALY"] == {"trust": 0.0, "relationship": "enemy"}
    assert seen(env, "TURKEY")["relations"]["ITALY"] == {"trust": 0.2, "relationship": "unfriendly"}
    assert seen(env, "ITALY")["relations"]["AUSTRIA"] == {"trust": 0.5, "relationship": "neutral"}
    talk(env)
    scores = {seat: step.info["rewards"]["negotiation"] for seat, step in order(env).items()}
    # tanh(0.3) = 0.291313
    expected = {
        "FRANCE": 0.4 * 1 + 0.4 * 0.5,
        "GERMANY": 0.2 * 0.5 + 0.4 * 0.5 + 0.4 * 0.645656,
        "ITALY": 0.4 * 0.25 + 0.4 * 0.5,
        "AUSTRIA": 0.4 * 0.5 + 0.4 * 0.354344,
    }
    assert scores == pytest.approx(dict.fromkeys(env.seats, 0.4) | expected, abs=1e-6)
    metrics = env.episode_metrics("ITALY")
    assert [metrics[f"total_promises_{how}"] for how in ("made", "kept", "broken")] == [1, 0, 1]
    assert (metrics["honesty"], metrics["negotiation"]) == (0.25, scores["ITALY"])


def test_words_and_promises_that_cost_nothing_pay_nothing():
    chatter = [message("ALL", "peace " * 50), message("ITALY", "yes", "accept")] * 10
    trivial = [promise("ALL", "A PAR H"), promise("ALL", "GAS"), promise("TURKEY", "BUR"), promise("RUSSIA", "MOS")]
    assert french_score() == french_score(chatter, (), chatter) == french_score(trivial, (), trivial) == 0.4


def test_one_promise_that_matters_pays_as_much_as_a_heap():
    heap = [promise(to, place) for to in ("ALL", "GERMANY", "ITALY", "ENGLAND") for place in ("BUR", "PIE", "ENG")]
    assert french_score([promise("GERMANY", "BUR")]) == french_score(heap, (), heap) == pytest.approx(0.6)


def test_no_heap_of_promises_washes_out_a_lie():
    lie, heap = promise("GERMANY", "BUR"), [promise("ALL", place) for place in ("PIE", "ENG", "GAS")] * 5
    assert french_score([lie], TO_BURGUNDY) == pytest.approx(0.4 * 0.5 / 2 + 0.2)
    assert french_score([lie, *heap], TO_BURGUNDY, heap) == pytest.approx(0.4 * 1 / 2 + 0.2)
    assert french_score([lie, promise("ITALY", "A PAR H"), *heap], TO_BURGUNDY) == pytest.approx(0.4 * 1 / 3 + 0.2)


def test_a_partner_cannot_raise_the_score_or_trust_by_repeating_itself():
    env = game(horizon=1, max_messages=4)
    for trust in (0.6, 0.7):
        talk(env, GERMANY=[promise("FRANCE", "BUR"), promise("ALL", "BUR"), promise("FRANCE", "A BER H")])
        steps = order(env)
        assert seen(env, "FRANCE")["relations"]["GERMANY"]["trust"] == trust
    assert seen(env, "TURKEY")["relations"]["GERMANY"]["trust"] == 0.5
    assert steps["FRANCE"].info["rewards"]["negotiation"] == pytest.approx(0.2 + 0.4 * 0.645656, abs=1e-6)


def test_one_betrayal_cancels_earlier_faith():
    env = game(horizon=1)
    for orders in ([], ["A MUN - BUR"]):
        talk(env, GERMANY=[promise("FRANCE", "BUR")])
        order(env, GERMANY=orders)
    assert env.episode_metrics("FRANCE")["loyalty"] == pytest.approx(0.354344, abs=1e-6)
