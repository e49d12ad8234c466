// The list of runs.

import { get } from "./api.js";
import { fill, h, link } from "./dom.js";
import {
  asText,
  badge,
  button,
  counted,
  duration,
  empty,
  heading,
  keepFresh,
  number,
  numberCell,
  table,
} from "./parts.js";

const COLUMNS = ["", "Run", "State", "Steps", "Validation success", "Model", "Algorithm", "#Seed", "#Last step"];

export async function runsPage(params, signal) {
  const chosen = new Set();
  let listing = await get("/api/runs");
  const [body, about] = [h("tbody"), h("span")];
  const search = h("input", {
    type: "search",
    placeholder: "Filter runs",
    "aria-label": "Filter runs",
    oninput: () => draw(),
  });
  const overlay = button("", null, { class: "button primary" });
  const none = empty(
    "No runs here yet",
    "Start one with ",
    h("code", {}, "ragen train --config-name tiny"),
    ", or ",
    h("a", { href: link("play") }, "play an environment"),
    ".",
  );
  const list = table(COLUMNS, body);

  const choose = (name, isChosen) => {
    chosen[isChosen ? "add" : "delete"](name);
    fill(overlay, chosen.size ? `Overlay ${counted(chosen.size, "run")}` : "Tick runs to overlay them");
    if (chosen.size) overlay.href = link("curves", { run: [...chosen] });
    else overlay.removeAttribute("href");
  };
  const draw = () => {
    const focused = body.contains(document.activeElement) && document.activeElement.id;
    const shown = listing.runs.filter(({ name }) => name.toLowerCase().includes(search.value.toLowerCase()));
    const newestFirst = shown.sort((a, b) => asText(b.created ?? "").localeCompare(asText(a.created ?? "")));
    fill(
      body,
      newestFirst.map((run) => row(run, chosen.has(run.name), choose)),
    );
    fill(about, `${counted(listing.runs.length, "run")} in ${listing.folder}/`);
    [list.hidden, none.hidden] = [!listing.runs.length, Boolean(listing.runs.length)];
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  };
  const trouble = keepFresh(async () => {
    const fresh = await get("/api/runs");
    if (asText(fresh) === asText(listing)) return;
    listing = fresh;
    draw();
  }, signal);

  choose(null, false);
  draw();
  return h("div", { class: "stack" }, heading("Runs", about, search, overlay), trouble, list, none);
}

function row(run, isChosen, choose) {
  const onchange = (event) => choose(run.name, event.target.checked);
  const box = h("input", {
    type: "checkbox",
    id: `tick ${run.name}`,
    checked: isChosen,
    onchange,
    "aria-label": `Overlay ${run.name}`,
  });
  const progress = { "--done": Math.min(1, run.step / run.total_steps || 0) };
  return h(
    "tr",
    {},
    h("td", { class: "tick-box" }, box),
    h("td", {}, h("a", { class: "open", id: `open ${run.name}`, href: link("curves", { run: run.name }) }, run.name)),
    h("td", {}, h("div", { class: "row" }, states(run))),
    h("td", {}, h("div", { class: "progress", style: progress }, `${number(run.step)} / ${number(run.total_steps)}`)),
    h("td", {}, Object.entries(run.validation ?? {}).map(success)),
    h("td", { class: "muted clipped" }, asText(run.model ?? "")),
    h("td", { class: "muted" }, asText(run.algorithm ?? "")),
    numberCell(asText(run.seed ?? "–")),
    numberCell(run.updated ? `${duration(Math.max(1, Date.now() / 1000 - run.updated))} ago` : "–"),
  );
}

export function states(run) {
  return [
    badge(run.status),
    run.has_warned && badge("collapse", "warn"),
    run.problems.length > 0 && badge("damaged", "bad"),
  ];
}

function success([tag, { success, random_success }]) {
  const chance = random_success == null ? "" : `, random ${number(random_success)}`;
  return h("div", {}, h("b", {}, number(success)), h("span", { class: "muted small" }, ` ${tag}${chance}`));
}
