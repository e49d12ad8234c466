// One validation task, followed across training.

import { get } from "./api.js";
import { lineChart } from "./chart.js";
import { sideBySide } from "./column.js";
import { h, link, patch } from "./dom.js";
import { damageNotice, episodeLink, searchOn } from "./episodes.js";
import { badge, counted, empty, heading, keepFresh, mean, number, numberCell, seriesColour, table } from "./parts.js";

const SIDE_BY_SIDE = 6;
const PAINTING_MS = 200; // the long search waits for this, so as not to slow the first frame

/** It opens on a few validations, since a long run has many. It then reads the others, and later any that are new. */
export async function taskPage(params, signal) {
  const { run, tag, seed } = Object.fromEntries(params);
  const [about, content] = [h("span", { role: "status", "aria-busy": "true" }), h("div", { class: "stack" })];
  const savedSteps = async () => (await get("/api/saved", { run })).steps.val;
  const search = async (places) => {
    const [query, parts] = [{ run, mode: "val", tag, seed, player: "learner" }, []];
    await Promise.all(places.map((at) => searchOn({ ...query, ...at }, Infinity, (part) => parts.push(part), signal)));
    return parts;
  };
  const columns = h("div", { class: "stack" });
  let [shown, found, newest] = [[], [], null];

  const draw = async (parts) => {
    const rows = parts.flatMap(({ rows }) => rows);
    const steps = [...Map.groupBy(rows, ({ step }) => step)].sort(([a], [b]) => a - b);
    if (shown.length < Math.min(SIDE_BY_SIDE, steps.length)) {
      shown = await firstTries(run, evenlySpaced(steps));
      patch(columns, sideBySide(shown, caption));
    }
    const nothing = newest !== null && empty("No validation has this task");
    patch(about, newest === null ? "Reading the validations of " : `${counted(steps.length, "validation")} of `);
    patch(content, damageNotice(parts), steps.length ? history(run, steps, columns) : nothing);
  };
  const refresh = async () => {
    const saved = await savedSteps();
    const unread = newest === null ? [{ from_step: saved.at(-1) }] : saved.filter((step) => step > newest).map(atStep);
    if (!unread.length) return;
    [found, newest] = [[...found, ...(await search(unread))], saved.at(-1) ?? -1];
    await draw(found);
    about.ariaBusy = "false";
  };

  await draw(await search(evenlySpaced(await savedSteps()).map(atStep)));
  const whose = h("a", { href: link("curves", { run }) }, run);
  const title = heading(`${tag}, task ${seed}`, h("span", {}, about, whose));
  return h("div", { class: "stack" }, title, keepFresh(refresh, signal, PAINTING_MS), content);
}

const atStep = (step) => ({ step });
const caption = ({ step, reward }) => [`Step ${step}`, `reward ${number(reward)}`];

function evenlySpaced(all) {
  const length = Math.min(SIDE_BY_SIDE, all.length);
  return Array.from({ length }, (_, index) => all[Math.round((index * (all.length - 1)) / (length - 1 || 1))]);
}

async function firstTries(run, steps) {
  const load = ([, [{ mode, step, line }]]) => get("/api/episode", { run, mode, step, line });
  return (await Promise.allSettled(steps.map(load))).flatMap(({ value }) => value ?? []);
}

function history(run, steps, columns) {
  const scored = steps.filter(([, tries]) => meanReward(tries) !== null);
  const line = {
    name: "reward",
    colour: seriesColour(0),
    steps: scored.map(([step]) => step),
    values: scored.map(([, tries]) => meanReward(tries)),
  };
  const onPoint = (wanted) => (location.hash = episodeLink(run, steps.find(([step]) => step === wanted)[1][0]));
  return [
    scored.length > 0 && lineChart({ title: "Reward on this task", lines: [line], height: 130, onPoint }),
    columns,
    table(
      ["Validation", "Outcomes", "#Reward", "Summary"],
      h(
        "tbody",
        {},
        steps.map((each) => row(run, each)),
      ),
    ),
  ];
}

/** An unscored episode has no reward. */
const meanReward = (tries) => mean(tries.flatMap(({ reward }) => reward ?? []));

function row(run, [step, tries]) {
  const outcomes = [...Map.groupBy(tries, ({ outcome }) => outcome)].map(([outcome, { length }]) => [
    tries.length > 1 && ` ${length} `,
    badge(outcome),
  ]);
  const open = h("a", { class: "open", href: episodeLink(run, tries[0]) }, `Step ${step}`);
  return h(
    "tr",
    {},
    h("td", {}, open),
    h("td", {}, outcomes),
    numberCell(meanReward(tries)),
    h("td", { class: "mono muted preview" }, tries[0].preview),
  );
}
