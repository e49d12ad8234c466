// A run's settings, or those in which several runs differ.

import { fill, h } from "./dom.js";
import { asText, table } from "./parts.js";

/** `keep` writes the filter into the address. */
export function settings(runs, params, keep) {
  const keys = [...new Set(runs.flatMap((run) => Object.keys(run.config)))];
  if (!keys.length) return h("p", { class: "muted" }, "There are no settings to show.");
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
  const body = h("tbody");
  const draw = () => fill(body, keys.filter((key) => key.toLowerCase().includes(search.value.toLowerCase())).map(row));
  const oninput = () => {
    keep({ setting: search.value });
    draw();
  };
  const labels = { placeholder: "Filter keys", "aria-label": "Filter keys" };
  const search = h("input", { type: "search", ...labels, value: params.get("setting"), oninput });
  draw();
  const command = Array.isArray(runs[0]?.command) && h("pre", { class: "card" }, runs[0].command.join(" "));
  return h(
    "section",
    { class: "stack settings" },
    h("div", { class: "row spread" }, h("h2", {}, "Settings"), search),
    command,
    table(["Key", "Value"], body),
  );
}
