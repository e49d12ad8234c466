// A report: a run's curves and league, or the scores of evaluations, and some replays, on one page with no server.

import { get } from "./api.js";
import { curvesPage } from "./curves.js";
import { fill, h } from "./dom.js";
import { aboutEpisode, playerOf } from "./episode.js";
import { aboutEvaluation, allMetrics, findings } from "./evaluation.js";
import { leagueParts } from "./league.js";
import { counted, heading } from "./parts.js";
import { settings } from "./settings.js";
import { themeButton } from "./theme.js";

function sample(episode) {
  const player = playerOf(episode);
  const onkeydown = (event) => {
    if (event.defaultPrevented || !Object.hasOwn(player.keys, event.key)) return;
    event.preventDefault();
    player.keys[event.key]();
  };
  const step = `${episode.mode === "val" ? "validation" : "training"} step ${episode.step}`;
  const when = episode.is_evaluation ? episode.run : step;
  const about = h("div", { class: "row muted" }, h("h3", {}, episode.tag), aboutEpisode(episode), when);
  return h("section", { class: "stack tight sample", tabindex: -1, onkeydown }, about, player);
}

const replays = (samples) => [samples.length > 0 && h("h2", {}, "Replays"), samples.map(sample)];

async function runReport(samples) {
  const { name, has_league } = await get("/api/run");
  const league = has_league && (await get("/api/league").catch(() => null));
  const params = new URLSearchParams(location.hash.split("?")[1]);
  params.set("run", name);
  const page = await curvesPage(params);
  page.lastElementChild.before(
    h("div", { class: "stack" }, league && (await leagueParts(name, league)), replays(samples)),
  );
  return page;
}

function evaluationsReport(evaluations, samples) {
  const isAlone = evaluations.length === 1;
  const section = (evaluation) => {
    const [name, about] = [evaluation.name, aboutEvaluation(evaluation)];
    const rest = h(
      "div",
      { class: "stack" },
      allMetrics(evaluation),
      settings([evaluation], new URLSearchParams(), () => {}),
    );
    return h(
      "section",
      { class: "stack evaluation" },
      isAlone ? heading(name, about) : h("div", {}, h("h2", {}, name), h("p", { class: "muted" }, about)),
      findings(evaluation),
      h("details", {}, h("summary", {}, "All metrics and settings"), rest),
    );
  };
  const title = !isAlone && heading(counted(evaluations.length, "evaluation"), "The newest is first");
  return h("div", { class: "stack" }, title, evaluations.map(section), replays(samples));
}

const [samples, evaluations] = [await get("/api/samples"), await get("/api/evaluations").catch(() => null)];
const page = evaluations ? evaluationsReport(evaluations, samples) : await runReport(samples);
document.title = `${page.querySelector("h1").textContent} · RAGEN`;
fill(
  document.getElementById("top"),
  h("span", { class: "brand" }, "RAGEN"),
  h("nav", { class: "muted" }, "Report"),
  themeButton(),
);
fill(document.querySelector("main"), page);
