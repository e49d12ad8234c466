// What one `ragen eval` found.

import { get, isReport } from "./api.js";
import { h, link } from "./dom.js";
import { healthTiles } from "./health.js";
import { asText, button, heading, notice, number, numberCell, table } from "./parts.js";
import { addressKeeper } from "./place.js";
import { settings } from "./settings.js";

const COLUMNS = ["Tag", "#Tasks", "#Success", "#95% interval", "#Random policy", "#Reward"];

export async function evaluationPage(params, signal) {
  const evaluation = await get("/api/evaluation", { run: params.get("run") });
  const { name } = evaluation;
  const pages = [
    button("Episodes", link("episodes", { run: name })),
    button("Compare", link("compare", { first: name })),
  ];
  return h(
    "div",
    { class: "stack" },
    heading(name, aboutEvaluation(evaluation), pages),
    findings(evaluation),
    h("h2", {}, "All metrics"),
    allMetrics(evaluation),
    settings([evaluation], params, addressKeeper(params, signal)),
  );
}

export function aboutEvaluation({ model, updated }) {
  const when = updated && new Date(1000 * updated).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
  return [model ? `An evaluation of ${asText(model)}` : "An evaluation", when].filter(Boolean).join(" · ");
}

/** Any damage, its health, and each tag's scores. */
export function findings(evaluation) {
  const { name: run, metrics, problems, validation } = evaluation;
  const row = (tag) => {
    const of = (name) => metrics[`val-env/${tag}/${name}`];
    const interval = `${number(of("success_low"))} to ${number(of("success_high"))}`;
    return h(
      "tr",
      {},
      h("td", {}, isReport ? tag : h("a", { class: "open", href: link("episodes", { run, tag }) }, tag)),
      [of("tasks"), of("success"), interval, of("random_success"), of("episode_reward")].map(numberCell),
    );
  };
  const tags = Object.keys(validation);
  return [
    problems.map((problem) => notice("bad", problem)),
    healthTiles(evaluation),
    tags.length > 0 && h("div", { class: "scores" }, table(COLUMNS, h("tbody", {}, tags.map(row)))),
  ];
}

export function allMetrics({ metrics }) {
  const row = (name) => h("tr", {}, h("td", { class: "mono" }, name), numberCell(metrics[name]));
  const body = h("tbody", {}, Object.keys(metrics).sort().map(row));
  return h("div", { class: "settings metrics" }, table(["Metric", "#Value"], body));
}
