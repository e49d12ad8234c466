// The saved games, and their export.

import { fileAddress, get, post, remove } from "./api.js";
import { fill, h, link } from "./dom.js";
import {
  counted,
  gamePath,
  opponentsOf,
  outcomeOf,
  playerName,
  problem,
  rounded,
  seatName,
  showDialog,
} from "./play-parts.js";

const PAGE = 50;

export async function savedGames() {
  const element = h("section", { class: "stack tight", "aria-label": "Saved games" });
  const chosen = new Set();
  let [games, shown] = [await get("/api/play/games"), PAGE];
  const exportButton = h("button", { onclick: () => exportGames([...chosen]) }, "Export as SFT data");
  const choose = (ids, isChosen) => {
    for (const id of ids) isChosen ? chosen.add(id) : chosen.delete(id);
    for (const box of element.querySelectorAll("tbody input")) box.checked = chosen.has(box.value);
    exportButton.disabled = !chosen.size;
  };
  const forget = (id) => {
    games = games.filter((game) => game.id !== id);
    chosen.delete(id);
    draw();
  };
  const draw = () => {
    const playable = games.filter((game) => game.summary?.turns).map(({ id }) => id);
    const all = h("input", {
      type: "checkbox",
      "aria-label": "Choose all",
      onchange: () => choose(playable, all.checked),
    });
    const names = ["Environment", "Player", "Opponents", "Result"].map((name) => h("th", {}, name));
    const head = h(
      "tr",
      {},
      h("th", {}, all),
      names,
      ["Turns", "Reward", "Saved", ""].map((name) => h("th", { class: "number" }, name)),
    );
    const table = h(
      "table",
      {},
      h("thead", {}, head),
      h(
        "tbody",
        {},
        games.slice(0, shown).map((game) => row(game, choose, forget)),
      ),
    );
    const more =
      games.length > shown && h("button", { onclick: () => ((shown += PAGE), draw()) }, `Show more of ${games.length}`);
    const list = h(
      "div",
      { class: "card flush" },
      games.length ? table : h("p", { class: "empty" }, "Games that you start are kept here."),
    );
    fill(
      element,
      h("div", { class: "row spread" }, h("h2", {}, "Saved games"), games.length > 0 && exportButton),
      list,
      more,
    );
    choose([], false);
  };
  draw();
  return element;
}

function row(game, choose, forget) {
  const when = new Date(game.saved * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const deletion = h("button", { class: "quiet", onclick: () => askToDelete(game, forget) }, "Delete");
  const ending = [h("td", { class: "number muted" }, when), h("td", { class: "number" }, deletion)];
  if (game.damaged) {
    const cause = h(
      "td",
      { colspan: 6 },
      h("span", { class: "badge bad" }, "Damaged"),
      " ",
      h("span", { class: "muted" }, game.damaged),
    );
    return h("tr", {}, h("td"), cause, ending);
  }
  const { id, setup, summary } = game;
  const [words, tone] = outcomeOf(summary);
  const onchange = (event) => choose([id], event.target.checked);
  const open = h("a", { class: "open", href: link("play", { game: id }) }, setup.tag);
  return h(
    "tr",
    { onclick: (event) => event.target.closest("a, button, td:first-child") || open.click() },
    h(
      "td",
      {},
      h("input", { type: "checkbox", value: id, "aria-label": `Choose ${id}`, disabled: !summary.turns, onchange }),
    ),
    h("td", {}, open, h("span", { class: "muted small" }, ` seed ${setup.seed}`)),
    h("td", {}, playerName(setup.players[setup.seat]), setup.seat && ` as ${seatName(setup.seat)}`),
    h("td", {}, opponentsOf(setup).join(", ")),
    h("td", {}, h("span", { class: `badge ${tone}` }, words)),
    h("td", { class: "number" }, summary.turns),
    h("td", { class: "number" }, rounded(summary.reward)),
    ending,
  );
}

function askToDelete({ id, version }, forget) {
  const onclick = () =>
    remove(gamePath(id), { version }).then(
      () => forget(id),
      (error) => showFailure("The game was not deleted", error),
    );
  const buttons = h(
    "div",
    { class: "row" },
    h("button", { autofocus: true }, "Keep it"),
    h("button", { class: "danger", onclick }, "Delete for good"),
  );
  showDialog(
    "Delete this game?",
    h("p", { class: "muted" }, `This removes play/${id}.json. Exports of it stay.`),
    buttons,
  );
}

export async function exportGames(ids) {
  try {
    const { id, command, games, replies } = await post("/api/play/exports", { games: ids });
    const href = await fileAddress(`/api/play/exports/${id}`);
    const download = h("a", { class: "button primary", href, download: `${id}.jsonl`, autofocus: true }, "Download");
    showDialog(
      "Exported as SFT data",
      h(
        "p",
        {},
        `${counted(replies, "turn")} of ${counted(games, "game")}, with the prompts that training shows. To train on them:`,
      ),
      h("pre", { class: "command" }, command),
      h("div", { class: "row" }, download, h("button", {}, "Close")),
    );
  } catch (error) {
    showFailure("Nothing was exported", error);
  }
}

function showFailure(title, error) {
  showDialog(title, problem(error), h("div", { class: "row" }, h("button", {}, "Close")));
}
