// One run, or several overlaid: health, curves, time and settings. All of it grows in place while a run trains.

import { get, isReport } from "./api.js";
import { lineChart } from "./chart.js";
import { h, link, patch } from "./dom.js";
import { healthTiles, healthWarnings } from "./health.js";
import { asText, button, counted, empty, field, heading, keepFresh, notice, seriesColour, swatch } from "./parts.js";
import { addressKeeper, holdStill } from "./place.js";
import { states } from "./runs.js";
import { settings } from "./settings.js";
import { remembered } from "./theme.js";
import { timeCard } from "./time.js";

const CHARTS_AT_A_TIME = 24;
const USUAL = {
  "val-env/Task/episode_reward": "Validation reward, Task",
  "train/episode_score": "Reward",
  "rollout/in_group_std": "Spread of returns in a group",
  "actor/entropy": "Entropy",
  "actor/sft_loss": "Fine-tuning loss",
  "actor/teacher_kl": "KL to the teacher",
  "actor/grad_norm": "Gradient norm",
  "critic/vf_loss": "Value loss",
  "league/elo": "Elo",
  "train/response_length": "Sampled tokens in an episode",
  "rollout/logprob_gap_max": "Log-prob gap, sampler to trainer",
};

export async function curvesPage(params, signal) {
  const keep = addressKeeper(params, signal);
  const [top, time] = [h("div", { class: "stack" }), h("div", { class: "stack" })];
  const charts = chartGrid(params, keep);
  let [runs, drawn] = [[], null];

  const refresh = async () => {
    const { found, missing } = await load(params.getAll("run"));
    const progress = asText([found.map((run) => [run.updated, run.status, run.problems]), missing]);
    if (progress === drawn) return;
    await charts.show(found);
    [runs, drawn] = [found, progress];
    const isAlone = runs.length === 1;
    const findings = [
      title(runs),
      missing.map((message) => notice("bad", message)),
      runs.map(({ name, problems }) => problems.map((problem) => notice("bad", !isAlone && `${name}: `, problem))),
      isAlone ? healthTiles(runs[0]) : runs.map(healthWarnings),
    ];
    top.style.minHeight = charts.element.matches(":hover") ? `${top.offsetHeight}px` : ""; // or the charts would rise
    holdStill(() => patch(top, findings));
    const cards = runs.map((run) => run.time && timeCard(isAlone ? "Seconds in a step" : run.name, run.time));
    patch(time, cards.some(Boolean) && h("h2", {}, "Where the time went"), cards);
  };

  await refresh();
  const table = settings(runs, params, keep);
  const trouble = !isReport && keepFresh(refresh, signal);
  return h("div", { class: "stack" }, top, trouble, charts.element, runs.length > 1 ? [table, time] : [time, table]);
}

/** An overlay goes on without a run that is gone, and says so. */
async function load(names) {
  if (!names.length) throw new Error("The address names no run.");
  const answers = await Promise.allSettled(names.map((run) => get("/api/run", { run })));
  const [found, errors] = [answers.flatMap(({ value }) => value ?? []), answers.flatMap(({ reason }) => reason ?? [])];
  const fatal = errors.find(({ status }) => status !== 404 || !found.length);
  if (fatal) throw fatal;
  return { found, missing: errors.map(({ message }) => message) };
}

function title(runs) {
  if (runs.length !== 1) {
    const entry = (run, index) =>
      h("a", { class: "key", href: link("curves", { run: run.name }) }, swatch(seriesColour(index)), run.name);
    return heading(counted(runs.length, "run"), runs.map(entry));
  }
  const [run] = runs;
  const step = run.step != null && `step ${run.step} of ${run.total_steps ?? "?"}`;
  const best = run.best_step != null && `best at step ${run.best_step}`;
  const facts = [step, best, run.model, run.algorithm, ...run.tags];
  const pages = [
    button("Episodes", link("episodes", { run: run.name })),
    button("Compare steps", run.validated_at != null && link("compare", { first: run.name })),
    run.has_league && button("League", link("league", { run: run.name })),
  ];
  return heading(run.name, [states(run), facts.filter(Boolean).map(asText).join(" · ")], !isReport && pages);
}

/** The charts, with the fields that choose and smooth them. `show(runs)` loads their curves and draws them. */
function chartGrid(params, keep) {
  const [grid, count] = [h("div", { class: "charts" }), h("span", { class: "muted", role: "status" })];
  const trouble = h("div", { hidden: true });
  const most = () => Math.max(CHARTS_AT_A_TIME, Number(params.get("charts")) || 0);
  const choose = (changes) => {
    keep(changes);
    show(wanted).catch((error) => (patch(trouble, notice("bad", error.message)).hidden = false));
  };
  const search = h("input", {
    type: "search",
    placeholder: "kl, critic/, timing_s…",
    value: params.get("metric"),
    oninput: () => choose({ metric: search.value, charts: null }),
  });
  const smoothing = h("input", {
    ...{ type: "range", min: 0, max: 0.98, step: 0.02 },
    value: params.get("smoothing") ?? remembered("smoothing") ?? 0.8,
    oninput: () => draw(),
    onchange: () => keep({ smoothing: remembered("smoothing", smoothing.value) }),
  });
  const more = h("button", { onclick: () => choose({ charts: most() + CHARTS_AT_A_TIME }) });
  let [wanted, loaded, requests] = [[], null, 0];

  async function show(runs) {
    const [request, matches] = [++requests, matchingMetrics((wanted = runs), search.value)];
    const metrics = matches.slice(0, most());
    const metric = metrics.flatMap(withCompanions);
    const curves = await Promise.all(runs.map(({ name }) => get("/api/curves", { run: name, metric })));
    if (request !== requests) return;
    loaded = { runs, curves, metrics };
    const rest = matches.length - metrics.length;
    patch(count, rest > 0 && `${metrics.length} of ${counted(matches.length, "matching metric")}`);
    patch(
      more,
      `Show ${Math.min(rest, CHARTS_AT_A_TIME)} more${rest > CHARTS_AT_A_TIME ? ` of the other ${rest}` : ""}`,
    );
    [more.hidden, trouble.hidden] = [rest === 0, true];
    draw();
  }
  function draw() {
    const { runs, curves, metrics } = loaded;
    const figures = metrics.map((metric) => chart(metric, runs, curves, Number(smoothing.value)));
    const why = search.value.trim() ? "No metric has that in its name." : "No step has finished yet.";
    patch(grid, figures.some(Boolean) ? figures : empty("No curves", why));
  }

  const controls = h(
    "div",
    { class: "row chart-controls" },
    field("Any metric", search),
    field("Smoothing", smoothing),
  );
  const top = h("div", { class: "row spread" }, h("div", { class: "row" }, h("h2", {}, "Curves"), count), controls);
  return { show, element: h("div", { class: "stack" }, top, trouble, grid, more) };
}

function matchingMetrics(runs, wanted) {
  const all = [...new Set(runs.flatMap((run) => run.metrics))].sort();
  if (wanted.trim()) return all.filter((name) => name.toLowerCase().includes(wanted.trim().toLowerCase()));
  const successes = ["val-env", "train"].flatMap((mode) => all.filter((name) => successOf(name)?.mode === mode));
  return [...successes, ...Object.keys(USUAL).filter((name) => all.includes(name))];
}

function successOf(metric) {
  return metric.match(/^(?<mode>val-env|train)\/(?<tag>(?!non-zero)[^/]+)\/success$/)?.groups;
}

function withCompanions(metric) {
  const tag = successOf(metric)?.tag;
  return tag ? [metric, `${metric}_low`, `${metric}_high`, `val-env/${tag}/random_success`] : [metric];
}

function chart(metric, runs, curves, smoothing) {
  const [, low, high, chance] = withCompanions(metric);
  const [success, mode] = [successOf(metric), metric.startsWith("val-") ? "val" : "train"];
  const lines = runs.flatMap(({ name }, index) => {
    const own = curves[index];
    const interval = { low: own[low]?.values, high: own[high]?.values };
    return own[metric]
      ? [{ name, colour: seriesColour(index), ...own[metric], ...interval, smoothing: mode === "val" ? 0 : smoothing }]
      : [];
  });
  const chances = new Set(curves.flatMap((own) => own[chance]?.values.slice(-1) ?? []));
  const tag = runs.flatMap(({ tags }) => tags).find((tag) => tag === metric.split("/")[1]);
  const onPoint = (step, { name }) => (location.hash = link("episodes", { run: name, mode, step, tag }));
  return (
    lines.length > 0 &&
    lineChart({
      id: `chart ${metric}`,
      title: success
        ? `${mode === "val" ? "Validation" : "Training"} success, ${success.tag}`
        : (USUAL[metric] ?? metric),
      note: (success || metric in USUAL) && metric,
      lines,
      levels: [...chances].map((value) => ({ name: "random policy", value })),
      shades: runs.flatMap((run) => run.warnings),
      onPoint: isReport ? null : onPoint,
    })
  );
}
