// One validation task, followed across training.

import { get } from "./api.js";
import { lineChart } from "./chart.js";
import { column, columns, sharedStart } from "./column.js";
import { fill, h, link } from "./dom.js";
import { episodeLink, searchOn } from "./episodes.js";
import { badge, counted, empty, heading, mean, notice, number, numberCell, seriesColour, table } from "./parts.js";

const SIDE_BY_SIDE = 6;

export async function taskPage(params, signal) {
  const { run, tag, seed } = Object.fromEntries(params);
  const [about, content] = [h("span", { role: "status" }), h("div", { class: "stack" })];
  const page = h(
    "div",
    { class: "stack" },
    heading(`${tag}, task ${seed}`, [about, h("a", { href: link("curves", { run }) }, run)]),
    content,
  );
  const rows = [];
  return new Promise((resolve, reject) => {
    const found = async (part, next) => {
      rows.push(...part.filter(({ player }) => (player ?? "learner") === "learner"));
      const steps = next ? [] : [...Map.groupBy(rows, ({ step }) => step)].reverse();
      if (!next) fill(content, steps.length ? await history(run, steps) : empty("No validation has this task"));
      fill(about, next ? `Searching step ${next.from_step}… ` : `${counted(steps.length, "validation")} of `);
      resolve(page);
    };
    searchOn({ run, mode: "val", tag, seed }, Infinity, found, signal).catch((error) => {
      fill(content, notice("bad", error.message));
      reject(error);
    });
  });
}

async function history(run, steps) {
  const line = {
    name: "reward",
    colour: seriesColour(0),
    steps: steps.map(([step]) => step),
    values: steps.map(([, tries]) => mean(tries.map(({ reward }) => reward))),
  };
  const onStep = (wanted) => (location.hash = episodeLink(run, steps.find(([step]) => step === wanted)[1][0]));
  const count = Math.min(SIDE_BY_SIDE, steps.length);
  const spaced = Array.from(
    { length: count },
    (_, index) => steps[Math.round((index * (steps.length - 1)) / (count - 1 || 1))][1][0],
  );
  const loaded = await Promise.allSettled(
    spaced.map(({ mode, step, line }) => get("/api/episode", { run, mode, step, line })),
  );
  const episodes = loaded.flatMap(({ value }) => value ?? []);
  return [
    lineChart({ title: "Reward on this task", lines: [line], height: 130, onStep }),
    episodes.length > 0 && sharedStart(episodes[0]),
    columns(
      episodes.map((episode) => column(run, episode, `Step ${episode.step}`, `reward ${number(episode.reward)}`)),
    ),
    table(
      ["Validation", "Outcomes", "#Reward", "Actions"],
      h(
        "tbody",
        {},
        steps.map((each, index) => row(run, each, line.values[index])),
      ),
    ),
  ];
}

function row(run, [step, tries], reward) {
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
    numberCell(reward),
    h("td", { class: "mono muted preview" }, tries[0].preview),
  );
}
