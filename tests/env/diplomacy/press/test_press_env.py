"""Rounds, delivery, notes, the form, bots, forks and saved games."""

import json
import random
import re

import pytest
from diplomacy.utils.export import from_saved_game_format, is_valid_saved_game

from ragen.env.diplomacy.board import POWERS, DiplomacyBoard
from ragen.env.diplomacy.press import DiplomacyPressEnv, DiplomacyPressEnvConfig
from ragen.env.diplomacy.press.state import Notes
from ragen.env.forms import FreeText, Repeat
from ragen.errors import ConfigError
from tests.env.diplomacy.press.talks import game, message, negotiation, order, promise, seen, talk


def play_bots(env, name, rng):
    """The phase, whether it was a negotiation round, and the result of each step."""
    record = []
    while active := env.active_seats():
        replies = {seat: env.bots[name](env, seat, rng) for seat in active}
        record.append((env.board.phase, env.is_negotiating, env.step(replies)))
    return record


def test_rounds_come_before_movement_phases_only():
    record = play_bots(game(horizon=1, negotiation_rounds=2), "territorial", random.Random(0))
    assert [(phase, talks) for phase, talks, _ in record] == [
        *[("S1901M", True), ("S1901M", True), ("S1901M", False)],
        *[("F1901M", True), ("F1901M", True), ("F1901M", False), ("W1901A", False)],
    ]
    for seat in POWERS:
        steps = [steps[seat] for *_, steps in record if seat in steps]
        assert all(step.info["rewards"].keys() == {"board", "outcome", "negotiation"} for step in steps)
        assert [bool(step.info["rewards"]["negotiation"]) for step in steps] == [step.done for step in steps]
        assert sum(step.done for step in steps) == 1


def test_a_round_delivers_private_and_public_messages():
    env = game()
    steps = talk(env, FRANCE=[promise("GERMANY", "BUR", "Peace?"), message("ALL", "Beware.", "threat")])
    private, public = 'FRANCE to GERMANY, promise (avoid BUR): "Peace?"', 'FRANCE to ALL, threat: "Beware."'
    assert [steps[seat].info["followed"] for seat in ("GERMANY", "ITALY")] == [f"{private}\n{public}", public]
    assert steps["GERMANY"].info["messages_received"] == 2
    assert steps["FRANCE"].reward == 0
    assert steps["FRANCE"].info == {
        "success": False,
        "action_is_valid": True,
        "rewards": {"board": 0, "outcome": 0, "negotiation": 0},
        "move": f"{private}\n{public}",
        "followed": "No messages.",
        "messages_sent": 2,
        "messages_received": 0,
        "promises_made": 1,
    }
    expected = {"phase": "S1901M", "from": "FRANCE", "to": "GERMANY", "type": "promise", "avoid": "BUR"}
    assert seen(env, "GERMANY")["messages"][0] == expected | {"text": "Peace?"}
    order(env, FRANCE=["A PAR - BUR"])
    assert seen(env, "GERMANY")["promises"] == [{"phase": "S1901M", "from": "FRANCE", "avoid": "BUR", "kept": False}]


def test_the_compact_view():
    env = game(observation="compact")
    notes = "<goals>Take Belgium</goals><diary>Wary of\nFrance</diary>"
    env.step({"GERMANY": notes + negotiation(), "FRANCE": negotiation(promise("GERMANY", "BUR"))})
    assert env.render("GERMANY").splitlines()[3:5] == [
        "Trust: all 0.5 neutral",
        "FRANCE to GERMANY, promise (avoid BUR)",
    ]
    assert "negotiate" not in env.render("GERMANY")
    order(env, FRANCE=["A PAR - BUR"])
    lines = env.render("GERMANY").splitlines()
    assert lines[1:6] == [
        'Your goals: "Take Belgium"',
        'Your diary, S1901M: "Wary of France"',
        "Earlier, FRANCE to GERMANY, promise (avoid BUR)",
        "Promises: FRANCE broke (avoid BUR)",
        "Trust: FRANCE 0.2 unfriendly, others 0.5 neutral",
    ]
    assert lines[-1] == "Before the orders, negotiate (round 1 of 1): send 0 to 2 messages."


@pytest.mark.parametrize(
    ("messages", "delivered"),
    [
        ([message("FRANCE"), message("SPAIN"), message("ITALY")], ["proposal"]),
        ([message("ITALY"), message("ITALY", kind="threat"), message("ITALY", kind="accept")], ["proposal", "threat"]),
        ([message("ITALY", kind="poem")], ["statement"]),
        ([message("ITALY", kind="promise")], ["statement"]),
        ([promise("ITALY", "A VEN H"), promise("ITALY", "MOS")], ["statement", "statement"]),
    ],
)
def test_faulty_messages_are_dropped_or_become_statements(messages, delivered):
    env = game()
    assert not talk(env, FRANCE=messages)["FRANCE"].info["action_is_valid"]
    assert [shown["type"] for shown in seen(env, "ITALY")["messages"]] == delivered


def test_a_power_with_no_units_negotiates_and_is_paid_when_it_falls(tmp_path):
    saved = DiplomacyBoard.opening().saved_game("ruin")
    state = saved["phases"][0]["state"]
    saved["phases"][0]["name"] = "F1901M"
    state["units"]["AUSTRIA"], state["centers"]["AUSTRIA"] = [], ["TRI"]
    (tmp_path / "game.json").write_text(json.dumps(saved))
    env = game(scenario="saved", data_path=str(tmp_path), horizon=2)
    assert talk(env, AUSTRIA=[message("ITALY", "Mercy")], ITALY=[promise("AUSTRIA", "TRI")])["AUSTRIA"].info["followed"]
    fallen = order(env, ITALY=["A VEN - TRI"])["AUSTRIA"]
    assert fallen.done
    assert fallen.info["rewards"]["negotiation"] == pytest.approx(0.2 + 0.4 * 0.354344, abs=1e-6)
    order(env)
    assert "AUSTRIA" not in str(env.reply_form("ITALY"))
    steps = talk(env, ITALY=[message("AUSTRIA"), message("ALL")])
    assert "AUSTRIA" not in steps
    assert (steps["ITALY"].info["messages_sent"], seen(env, "AUSTRIA")["messages"]) == (1, [])


def test_goals_are_replaced_and_the_diary_is_cut_down():
    notes = Notes()
    for phase in (f"{season}{year}M" for year in range(1901, 1907) for season in "SF"):
        notes = notes.updated(phase, f"after {phase}", "x" * 100)
    assert notes.updated("S1907M", "", "") == notes
    assert notes.goals == "after F1906M"
    assert [(entry.phase, len(entry.text)) for entry in notes.excerpt(2)] == [
        *[("F1903M", 60), ("F1904M", 60), ("F1905M", 60), ("S1906M", 100), ("F1906M", 100)]
    ]


@pytest.mark.parametrize("observation", ["json", "compact"])
def test_observations_stop_growing_however_much_is_written(observation):
    env, sizes, flood = game(horizon=7, observation=observation, diary_entries=1), [], "x" * 10_000
    reply = f"<goals>{flood}</goals><diary>{flood}</diary>" + negotiation(*[message("ALL", flood)] * 5)
    while env.active_seats():
        env.step(dict.fromkeys(POWERS, reply))
        sizes.append(len(env.render("FRANCE")))
        order(env)
    assert max(sizes) == max(sizes[:8]) < 8000
    assert len(re.findall("x{192}", env.render("FRANCE"))) == 7 * 2 + 1


def test_a_block_with_no_tokens_is_neither_asked_for_nor_kept():
    env = game(analysis_tokens=0, goals_tokens=0, diary_tokens=5, message_tokens=0)
    form = env.reply_form("FRANCE")
    assert re.findall(r"<(\w+)", form.example) == ["diary", "negotiation", "message"]
    assert re.findall(r"FreeText\(.*?\)", str(form)) == [str(FreeText("</diary>", 5))]
    env.step({"FRANCE": "<goals>a</goals><diary>b</diary>" + negotiation(message("ALL", "c"))})
    view = seen(env, "FRANCE")
    assert (view["goals"], view["diary"], view["messages"][0]["text"]) == ("", [{"phase": "S1901M", "text": "b"}], "")


def fill(part, rng, chosen):
    """As constrained decoding might: free text is anything up to the first `until`."""
    if isinstance(part, FreeText):
        fakes = ["<negotiation>", "</negotiation>", message("ALL", "fake"), "</think>", "</DIARY>", "<goals>", "<", '"']
        return ("words " + "".join(rng.choices(fakes, k=3))).partition(part.until)[0] + part.until
    if isinstance(part, Repeat):
        return "".join(fill(inner, rng, chosen) for inner in part.parts * rng.randint(part.least, part.most))
    if isinstance(part, str):
        return part
    chosen.append(rng.choice(part.options))
    return chosen[-1]


@pytest.mark.parametrize("least", [0, 2])
def test_a_reply_in_the_form_sends_just_the_messages_that_it_chose(least):
    start, rng, counts = game(min_messages=least, max_messages=3), random.Random(0), set()
    for seat in POWERS * 10:
        env, chosen = start.fork(), []
        step = env.step({seat: "".join(fill(part, rng, chosen) for part in env.reply_form(seat).parts)})[seat]
        sent = seen(env, seat)["messages"]
        assert step.info["action_is_valid"]
        assert [shown["to"] for shown in sent] == chosen[::2]
        for shown, choice in zip(sent, chosen[1::2], strict=True):
            assert choice.startswith(shown["type"]) and shown.get("order", shown.get("avoid", "")) in choice
            assert shown["text"].startswith("words") and "fake" not in shown["text"]
        counts.add(len(sent))
    assert counts == set(range(least, 4))


@pytest.mark.parametrize("name", DiplomacyPressEnv.bots)
def test_bots_play_validly_and_two_mostly_keep_their_promises(name):
    env = game(horizon=2, negotiation_rounds=2)
    record = play_bots(env, name, random.Random(0))
    assert all(step.info.get("action_is_valid", True) for *_, steps in record for step in steps.values())
    sent, kept = (
        sum(env.episode_metrics(seat)[f"total_{key}"] for seat in POWERS) for key in ("promises_made", "promises_kept")
    )
    assert sent > 28 if name in ("dumbbot", "coordinated") else sent == 0
    assert kept >= 0.8 * sent


def test_a_bot_changes_nothing_and_follows_its_generator():
    env = game()
    for _ in range(2):
        before = [env.render(seat) for seat in POWERS]
        first, again = ({seat: env.bots["dumbbot"](env, seat, random.Random(1)) for seat in POWERS} for _ in range(2))
        assert (first, before) == (again, [env.render(seat) for seat in POWERS])
        env.step(first)


def test_a_fork_plays_on_alone_and_a_reset_forgets():
    def state(env):
        return [(env.render(seat), env.episode_metrics(seat)) for seat in POWERS], env.saved_game()

    env = game(horizon=1, negotiation_rounds=2)
    fresh = state(env)
    env.step({"FRANCE": "<diary>lie</diary>" + negotiation(promise("ALL", "BUR"))})
    before, twin = state(env), env.fork()
    assert state(twin) == before
    twin.step({"FRANCE": "<diary>again</diary>" + negotiation(message("ALL"))})
    play_bots(twin, "dumbbot", random.Random(0))
    assert state(env) == before != state(twin)
    assert twin.step({}) == {}
    twin.reset(seed=0)
    assert state(twin) == fresh


def test_the_engine_loads_a_saved_game_with_its_messages():
    env = game(horizon=1)
    talk(env, FRANCE=[promise("GERMANY", "BUR", "Peace?")])
    order(env)
    talk(env, ITALY=[message("ALL", "Ciao")])
    saved = json.loads(json.dumps(env.saved_game()))
    assert is_valid_saved_game(saved)
    loaded = from_saved_game_format(saved)
    assert [str(sent) for sent in (*loaded.message_history.first_value().values(), *loaded.messages.values())] == [
        '[1/S1901M/FRANCE->GERMANY](promise (avoid BUR): "Peace?")',
        '[2/F1901M/ITALY->GLOBAL](proposal: "Ciao")',
    ]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *[("negotiation_rounds", 0), ("max_messages", 0), ("max_messages", 21), ("min_messages", 3), ("horizon", 0)],
        *[("message_tokens", -1), ("goals_tokens", -1), ("diary_tokens", -1), ("diary_entries", 0)],
    ],
)
def test_bad_settings_are_refused_by_name(key, value):
    with pytest.raises(ConfigError, match=f"env_config.{key} is {value}"):
        DiplomacyPressEnvConfig(**{key: value})
