"""Games through the server's routes, as the Play page plays them."""

import json
import shlex
import shutil

import pytest
from fastapi.testclient import TestClient
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ragen import load_config
from ragen.web.app import create_app
from ragen.web.library import Library
from ragen.web.play import routes
from tests.engine.api.mock_api import MockApi, chat, refusing_address
from tests.llm_agent.scripted import play
from tests.support import read_lines
from tests.web.stored import HOSTILE, train

POWERS = ["AUSTRIA", "ENGLAND", "FRANCE", "GERMANY", "ITALY", "RUSSIA", "TURKEY"]


class Browser:
    def __init__(self, client):
        self.client = client

    def ask(self, route, body=None):
        url = f"/api/play/{route}"
        return self.client.get(url) if body is None else self.client.post(url, json=body)

    def __call__(self, route, body=None):
        response = self.ask(route, body)
        assert response.status_code == 200, response.text
        return response.json()

    def refusal(self, route, body=None):
        response = self.ask(route, body)
        assert response.status_code in (400, 404), response.text
        return response.json()["error"]

    def begin(self, tag="SimpleSokoban", **setup):
        return self("games", {"tag": tag, "seed": 7, **setup})

    def move(self, view, **answer):
        return self(f"games/{view['id']}/moves", {"revision": view["revision"], **answer})

    def advance(self, view):
        return self(f"games/{view['id']}/advance", {"revision": view["revision"]})

    def export(self, *views):
        return read_lines(self("exports", {"games": [view["id"] for view in views]})["file"])


@pytest.fixture
def start(tmp_path):
    """Each call starts the server anew on the same folder."""
    clients = []

    def browser():
        clients.append(TestClient(create_app(Library(tmp_path)), "http://localhost").__enter__())
        return Browser(clients[-1])

    yield browser
    for client in clients:
        client.__exit__()


@pytest.fixture
def api(start):
    return start()


def as_france(bot="bot:random"):
    return {"seat": "FRANCE", "players": dict.fromkeys(POWERS, bot) | {"FRANCE": "person"}, "horizon": 1}


def test_a_persons_game_has_the_rewards_and_prompts_of_a_rollout(api):
    mix = "es_manager.val={env_groups: 1, group_size: 1, env_configs: {tags: [SimpleSokoban]}}"
    config = load_config("_2_sokoban", [mix, "actor_rollout_ref.rollout.max_model_len=9000"])
    [group], _ = play(lambda state: f"Push.</think><answer>{state.env.solve()[0]}</answer>", config, val=True)
    [episode] = group.episodes
    view = api.begin(seed=episode.seed, split="val")
    for turn in episode.turns:
        assert view["observation"] == turn.observation
        prompt, view = view["turn"]["prompt"], api.move(view, actions=turn.actions, thought="Push.")
    assert view["is_over"] and view["summary"]["outcome"] == episode.outcome
    assert view["summary"]["reward"] == pytest.approx(episode.reward)
    [exported] = api.export(view)
    assert exported["messages"][:-1] == prompt
    replies = [message["content"] for message in exported["messages"] if message["role"] == "assistant"]
    assert replies == [turn.text for turn in episode.turns]


def test_a_game_goes_on_after_the_server_has_stopped(api, start):
    view = api.begin()
    first, *rest = api(f"games/{view['id']}/hint")
    view = api.move(view, actions=[first], hold=True)
    assert view["turn"]["held"] == [first] and view["turns"] == []
    api = start()
    assert api(f"games/{view['id']}") == view
    for action in rest:
        view = api.move(view, actions=[action], hold=True)
    assert [game["summary"]["outcome"] for game in api("games")] == ["success"]


def test_a_move_from_a_page_that_is_out_of_date_is_not_played(api):
    stale = api.begin()
    view = api.move(stale, actions=["Up"])
    assert "moved on" in api.refusal(f"games/{view['id']}/moves", {"revision": stale["revision"], "actions": ["Down"]})
    assert api(f"games/{view['id']}") == view


@pytest.mark.parametrize("hold", [False, True])
def test_a_game_is_deleted_only_as_the_page_saw_it(api, start, hold):
    stale = api.begin()
    view = start().move(stale, actions=["Up"], hold=hold)
    path = f"/api/play/games/{view['id']}"
    assert "it was kept" in api.client.delete(path, params={"version": stale["version"]}).json()["error"]
    assert api(f"games/{view['id']}") == view
    [listed] = api("games")
    assert api.client.delete(path, params={"version": listed["version"]}).status_code == 204 and api("games") == []


def test_a_slow_move_does_not_overwrite_what_another_viewer_played_meanwhile(api, start, monkeypatch):
    view, other, play_move = api.begin(), start(), routes.play_move

    def overtaken(match, answer):
        monkeypatch.setattr(routes, "play_move", play_move)
        other.move(view, actions=["Up"])
        play_move(match, answer)

    monkeypatch.setattr(routes, "play_move", overtaken)
    assert "Another viewer" in api.refusal(f"games/{view['id']}/moves", {"revision": 0, "actions": ["Down"]})
    assert [turn["actions"] for turn in api(f"games/{view['id']}")["turns"]] == [["Up"]]


def test_an_exports_command_keeps_its_path_as_text(tmp_path):
    folder = tmp_path / 'it\'s a=b, $(ls) "${seed}" \\${x} é'
    with TestClient(create_app(Library(folder)), "http://localhost") as client:
        api = Browser(client)
        exported = api("exports", {"games": [api.move(api.begin(), actions=["Up"])["id"]]})
    _, _, override = shlex.split(exported["command"])
    assert load_config("tiny", [override]).sft.source == exported["file"]


@pytest.mark.parametrize(
    ("setup", "said"),
    [
        ({"tag": "SimpleSokobn"}, "Did you mean 'SimpleSokoban'?"),
        ({"seed": -1}, "seed"),
        ({"horizon": 2}, "no horizon"),
        ({"config": "/etc/config.yaml"}, "no config"),
        ({"config": "run:.."}, ""),
        ({"players": {"": "checkpoint:../elsewhere/global_step_1"}}, ""),
        ({"players": {"": "some/model"}}, "Choose a bot, a checkpoint or a server"),
        ({"players": {"": "bot:random"}}, "no bots"),
        ({"players": {"": "server:file:///tmp m"}}, "address is refused"),
        ({"tag": "Diplomacy"}, "Name a player for each seat"),
        ({"tag": "Diplomacy", **as_france("bot:clever")}, "clever"),
    ],
)
def test_a_game_that_cannot_be_played_is_refused_and_not_saved(api, setup, said):
    assert said in api.refusal("games", {"tag": "SimpleSokoban", "seed": 7} | setup)
    assert api("games") == []


def test_a_game_that_no_longer_replays_is_refused_and_kept(api, start, tmp_path):
    view = api.move(api.begin(), actions=["Up"])
    file = tmp_path / "play" / f"{view['id']}.json"
    file.write_text(edited := file.read_text().replace('"seed": 7', '"seed": 8'))
    assert "at move 1" in start().refusal(f"games/{view['id']}") and file.read_text() == edited


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=30)
@given(st.data())
def test_a_damaged_game_is_named_and_spoils_no_other(api, tmp_path, data):
    (tmp_path / "play" / "copy.json").unlink(missing_ok=True)
    [whole] = api("games") or [api.move(api.begin(), actions=["Up"])]
    content = (tmp_path / "play" / f"{whole['id']}.json").read_bytes()
    at = data.draw(st.integers(0, len(content) - 1))
    damaged = content[:at] + data.draw(st.binary(max_size=1)) + content[at + 1 :] * data.draw(st.booleans())
    (tmp_path / "play" / "copy.json").write_bytes(damaged)
    assert {game["id"] for game in api("games")} == {"copy", whole["id"]}
    assert api.ask("games/copy").status_code in (200, 400, 404) and api(f"games/{whole['id']}")["moves"] == 1


@pytest.mark.large
def test_a_checkpoint_is_watched_with_its_runs_settings_and_replayed_without_it(api, start, tmp_path):
    run = train(tmp_path, "lake", "actor_rollout_ref.rollout.val_kwargs.do_sample=false")
    [choice] = api("choices")["checkpoints"]
    assert choice == {"player": "checkpoint:lake/global_step_2", "config": "run:lake"}
    for episode in read_lines(run / "episodes" / "val_step_2.jsonl")[:3]:
        players = {"": choice["player"]}
        view = api.begin("FrozenLake", config="run:lake", seed=episode["seed"], split="val", players=players)
        while not view["is_over"]:
            view = api.advance(view)
        assert [turn["reply"] for turn in view["turns"]] == [turn["reply"] for turn in episode["turns"]]
    shutil.rmtree(run / "global_step_2")
    assert start()(f"games/{view['id']}") == view


def test_a_typed_server_plays_and_gets_no_key(api, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-this-server")
    with MockApi(chat(f"<think>{HOSTILE}</think><answer>Up</answer>")) as server:
        view = api.advance(api.begin(players={"": f"server:{server.url} some-model"}))
    [call], [turn] = server.calls, view["turns"]
    assert call.body["model"] == "some-model" and "sk-not" not in json.dumps(call.headers)
    assert HOSTILE in turn["reply"] and turn["actions"] == ["Up"]


def test_a_bot_takes_over_from_a_server_that_is_down(api):
    with refusing_address() as address:
        view = api.begin("TicTacToeDuel", seat="O", players={"O": "person", "X": f"server:{address} m"})
        assert "Check that it runs" in api.refusal(f"games/{view['id']}/advance", {})
    assert api(f"games/{view['id']}") == view and view["awaited"] == ["X"]
    assert "no bot took over" in api.refusal(f"games/{view['id']}/stand-in?version={view['version'] + 1}", {})
    view = api(f"games/{view['id']}/stand-in?version={view['version']}", {})
    assert view["setup"]["players"]["X"].startswith("bot:") and len(view["turn"]["legal_actions"]) == 8


def test_diplomacy_takes_only_legal_orders_and_holds_the_other_units(api):
    view = api.begin("Diplomacy", **as_france())
    moves = f"games/{view['id']}/moves"
    assert "A PAR - MOS is no legal order" in api.refusal(moves, {"revision": 0, "orders": ["A PAR - MOS"]})
    assert "too many" in api.refusal(moves, {"revision": 0, "orders": ["A PAR H", "A PAR - BUR"]})
    spring = api.move(view, orders=["A MAR - SPA"])["diplomacy"]["phases"][0]
    assert sorted(spring["orders"]["FRANCE"]) == ["A MAR - SPA", "A PAR H", "F BRE H"]


def test_other_powers_messages_reach_the_page_only_after_the_game(api):
    def is_private(message):
        return message["sender"] != "FRANCE" and message["recipient"] not in ("FRANCE", "GLOBAL")

    def messages(view):
        return [message for phase in view["diplomacy"]["phases"] for message in phase["messages"]]

    secret = '<negotiation><message to="ITALY" type="proposal">Meet at dawn</message></negotiation>'
    with MockApi(chat(secret)) as server:
        setup = as_france()
        setup["players"]["AUSTRIA"] = f"server:{server.url} m"
        view = api.begin("DiplomacyPress", **setup)
        view = api.move(view, messages=[{"to": "ENGLAND", "type": "promise", "pledge": "avoid ENG", "text": "Peace?"}])
        while not view["is_over"]:
            assert "Meet at dawn" not in json.dumps(view) and not any(map(is_private, messages(view)))
            view = api.move(view) if view["turn"] else api(f"games/{view['id']}/advance", {})
    assert any("Peace?" in message["message"] for message in messages(view))
    assert any("Meet at dawn" in message["message"] for message in messages(view) if is_private(message))


def test_an_export_trains_a_model(api, tmp_path):
    views = [api.begin("FrozenLake", seed=seed) for seed in (1, 2)]
    views = [api.move(view, actions=["Down", "Right"], thought="Toward the goal.") for view in views]
    assert "no turn to export" in api.refusal("exports", {"games": [api.begin()["id"]]})
    exported = api("exports", {"games": [view["id"] for view in views]})
    assert (exported["games"], exported["replies"]) == (2, 2)
    room = "actor_rollout_ref.rollout.max_model_len=4000"
    run = train(tmp_path, "imitation", f"sft.source={exported['file']}", room, "trainer.val_before_train=false")
    first, second = (line["actor/sft_loss"] for line in read_lines(run / "metrics.jsonl"))
    assert second < first
