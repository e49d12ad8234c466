// The list of runs and evaluations.

import { get } from "./api.js";
import { h, link, patch } from "./dom.js";
import {
  asText,
  badge,
  button,
  counted,
  duration,
  empty,
  heading,
  keepFresh,
  newestFirst,
  notice,
  number,
  numberCell,
  table,
} from "./parts.js";
import { addressKeeper, holdStill } from "./place.js";

const RUN_COLUMNS = ["", "Run", "State", "Validation success", "Steps", "Model", "Algorithm", "#Seed", "#Last step"];
const EVALUATION_COLUMNS = ["", "Evaluation", "Success", "Model", "#Written"];

export async function runsPage(params, signal) {
  const keep = addressKeeper(params, signal);
  let listing = await get("/api/runs");
  const [about, actions, lists] = [h("span"), h("div", { class: "row" }), h("div", { class: "stack" })];
  const change = (changes) => {
    keep(changes);
    draw();
  };
  const search = h("input", {
    type: "search",
    placeholder: "Filter by name",
    "aria-label": "Filter by name",
    value: params.get("filter"),
    oninput: () => change({ filter: search.value }),
  });

  const draw = () => {
    const { runs, evaluations, folder } = listing;
    const ticked = params.getAll("tick");
    const without = (names) => ticked.filter((name) => !names.includes(name));
    const tick = ({ name }) => {
      const onchange = ({ target }) => change({ tick: target.checked ? [...ticked, name] : without([name]) });
      const box = { type: "checkbox", id: `tick ${name}`, checked: ticked.includes(name), onchange };
      return h("td", { class: "tick-box" }, h("input", { ...box, "aria-label": `Tick ${name}` }));
    };
    const list = (id, columns, all, cells) => {
      const shown = all.filter(({ name }) => name.toLowerCase().includes(search.value.toLowerCase()));
      const rows = shown.map((each) => h("tr", { id: `row ${each.name}` }, tick(each), cells(each)));
      return rows.length > 0 && h("div", { id }, table(columns, h("tbody", {}, rows)));
    };
    const tables = [
      list("runs", RUN_COLUMNS, runs.toSorted(byStart), runCells),
      list("evaluations", EVALUATION_COLUMNS, newestFirst(evaluations), evaluationCells),
    ];
    const gone = without([...runs, ...evaluations].map(({ name }) => name));
    const untick = h("button", { onclick: () => change({ tick: without(gone) }) }, "Untick");
    const nothing = runs.length || evaluations.length ? empty("No name has that in it") : nothingYet();
    patch(
      lists,
      gone.length > 0 && notice("warn row spread", `Ticked, but no longer in this folder: ${gone.join(", ")}.`, untick),
      tables.some(Boolean) ? tables : nothing,
    );
    patch(actions, actionsOn(without(gone), runs));
    const evaluated = evaluations.length ? ` and ${counted(evaluations.length, "evaluation")}` : "";
    patch(about, `${counted(runs.length, "run")}${evaluated} in ${folder}/`);
  };
  const trouble = keepFresh(async () => {
    listing = await get("/api/runs");
    holdStill(draw);
  }, signal);

  draw();
  return h("div", { class: "stack" }, heading("Runs", about, search, actions), trouble, lists);
}

const byStart = (a, b) => asText(b.created ?? "").localeCompare(asText(a.created ?? ""));

function actionsOn(ticked, runs) {
  const overlaid = ticked.filter((name) => runs.some((run) => run.name === name));
  const [first, second] = ticked;
  const lastOfFirst = runs.find(({ name }) => name === first)?.validated_at;
  const comparison = ticked.length === 2 && link("compare", { first, first_step: lastOfFirst, second });
  const overlay = overlaid.length ? `Overlay ${counted(overlaid.length, "run")}` : "Tick runs to overlay them";
  return [
    button(comparison ? "Compare their tasks" : "Tick two to compare", comparison),
    button(overlay, overlaid.length > 0 && link("curves", { run: overlaid }), { class: "button primary" }),
  ];
}

function nothingYet() {
  const play = h("a", { href: link("play") }, "play an environment");
  return empty(
    "No runs here yet",
    "Start one with ",
    h("code", {}, "ragen train --config-name tiny"),
    ", or ",
    play,
    ".",
  );
}

function runCells(run) {
  const progress = { "--done": Math.min(1, run.step / run.total_steps || 0) };
  return [
    h("td", {}, opener("curves", run)),
    h("td", {}, h("div", { class: "row" }, states(run))),
    successCell(run),
    h("td", {}, h("div", { class: "progress", style: progress }, `${number(run.step)} / ${number(run.total_steps)}`)),
    modelCell(run),
    h("td", { class: "muted" }, asText(run.algorithm ?? "")),
    numberCell(asText(run.seed ?? "–")),
    ageCell(run),
  ];
}

function evaluationCells(evaluation) {
  const name = h("td", {}, opener("evaluation", evaluation), " ", damaged(evaluation));
  return [name, successCell(evaluation), modelCell(evaluation), ageCell(evaluation)];
}

export const states = (run) => [badge(run.status), run.has_warned && badge("collapse", "warn"), damaged(run)];
const damaged = ({ problems }) =>
  problems.length > 0 && h("span", { title: problems.join("\n") }, badge("damaged", "bad"));
const opener = (page, { name }) => h("a", { class: "open", id: `open ${name}`, href: link(page, { run: name }) }, name);
const ageCell = ({ updated }) =>
  numberCell(updated ? `${duration(Math.max(1, Date.now() / 1000 - updated))} ago` : "–");

/** Checkpoints differ at the end of their paths. */
function modelCell({ model }) {
  const parts = asText(model ?? "–").split("/");
  return h(
    "td",
    { class: "muted clipped", title: model },
    (parts.length > 4 ? ["…", ...parts.slice(-3)] : parts).join("/"),
  );
}

function successCell({ validation }) {
  const line = ([tag, { success, random_success }]) => {
    const chance = random_success == null ? "" : `, random ${number(random_success)}`;
    return h("div", {}, h("b", {}, number(success)), h("span", { class: "muted small" }, ` ${tag}${chance}`));
  };
  return h("td", { class: "successes" }, Object.entries(validation ?? {}).map(line));
}
