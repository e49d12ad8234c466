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
from ragen.web.play.saves import FORMAT_VERSION, SavedMove
from tests.engine.api.mock_api import MockApi, chat, error, refusing_address
from tests.llm_agent.scripted import play
from tests.manual.commands import ragen
from tests.support import read_lines
from tests.web.playing import answer, as_france, hanging
from tests.web.store_games import SAVED_GAMES, shown
from tests.web.stored import HOSTILE, train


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
    _, _, _, preset, *overrides = shlex.split(exported["command"])
    config = load_config(preset, overrides)
    assert (config.sft.source, config.es_manager.val.env_configs.tags) == (exported["file"], ["SimpleSokoban"])


def test_an_exports_command_starts_a_new_run_with_the_settings_of_the_game(api, tmp_path, monkeypatch):
    run = train(tmp_path, "lake")
    monkeypatch.chdir(tmp_path)
    view = api.move(api.begin("FrozenLake", config="run:lake"), actions=["Up"])
    exported = api("exports", {"games": [view["id"]]})
    ragen(*shlex.split(exported["command"])[1:])
    assert read_lines(tmp_path / f"sft-{exported['id']}" / "metrics.jsonl")[-1]["actor/sft_loss"] > 0
    assert not (tmp_path / "outputs").exists(), "Hydra wrote a folder of its own"
    another = load_config(str(run / "config.yaml"), ["model_path=random:llama"])
    assert another.actor_rollout_ref.model.path == "random:llama"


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


def duel(api, server):
    return api.begin("TicTacToeDuel", seat="O", players={"O": "person", "X": f"server:{server.url} m"})


def makers(view, seat):
    return [move["player"] for move in view["record"] if move["seat"] == seat]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (chat("<think>Let me see", finish="length"), "cut off"),
        (chat(""), "was empty"),
        (chat("I take the centre."), "no move in the form that the prompt asks for: <think>"),
        (answer("Z9"), '"Z9" is not a legal move'),
    ],
)
def test_a_forfeit_is_explained_and_can_be_taken_back(api, start, reply, cause):
    with MockApi(reply, answer("B2")) as server:
        game = f"games/{duel(api, server)['id']}"
        lost = api(f"{game}/advance", {})
        assert lost["summary"]["result"] == "win" and cause in lost["forfeit"]["fault"]
        assert lost["forfeit"]["reply"] == reply.body["choices"][0]["message"]["content"]
        assert "nothing was taken back" in api.refusal(f"{game}/take-back?version={lost['version'] - 1}", {})
        resumed = api(f"{game}/take-back?version={lost['version']}", {})
        assert resumed["version"] > lost["version"] and resumed["awaited"] == ["X"]
        view = api(f"{game}/advance", {})
    assert server.calls[0].body["seed"] != server.calls[1].body["seed"]
    assert len(view["turn"]["legal_actions"]) == 8 and len(view["taken_back"]) == 1
    assert start()(game) == view


def test_a_forfeit_is_explained_in_a_game_that_allows_a_second_try(api):
    first, second = api("tag?tag=TextArenaDuel")["seats"]
    with MockApi(answer("nonsense")) as server:
        view = api.begin("TextArenaDuel", seat=second, players={first: f"server:{server.url} m", second: "person"})
        if view["turn"]:
            view = api.move(view, actions=view["turn"]["legal_actions"][:1])
        for _ in range(2):
            assert not view["is_over"]
            view = api(f"games/{view['id']}/advance", {})
    assert view["forfeit"]["fault"] == '"nonsense" is not a legal move here.'
    assert makers(api(f"games/{view['id']}/stand-in", {}), first)[-1] == "bot:random"


@pytest.mark.large
def test_a_checkpoint_takes_a_persons_seat_and_hands_it_back_when_its_context_is_full(api, start, tmp_path):
    train(tmp_path, "lake", "agent_proxy.max_turn=3", "actor_rollout_ref.rollout.max_model_len=200")
    model = {"players": {"": "checkpoint:lake/global_step_2"}}
    view = api.move(api.begin(config="run:lake"), actions=["Up"])
    view = api.advance(api(f"games/{view['id']}/players", model))
    assert makers(view, "") == ["person", model["players"][""]]

    view = api.advance(api.begin("LargeSudoku", config="run:lake", **model))
    assert view["summary"]["outcome"] == "overflow" and "no room for a reply" in view["forfeit"]["fault"]
    assert start()(f"games/{view['id']}") == view
    view = api(f"games/{view['id']}/players", {"players": {"": "person"}})
    assert makers(api.move(view, actions=["erase 1,1"]), "") == ["person"]


def test_only_a_models_forfeit_can_be_taken_back(api):
    view = api.move(api.begin("TicTacToe", seed=2), actions=["Z9"])
    assert view["is_over"] and view["forfeit"] is None and "not a legal move" in view["turns"][0]["fault"]
    for route, body in {"take-back": {}, "players": {"players": {"": "server:http://127.0.0.1:1/v1 m"}}}.items():
        assert "No model has forfeited" in api.refusal(f"games/{view['id']}/{route}", body)
    assert api(f"games/{view['id']}") == view


def test_a_watched_models_unknown_action_is_not_valid_and_forfeits_nothing(api):
    with MockApi(answer("Jump")) as server:
        view = api.advance(api.begin(players={"": f"server:{server.url} m"}))
    assert view["turns"][0]["fault"] == '"Jump" is not a legal move here.' and not view["turns"][0]["is_valid"]
    assert view["forfeit"] is None


def test_a_bad_reply_in_diplomacy_is_explained_without_being_quoted(api):
    with MockApi(chat("<orders>\nA VIE - MOS\nA BUD H\n</orders> A secret plan")) as server:
        view = api.move(api.begin("Diplomacy", **as_france(AUSTRIA=f"server:{server.url} m")))
        view = api(f"games/{view['id']}/advance", {})
    [move] = [move for move in view["record"] if move["fault"]]
    assert (move["seat"], move["phase"]) == ("AUSTRIA", "S1901M") and "1 illegal, 2 missing" in move["fault"]
    assert "VIE - MOS" not in json.dumps(view) and "secret" not in json.dumps(view)


def test_a_reply_that_hangs_is_asked_for_once_until_it_is_asked_for_again(api):
    with hanging(answer("B2")) as server:
        game = f"games/{duel(api, server)['id']}"
        while not server.calls:
            view = api(f"{game}/advance", {"wait": 0.05})
        assert list(view["asking"]) == list(api(f"{game}/advance", {"wait": 0.05})["asking"]) == ["X"]
        view = api(f"{game}/advance", {"again": True})
    assert len(server.calls) == 2 and view["asking"] == {} and view["moves"] == 1


def test_a_failure_between_two_requests_is_reported_by_the_second(api):
    with hanging(error(404, "No such model.")) as server:
        game = f"games/{duel(api, server)['id']}"
        while not server.calls:
            api(f"{game}/advance", {"wait": 0.05})
        server.release.set()
        while (response := api.ask(f"{game}/advance", {"wait": 0})).status_code == 200:
            pass
    assert "No such model" in response.json()["error"] and len(server.calls) == 1


def test_a_late_reply_is_not_played_for_the_player_who_took_the_seat(api):
    with hanging(answer("A1")) as server, MockApi(answer("C3")) as other:
        game, player = f"games/{duel(api, server)['id']}", f"server:{other.url} other"
        while not server.calls:
            api(f"{game}/advance", {"wait": 0.05})
        assert api(f"{game}/players", {"players": {"X": player}})["asking"] == {}
        server.release.set()
        view = api(f"{game}/advance", {})
    assert makers(view, "X") == [player] and "A1" in view["turn"]["legal_actions"]


@pytest.mark.parametrize(
    ("players", "said"),
    [
        ({"Y": "bot:random"}, "no seat 'Y'"),
        ({"X": "bot:clever"}, "clever"),
        ({"X": "person"}, "Choose a bot, a checkpoint or a server"),
        ({"X": "server:file:///tmp m"}, "address is refused"),
        ({"X": "checkpoint:../elsewhere/global_step_1"}, ""),
    ],
)
def test_a_player_who_cannot_play_takes_no_seat(api, players, said):
    view = api.begin("TicTacToeDuel", seat="O", players={"O": "person", "X": "bot:random"})
    assert said in api.refusal(f"games/{view['id']}/players", {"players": players})
    assert api(f"games/{view['id']}") == view


def test_a_seat_is_not_handed_over_in_the_middle_of_a_turn(api):
    view = api.move(api.begin(), actions=["Up"], hold=True)
    players = {"": "server:http://127.0.0.1:1/v1 m"}
    assert "End it before" in api.refusal(f"games/{view['id']}/players", {"players": players})


def test_an_export_names_who_made_each_turn_and_leaves_out_what_was_taken_back(api):
    with MockApi(answer("B2"), answer("Z9")) as server:
        model = f"server:{server.url} m"
        view = api.begin("TicTacToeDuel", seat="X", players={"X": model, "O": "bot:minimax"})
        view = api.advance(api.advance(view))
    view = api.advance(api(f"games/{view['id']}/players", {"players": {"X": "bot:minimax"}}))
    view = api(f"games/{view['id']}/players", {"players": {"X": "person"}})
    while not view["is_over"]:
        view = api.move(view, actions=view["turn"]["legal_actions"][:1], thought="Mine.")
    chats, turns = api.export(view), view["turns"]
    counts = [(model, 1), ("bot:minimax", 1), ("person", len(turns) - 2)]
    assert [(chat["player"], chat["last_replies"]) for chat in chats] == counts
    assert [(spell["player"], spell["moves"]) for spell in api("games")[0]["played_by"]["X"]] == counts
    assert [chat["messages"][-1]["content"] for chat in chats] == [turns[at]["reply"] for at in (0, 1, -1)]
    assert turns[1]["reply"] == f"<think></think><answer>{turns[1]['actions'][0]}</answer>"
    assert "Z9" not in json.dumps([chat["messages"] for chat in chats]) and chats[0]["taken_back"] == 1


def test_a_checkpoint_that_takes_a_seat_reads_the_text_of_anothers_moves_and_not_its_tokens():
    move = SavedMove(seat="", player="checkpoint:a/best", saw="", text="Up", actions=["Up"], tokens=[5, 6])
    assert move.turn("", "checkpoint:a/best").reply.tokens == [5, 6]
    reply = move.turn("", "checkpoint:b/best").reply
    assert (reply.tokens, reply.written.text) == ([], "Up")


def test_games_that_cannot_be_opened_are_named_and_the_others_are_exported(api, tmp_path):
    good, changed, cut = (api.move(api.begin(), actions=["Up"])["id"] for _ in range(3))
    file = tmp_path / "play" / f"{changed}.json"
    file.write_text(file.read_text().replace('"seed": 7', '"seed": 8'))
    (tmp_path / "play" / f"{cut}.json").write_text('{"format_')
    exported = api("exports", {"games": [changed, cut, "gone", good]})
    assert [chat["game"] for chat in read_lines(exported["file"])] == [good]
    causes = {changed: "cannot be replayed", cut: "is damaged", "gone": "no saved game"}
    assert exported["left_out"].keys() == causes.keys()
    assert all(cause in exported["left_out"][name] for name, cause in causes.items())
    assert "cannot be replayed" in api.refusal("exports", {"games": [changed]})


@pytest.fixture(params=range(1, FORMAT_VERSION + 1), ids="format_{}".format)
def stored(request, tmp_path):
    """The folder of the games that RAGEN saved in one format. The server gets a copy."""
    folder = SAVED_GAMES / f"format_{request.param}"
    shutil.copytree(folder / "play", tmp_path / "play")
    return folder


def test_stored_games_open_as_they_were_shown_and_are_exported_without_being_rewritten(api, stored, tmp_path):
    expected = json.loads((stored / "shown.json").read_text())
    views = {game["id"]: api(f"games/{game['id']}") for game in api("games")}
    assert {name: shown(view) for name, view in views.items()} == expected
    assert all(game["version"] == views[game["id"]]["version"] for game in api("games"))
    exported = api("exports", {"games": list(views)})
    assert (exported["left_out"], exported["replies"]) == ({}, sum(len(game["turns"]) for game in expected.values()))
    assert all(file.read_bytes() == (tmp_path / "play" / file.name).read_bytes() for file in stored.glob("play/*"))


@pytest.mark.parametrize(("name", "seat"), [("duel", "X"), ("diplomacy", "AUSTRIA")])
def test_a_stored_game_goes_on_and_gives_no_models_move_to_the_bot(api, start, stored, tmp_path, name, seat):
    file = tmp_path / "play" / f"{name}.json"
    old = json.loads(file.read_text())
    view, players = api(f"games/{name}"), old["setup"]["players"]
    first = next(move.get("player", "unknown") for move in old["moves"] if move["seat"] == seat)
    assert makers(view, seat) == [first, players[seat]] and not first.startswith("bot:")
    assert all(set(makers(view, other)) == {players[other]} for other in players.keys() - {seat})

    view = api.move(view, actions=view["turn"]["legal_actions"][:1])
    new = json.loads(file.read_text())
    assert new["format_version"] == FORMAT_VERSION and start()(f"games/{name}") == view
    assert all(before.items() <= after.items() for before, after in zip(old["moves"], new["moves"], strict=False))
    assert [move["player"] for move in new["moves"] if move["seat"] == seat][:2] == [first, players[seat]]


def test_a_stored_forfeit_is_explained_and_a_bot_can_take_over(api, stored):
    assert api("games/forfeit")["forfeit"]["reply"] == "I resign."
    view = api("games/forfeit/stand-in", {})
    assert makers(view, "X") == ["bot:random"] and len(view["turn"]["legal_actions"]) == 8


def test_a_game_from_a_newer_ragen_says_so(api, tmp_path):
    file = tmp_path / "play" / f"{api.begin()['id']}.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": FORMAT_VERSION + 1}))
    assert "from a newer RAGEN" in api.refusal(f"games/{file.stem}")
