// Where each step's time went.

import { padded, paint, plot } from "./chart.js";
import { h } from "./dom.js";
import { duration, extent, seriesColour, swatch } from "./parts.js";

// The first seven have a colour each, the same in every run. The others are grey.
const NAMES = {
  gen: "Rollouts",
  update_actor: "Actor update",
  testing: "Validation",
  update_critic: "Critic update",
  old_log_prob: "Old log-probs",
  ref: "Reference model",
  save_checkpoint: "Checkpoints",
  other: "Everything else",
  values: "Values",
  teacher: "Teacher",
  adv: "Advantages",
  model_rewards: "Model rewards",
  publish: "Sending weights",
  probe: "Log-prob probe",
  collapse: "Collapse monitor",
  matches: "Matches",
  league: "League",
};
const GREY = 7;

function colourOf(phase) {
  const index = Object.keys(NAMES).indexOf(phase);
  return seriesColour(index < 0 ? GREY : Math.min(index, GREY));
}

export function timeCard(title, { bars, phases }) {
  const parts = Object.entries(phases)
    .sort(([, a], [, b]) => b.total - a.total)
    .map(([key, spent]) => ({ ...spent, name: NAMES[key] ?? key, colour: colourOf(key) }));
  const whole = parts.reduce((sum, part) => sum + part.total, 0);
  const below = (bar, count) => parts.slice(0, count).reduce((sum, part) => sum + part.per_step[bar], 0);
  const middles = bars.map(([first, last]) => (first + last) / 2);

  // Each phase's bar reaches from zero to the top of its part. The tallest is drawn first, and the others over it.
  const tops = parts.map((_, index) => bars.map((_, bar) => below(bar, index + 1))).reverse();
  const style = { paths: uPlot.paths.bars({ size: [0.85] }), width: 0, points: { show: false } };
  const series = parts.map(({ colour }) => ({ ...style, fill: paint(colour) })).reverse();
  const describe = (middle) => {
    const bar = middles.indexOf(middle);
    const [first, last] = bars[bar];
    const line = ({ name, colour, per_step }) =>
      per_step[bar] > 0 &&
      h("div", {}, swatch(colour), h("span", { class: "name" }, name), h("b", {}, duration(per_step[bar])));
    return [h("b", {}, first === last ? `Step ${first}` : `Steps ${first} to ${last}, on average`), parts.map(line)];
  };
  const xRange = [bars[0][0] - 0.5, bars.at(-1)[1] + 0.5];
  const yRange = padded([0, extent(tops[0])[1]]);
  const share = ({ name, colour, total }) =>
    h(
      "div",
      {},
      swatch(colour),
      h("span", { class: "name" }, name),
      h("span", { class: "muted" }, duration(total)),
      h("b", {}, `${((100 * total) / (whole || 1)).toFixed(1)}%`),
    );

  const caption = h(
    "figcaption",
    {},
    h("h3", {}, title),
    h("span", { class: "muted small about" }, `${duration(whole)} in all`),
  );
  const tracks = [{ steps: middles, heights: tops[0] }];
  const frame = plot({ label: title, data: [middles, ...tops], series, xRange, yRange, tracks, describe });
  return h(
    "figure",
    { class: "card chart" },
    caption,
    h("div", { class: "time" }, frame, h("div", { class: "shares" }, parts.map(share))),
  );
}
