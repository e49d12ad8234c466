"""Stores games as a user would, in the present format: `python -m tests.web.store_games`. Run it once for each format.

It uses only what release 1f14a3d has, because a copy of it, in a checkout of that release, wrote `format_1`.
"""

import json
import shutil
import tempfile
from pathlib import Path

from fastapi.testclient import TestClient

from ragen.web.app import create_app
from ragen.web.library import Library
from tests.engine.api.mock_api import MockApi, chat
from tests.web.stored import train

SAVED_GAMES = Path(__file__).parent / "saved_games"
POWERS = ["AUSTRIA", "ENGLAND", "FRANCE", "GERMANY", "ITALY", "RUSSIA", "TURKEY"]


def shown(view):
    """What a game's page shows of its position and its turns. `shown.json` has this for each stored game."""
    turns = [[turn["reply"], turn["actions"], turn["reward"]] for turn in view["turns"]]
    facts = {name: view[name] for name in ("observation", "summary", "moves", "is_over", "awaited", "standings")}
    return facts | {"turns": turns, "held": view["turn"] and view["turn"]["held"]}


class Game:
    def __init__(self, client, tag, **setup):
        self.client = client
        self.view = client.post("/api/play/games", json={"tag": tag, "seed": 7, **setup}).raise_for_status().json()

    def post(self, route, **body):
        self.view = self.client.post(f"/api/play/games/{self.view['id']}/{route}", json=body).raise_for_status().json()
        return self

    def move(self, **answer):
        return self.post("moves", revision=self.view["revision"], **answer)

    def watch_to_the_end(self):
        while not self.view["is_over"]:
            self.post("advance", revision=self.view["revision"])
        return self


def play_games(client):
    """Yields each with its name. None is left waiting for a server, so opening one contacts nothing."""
    yield "held", Game(client, "SimpleSokoban").move(actions=["Up"], thought="Look.").move(actions=["Left"], hold=True)
    yield "sudoku", Game(client, "LargeSudoku").move(actions=["place 12 at 1,1", "erase 1,1"])
    yield "checkpoint", Game(client, "SimpleSokoban", players={"": "checkpoint:lake/global_step_2"}).watch_to_the_end()
    bots = {"X": "bot:minimax", "O": "bot:random"}
    yield "bots", Game(client, "TicTacToeDuel", seat="X", players=bots).watch_to_the_end()

    powers = dict.fromkeys(POWERS, "bot:dumbbot") | {"FRANCE": "person"}
    press = Game(client, "DiplomacyPress", seat="FRANCE", players=powers, horizon=1)
    promise = {"to": "GERMANY", "type": "promise", "pledge": "avoid BUR", "text": "Peace?"}
    yield "press", press.move(messages=[promise], goals="Take Spain").move(orders=["A PAR - BUR"])

    centre, orders = "<think>The centre.</think><answer>B2</answer>", "<orders>\nA VIE - GAL\nA BUD - SER\n</orders>"
    with MockApi(chat("I resign."), chat(centre), chat(orders)) as server:
        model = f"server:{server.url} m"
        duel = {"seat": "O", "players": {"O": "person", "X": model}}
        yield "forfeit", Game(client, "TicTacToeDuel", **duel).post("advance")
        yield "duel", Game(client, "TicTacToeDuel", **duel).post("advance").move(actions=["A1"]).post("stand-in")
        diplomacy = Game(client, "Diplomacy", seat="FRANCE", players=powers | {"AUSTRIA": model}, horizon=1)
        yield "diplomacy", diplomacy.post("advance").move(orders=["A MAR - SPA"]).post("stand-in")


def main():
    with tempfile.TemporaryDirectory() as folder:
        train(folder, "lake")
        with TestClient(create_app(Library(Path(folder))), "http://localhost") as client:
            views = {name: game.view for name, game in play_games(client)}
        files = {name: Path(folder, "play", f"{view['id']}.json") for name, view in views.items()}
        stored = SAVED_GAMES / f"format_{json.loads(files['held'].read_text())['format_version']}"
        (stored / "play").mkdir(parents=True)
        for name, file in files.items():
            shutil.copy(file, stored / "play" / f"{name}.json")
        (stored / "shown.json").write_text(json.dumps({name: shown(view) for name, view in views.items()}, indent=1))


if __name__ == "__main__":
    main()
