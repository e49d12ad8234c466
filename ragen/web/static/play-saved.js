// The saved games, and their export.

import { fileAddress, get, post, remove } from "./api.js";
import { fill, h, link } from "./dom.js";
import { counted } from "./parts.js";
import { gamePath, opponentsOf, outcomeOf, ownPlayersOf, problem, rounded, showDialog } from "./play-parts.js";
import { discardDraft } from "./play-state.js";

const PAGE = 50;

/** The address keeps the ticks, as `chosen`, and how many games are `shown`. */
export async function savedGames(address) {
  const element = h("section", { class: "stack tight", "aria-label": "Saved games" });
  let games = await get("/api/play/games");
  let shown = Math.max(PAGE, Number(address.params.get("shown")) || 0);
  const exportable = () => games.filter((game) => game.summary?.turns).map(({ id }) => id);
  const chosen = new Set(address.params.getAll("chosen").filter((id) => exportable().includes(id)));
  const all = h("input", {
    type: "checkbox",
    "aria-label": "Choose all",
    onchange: () => choose(exportable(), all.checked),
  });
  const exportButton = h("button", { onclick: () => exportGames([...chosen]) }, "Export as SFT data");
  const choose = (ids, isChosen) => {
    for (const id of ids) isChosen ? chosen.add(id) : chosen.delete(id);
    for (const box of element.querySelectorAll("tbody input")) box.checked = chosen.has(box.value);
    all.checked = chosen.size > 0 && chosen.size === exportable().length;
    all.indeterminate = chosen.size > 0 && !all.checked;
    exportButton.disabled = !chosen.size;
    address.update({ chosen: [...chosen], shown: shown > PAGE ? shown : null });
  };
  const forget = (id) => {
    games = games.filter((game) => game.id !== id);
    chosen.delete(id);
    discardDraft(id);
    draw();
  };
  const draw = () => {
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
    h("td", {}, ownPlayersOf(game)),
    h("td", { class: "opponents" }, opponentsOf(game)),
    h("td", {}, h("span", { class: `badge ${tone}` }, words)),
    h("td", { class: "number count" }, summary.turns),
    h("td", { class: "number count" }, rounded(summary.reward)),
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

let isExporting = false;

export async function exportGames(ids) {
  if (isExporting) return;
  isExporting = true;
  try {
    const { id, command, games, replies, left_out: leftOut } = await post("/api/play/exports", { games: ids });
    const href = await fileAddress(`/api/play/exports/${id}`);
    const download = h("a", { class: "button primary", href, download: `${id}.jsonl`, autofocus: true }, "Download");
    const amount = `${counted(replies, "turn")} of ${counted(games, "game")}`;
    showDialog(
      "Exported as SFT data",
      h("p", {}, `${amount}, with the prompts that training shows. To train on them:`),
      h("pre", { class: "command" }, command),
      leftOutNotice(Object.entries(leftOut)),
      h("div", { class: "row" }, download, h("button", {}, "Close")),
    );
  } catch (error) {
    showFailure("Nothing was exported", error);
  }
  isExporting = false;
}

function leftOutNotice(causes) {
  if (!causes.length) return null;
  const title = h("strong", {}, `${counted(causes.length, "game")} could not be exported.`);
  const lines = causes.map(([id, cause]) => h("p", {}, h("code", {}, id), ": ", cause));
  return h("div", { class: "notice warn stack tight left-out", role: "alert" }, title, lines);
}

function showFailure(title, error) {
  showDialog(title, problem(error), h("div", { class: "row" }, h("button", {}, "Close")));
}
