// The health checks of a run or an evaluation, as ragen/web/health.py words them.

import { isReport } from "./api.js";
import { h, link } from "./dom.js";
import { notice } from "./parts.js";

/** A tile for each check. */
export function healthTiles({ name: run, health }) {
  const tile = (check) =>
    h(
      "section",
      { class: `card check ${check.state}`, "aria-label": check.name },
      h("div", { class: "row spread" }, h("h3", {}, check.name), h("b", { class: "figure" }, check.figure)),
      h("p", { class: "muted small" }, check.detail),
      h("div", { class: "row small" }, episodeLinks(run, check)),
    );
  return h("div", { class: "health" }, health.map(tile));
}

/** The checks that warn, on one line, for a page of several runs. */
export function healthWarnings({ name: run, health }) {
  const warning = ({ name, figure, detail, links }) => {
    const href = link("episodes", { run, ...Object.values(links).at(-1) });
    return h("a", { href, title: detail }, `${name}: ${figure}`);
  };
  const warnings = health.filter(({ state }) => state === "warn").map(warning);
  return warnings.length > 0 && notice("warn row warnings", h("b", {}, run), warnings);
}

function episodeLinks(run, { links }) {
  const one = ([label, filters]) => [" ", h("a", { href: link("episodes", { run, ...filters }) }, label)];
  return !isReport && Object.entries(links).map(one);
}
