import math

import pytest
from pytest import approx

from ragen.env.diplomacy import DiplomacyEnv, DiplomacyEnvConfig, scores
from ragen.env.diplomacy.board import CENTRES, DiplomacyBoard


def test_the_opening_board_score():
    assert scores.position_score(DiplomacyBoard.opening(), "FRANCE") == approx(2 * 3 + 0.3 * 3)
    assert scores.position_score(DiplomacyBoard.opening(), "AUSTRIA") == approx(
        2 * 3 + 0.3 * 3 - 0.3
    )  # A VEN borders TRI


def test_a_year_worked_by_hand():
    env = DiplomacyEnv(DiplomacyEnvConfig(horizon=1))
    spring = env.step({"FRANCE": "A PAR - BUR; A MAR - SPA"})
    assert spring["FRANCE"].info["rewards"] == {"board": approx(2 * 0.2 + 2 * 0.1), "outcome": 0}
    assert spring["FRANCE"].reward == approx(0.8 * 0.6)
    assert spring["GERMANY"].reward == approx(0.8 * -0.3)  # A BUR borders MUN
    assert env.step({})["FRANCE"].reward == approx(0.8 * 2)

    assert env.active_seats() == ["FRANCE"]
    winter = env.step({"FRANCE": "A PAR B"})
    assert len(winter) == 7 and all(step.done for step in winter.values())
    # France and Russia share the lead with 4 centres, and the other five have 3.
    assert not any(step.info["success"] for step in winter.values())
    assert winter["FRANCE"].reward == approx(0.8 * 0.3 + 0.2 * (8 + 0.8 + 0.5 + 0.2 + 50))
    assert winter["FRANCE"].info["rewards"] == approx({"board": 0.3, "outcome": (2 + 0.5 + 3 * 4 / 23) / 15})
    assert winter["GERMANY"].reward == approx(0.2 * (6 + 0.6 + 0.5 + 15) + 0.2 * (1 - math.sqrt(10) / 23))
    assert "action_is_valid" not in winter["GERMANY"].info


def test_going_back_and_forth_pays_once():
    env = DiplomacyEnv()
    moves = ["A PAR - GAS", "A GAS - PAR", "A PAR - GAS", "A GAS - PAR"]
    assert [env.step({"FRANCE": move})["FRANCE"].info["rewards"]["board"] for move in moves] == [0.3, -0.1, 0.1, -0.1]


def test_a_dislodgement_is_paid_once_and_a_retreat_can_win_a_centre(retreating):
    before, _, after = retreating.played[0]
    # France dislodged a unit, BUR is new and abroad, and no enemy borders PAR any more.
    assert scores.board_score_change(before, after, "FRANCE") == approx(0.5 + 0.2 + 0.1 + 0.3)
    assert scores.board_score_change(before, after, "GERMANY") == approx(-0.5)

    steps = retreating.step({"GERMANY": "A BUR R BEL"})  # a new province and a centre, next to A PIC
    assert {seat: step.info["rewards"]["board"] for seat, step in steps.items()} == {"GERMANY": approx(0.2 + 2 - 0.3)}


def test_a_seat_with_no_order_to_give_is_paid_for_what_it_lost(game_at):
    env = game_at("F1903M", {"FRANCE": "A BUR"}, {"FRANCE": "PAR", "GERMANY": "MUN STP"})
    assert env.active_seats() == ["FRANCE"]
    step = env.step({"FRANCE": "A BUR - MUN"})["GERMANY"]
    assert (step.reward, step.done) == (approx(0.8 * (-2 + 0.3)), False)


def test_a_power_is_out_when_its_last_centre_and_unit_are_gone(game_at):
    units = {"FRANCE": "A SPA, F MAO", "ENGLAND": "F POR", "TURKEY": "A CON"}
    env = game_at("F1903M", units, {"FRANCE": "BRE MAR PAR SPA", "ENGLAND": "POR", "TURKEY": "CON"})
    steps = env.step({"FRANCE": "A SPA - POR; F MAO S A SPA - POR"})
    # It loses a threatened centre and a unit abroad, which was dislodged. France leads by 5, and Turkey has 1.
    board = -(2 - 0.3) - (0.3 + 0.1) - 0.5
    assert steps["ENGLAND"].reward == approx(0.8 * board + 0.2 * -30 + 0.3 * -2 / 18 + 0.2 * (1 - 2 / 3))
    assert steps["ENGLAND"].info["rewards"] == approx({"board": board, "outcome": 0})
    assert [seat for seat, step in steps.items() if step.done] == ["ENGLAND"]
    assert env.episode_metrics("ENGLAND")["survived"] == 0
    while env.active_seats():
        assert "ENGLAND" not in env.step({})


def test_eighteen_centres_win_at_once(game_at):
    owned = " ".join([centre for centre in CENTRES if centre not in ("BEL", "CON")][:17])
    env = game_at("F1910M", {"FRANCE": "A PIC", "TURKEY": "A CON"}, {"FRANCE": owned, "TURKEY": "CON"}, board_weight=0)
    steps = env.step({"FRANCE": "A PIC - BEL"})
    assert env.active_seats() == []
    assert {seat: (step.done, step.info["success"]) for seat, step in steps.items()} == {
        "FRANCE": (True, True),
        "TURKEY": (True, False),
    }
    assert steps["FRANCE"].reward == approx(0.2 * (36 + 0.2 + 0.5 + 0.1 + 50 + 50))
    assert steps["FRANCE"].info["rewards"]["outcome"] == 1
    assert steps["TURKEY"].reward == approx(0.2 * (2 + 0.2 + 0.5 + 25) + 0.3 * -14 / 18 + 0.2 * (1 - 8.5 / 9.5))
    assert "Your game is over." in env.render("FRANCE")
    assert env.saved_game()["phases"][-1]["name"] == "COMPLETED"


@pytest.mark.parametrize(
    ("weight", "term"), [("final_weight", 2 + 0.2 + 0.5 + 25), ("gap_weight", -1 / 18), ("balance_weight", 1 / 3)]
)
def test_each_weight_scales_its_term(game_at, weight, term):
    weights = {"final_weight": 0, "gap_weight": 0, "balance_weight": 0} | {weight: 2}
    centres = {"FRANCE": "BEL HOL POR SPA TUN", "TURKEY": "CON"}
    env = game_at("F1903M", {"FRANCE": "A SPA", "TURKEY": "A CON"}, centres, horizon=1, **weights)
    steps = env.step({})
    assert steps["TURKEY"].reward == approx(2 * term)
    assert steps["FRANCE"].info["success"]
