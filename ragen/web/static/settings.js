// A run's settings, or those in which several runs differ.

import { fill, h } from "./dom.js";
import { asText, table } from "./parts.js";

export function settings(runs) {
  const keys = [...new Set(runs.flatMap((run) => Object.keys(run.config)))];
  const values = (key) => runs.map(({ config }) => (key in config ? asText(config[key]) : "–"));
  const row = (key) =>
    h(
      "tr",
      {},
      [key, ...values(key)].map((text) => h("td", { class: "mono" }, text)),
    );
  if (runs.length > 1) {
    const differing = keys.filter((key) => new Set(values(key)).size > 1);
    const differences = table(["Key", ...runs.map(({ name }) => ` ${name}`)], h("tbody", {}, differing.map(row)));
    return h("section", { class: "stack settings" }, h("h2", {}, "Settings that differ"), differences);
  }
  const body = h("tbody", {}, keys.map(row));
  const oninput = ({ target }) =>
    fill(body, keys.filter((key) => key.toLowerCase().includes(target.value.toLowerCase())).map(row));
  const search = h("input", { type: "search", placeholder: "Filter keys", "aria-label": "Filter keys", oninput });
  const command = Array.isArray(runs[0]?.command) && h("pre", { class: "card" }, runs[0].command.join(" "));
  return h(
    "section",
    { class: "stack settings" },
    h("div", { class: "row spread" }, h("h2", {}, "Settings"), search),
    command,
    table(["Key", "Value"], body),
  );
}
