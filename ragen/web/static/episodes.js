// The episodes of a run or an evaluation, filtered, from the newest step back.

import { get } from "./api.js";
import { fill, h, link, onKeys, patch } from "./dom.js";
import { filterForm } from "./filters.js";
import {
  badge,
  counted,
  empty,
  heading,
  isOpponent,
  isScored,
  keepFresh,
  mean,
  newestFirst,
  notice,
  number,
  numberCell,
  runChooser,
  table,
  trainingBadge,
} from "./parts.js";
import { addressKeeper, notes } from "./place.js";

const ROWS = 50;
const TYPING_MS = 250;

export async function episodesPage(params, signal) {
  const withEpisodes = ({ runs, evaluations }) =>
    [runs.filter(({ step }) => step != null), evaluations].flatMap(newestFirst);
  const { run, chooser } = await runChooser("episodes", params, withEpisodes, signal);
  if (!run) return empty("No episodes yet", "They appear once a run has finished a step.");
  let saved = await get("/api/saved", { run });
  const keep = addressKeeper(params, signal);
  keep({ mode: params.get("mode") ?? (saved.steps.train.length || !saved.steps.val.length ? "train" : "val") });
  const steps = () => saved.steps[params.get("mode")] ?? [];
  const [about, found] = [h("span"), h("div", { class: "stack" })];
  let [searching, timer] = [new AbortController(), null];

  // The list stays as it is while a run goes on, and through Back and a reload. `notes.newest` is its first step.
  const search = async () => {
    searching.abort();
    const own = AbortSignal.any([signal, (searching = new AbortController()).signal]);
    const query = { ...filters.read(), run, mode: params.get("mode") };
    notes.newest ??= steps().at(-1);
    query.from_step ??= query.step == null ? notes.newest : null;
    describe();
    found.ariaBusy = "true";
    const step = saved.is_evaluation ? 0 : query.step;
    const isSaved = step == null || steps().includes(Number(step));
    const parts = isSaved
      ? await Promise.all([
          step != null && overview({ ...query, step }).catch(() => null),
          results(query, saved, params, keep, own),
        ])
      : notSaved(query, steps());
    if (!own.aborted) fill(found, parts).ariaBusy = null;
  };
  const searchAnew = () => {
    if (signal.aborted) return;
    notes.newest = undefined;
    search();
  };
  const filters = filterForm(params, saved, (name, value, isTyped) => {
    keep({ [name]: value, rows: null }, { isNewView: !isTyped });
    clearTimeout(timer);
    found.ariaBusy = "true";
    searching.abort();
    timer = setTimeout(searchAnew, isTyped ? TYPING_MS : 0);
  });
  const describe = () => {
    const [all, isPinned] = [steps(), !params.has("step") && !params.has("from_step")];
    const newer = all.filter((step) => step > notes.newest).length;
    const range = all.length
      ? `Saved at ${counted(all.length, "step")}, from ${all[0]} to ${all.at(-1)}`
      : "None are saved";
    const showNewer = h("button", { class: "inline", onclick: searchAnew }, `Show ${counted(newer, "newer step")}`);
    const evaluation = h("a", { href: link("evaluation", { run }) }, "Its scores");
    patch(
      about,
      saved.is_evaluation ? ["An evaluation · ", evaluation] : [range, isPinned && newer > 0 && [" · ", showNewer]],
    );
  };
  const trouble = keepFresh(async () => {
    const hasAny = () => (params.has("step") ? steps().includes(Number(params.get("step"))) : steps().length > 0);
    const fresh = await get("/api/saved", { run });
    const hadAny = hasAny();
    saved = fresh;
    if (!hadAny && hasAny()) searchAnew();
    else if (!signal.aborted) describe();
  }, signal);

  const toStep = (step) =>
    step !== undefined &&
    (location.hash = link("episodes", { ...Object.fromEntries(params), step, from_step: null, rows: null }));
  const here = () => params.get("step") ?? Infinity;
  onKeys(
    {
      "[": () => toStep(steps().findLast((step) => step < here())),
      "]": () => toStep(steps().find((step) => step > here())),
    },
    signal,
  );

  await search();
  return h("div", { class: "stack" }, heading("Episodes", about, chooser), trouble, filters.form, found);
}

function notSaved(query, steps) {
  const nearest = [steps.findLast((step) => step < query.step), steps.find((step) => step > query.step)];
  const filters = { ...query, player: query.player === "learner" ? null : query.player };
  const offer = (step) =>
    step != null && [" ", h("a", { href: link("episodes", { ...filters, step }) }, `Open step ${step}.`)];
  const key = query.mode === "val" ? "trainer.test_freq" : "trainer.save_episodes_freq";
  return empty(
    `No episodes of step ${query.step} are saved`,
    `A run saves them every ${key} steps.`,
    nearest.map(offer),
  );
}

/** Calls `found(part)` with each answer of a search, until `enough` rows are in. Returns where to go on. */
export async function searchOn(query, enough, found, signal) {
  let next = {};
  while (next && enough > 0 && !signal.aborted) {
    const part = await get("/api/episodes", { ...query, ...next, limit: Math.min(enough, 1000) });
    [next, enough] = [part.next, enough - part.rows.length];
    found(part);
  }
  return next;
}

/** What the answers of a search have left out. */
export function damageNotice(parts) {
  const [count, named] = [
    parts.reduce((sum, { damaged }) => sum + damaged, 0),
    parts.flatMap(({ damage }) => damage).slice(0, 3),
  ];
  const others = count > named.length ? `, and ${count - named.length} more` : "";
  return count > 0 && notice("warn", `Left out, as damaged or half-written: ${named.join(", ")}${others}.`);
}

export const episodeLink = (run, { mode, step, line }) => link("episode", { run, mode, step, line });

/** A link to the list that an episode is in. */
export function whence({ run, mode, step, is_evaluation }) {
  if (is_evaluation) return h("a", { href: link("episodes", { run }) }, run);
  const when = `${mode === "val" ? "validation" : "training"} step ${step}`;
  return h("a", { href: link("episodes", { run, mode, step }) }, `${run}, ${when}`);
}

/** It shows once the first part is in, while the search goes on. The address says how many rows are open. */
function results(query, { is_evaluation }, params, keep, signal) {
  const columns = { step: !is_evaluation, kept: query.mode === "train" };
  const labels = [
    "Episode",
    columns.step && "#Step",
    "Outcome",
    "#Reward",
    "#Turns",
    "Tag",
    "Group",
    columns.kept && "Filter",
    "Summary",
  ];
  const [body, damage, status] = [h("tbody"), h("div", { hidden: true }), h("span", { role: "status" })];
  const button = h("button", { hidden: true, onclick: () => showMore() }, "Show more");
  const footer = h("div", { class: "row muted" }, button, status);
  const list = h("div", { class: "stack" }, damage, table(labels.filter(Boolean), body), footer);
  const { promise, resolve } = Promise.withResolvers();
  const parts = [];
  let onward = {};

  const found = (part) => {
    parts.push(part);
    body.append(...part.rows.map((episode) => row(query.run, episode, columns)));
    damage.hidden = !fill(damage, damageNotice(parts)).hasChildNodes();
    fill(status, part.next && `Searching step ${part.next.from_step}…`);
    resolve(list);
  };
  const load = async (count) => {
    status.ariaBusy = "true";
    try {
      onward = await searchOn({ ...query, ...onward }, count, found, signal);
      button.hidden = !onward;
      fill(status, body.rows.length ? counted(body.rows.length, "episode") : "No episode matches.");
    } catch (error) {
      fill(status, notice("bad", error.message));
    }
    status.ariaBusy = "false";
    resolve(list);
  };
  const showMore = () => {
    if (status.ariaBusy === "true" || signal.aborted) return;
    keep({ rows: body.rows.length + ROWS });
    load(ROWS);
  };
  load(Math.max(ROWS, Math.floor(params.get("rows")) || 0));
  return promise;
}

function row(run, episode, columns) {
  const { mode, step, line, group, tag, seat, player } = episode;
  return h(
    "tr",
    {},
    h("td", {}, h("a", { class: "open", href: episodeLink(run, episode) }, `Episode ${line}`)),
    columns.step && numberCell(String(step)),
    h("td", { class: "unbroken" }, badge(episode.outcome), episode.cut_off && [" ", badge("cut off", "warn")]),
    numberCell(episode.reward),
    numberCell(episode.turns),
    h("td", { class: "unbroken" }, tag, seat && h("span", { class: "muted small" }, ` ${seat}, ${player}`)),
    h("td", {}, h("a", { href: link("group", { run, mode, step, group }) }, `Group ${group}`)),
    columns.kept && h("td", {}, trainingBadge(episode)),
    h("td", { class: "mono muted preview" }, episode.preview),
  );
}

/** The step's groups, with a square for each episode. */
async function overview({ run, mode, step }) {
  const episodes = (await get("/api/step", { run, mode, step })).filter((episode) => !isOpponent(episode));
  const groups = [...Map.groupBy(episodes, ({ group }) => group)];
  if (groups.length === episodes.length) return null;
  const isKept = (members) => members.some(({ kept }) => kept !== false);
  const chip = ([group, members]) => {
    const squares = members.map(({ outcome, score }) =>
      h("i", { class: `dot ${outcome}`, title: `${outcome}, ${number(score)}` }),
    );
    const about = h(
      "span",
      { class: "row spread small" },
      h("b", {}, `Group ${group}`),
      `mean ${number(mean(members.filter(isScored).map(({ score }) => score)))}`,
    );
    const attributes = {
      class: `chip ${isKept(members) ? "" : "dropped"}`,
      href: link("group", { run, mode, step, group }),
    };
    return h("a", attributes, about, h("span", { class: "dots" }, squares));
  };
  const kept = groups.filter(([, members]) => isKept(members)).length;
  const title =
    mode === "train"
      ? `The filter kept ${kept} of ${counted(groups.length, "group")}`
      : counted(groups.length, "group");
  const hollow = episodes.some(({ outcome }) => outcome === "unscored") && "A hollow one has no score. ";
  const key = h(
    "span",
    { class: "muted small" },
    "A green square is a success. ",
    hollow,
    mode === "train" && "A dashed group was left out.",
  );
  return h(
    "section",
    { class: "card stack tight" },
    h("div", { class: "row spread" }, h("h2", {}, title), key),
    h("div", { class: "chips" }, groups.map(chip)),
  );
}
