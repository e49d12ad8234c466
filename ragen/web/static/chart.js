// Curves over steps.

import { extent, plot } from "./axes.js";
import { h, svg } from "./dom.js";
import { number, swatch } from "./parts.js";

const FEW_POINTS = 30;

/**
 * lines: { name, colour, steps, values, low?, high?, smoothing? }.
 * levels: { name, value }, dashed across. shades: { first, last }, stretches of steps.
 */
export function lineChart({ title, note, lines, levels = [], shades = [], height, onStep }) {
  lines = lines.map((line) => ({ ...line, shown: smoothed(line.values, line.smoothing ?? 0) }));
  const stops = [...new Set(lines.flatMap((line) => line.steps))].sort((a, b) => a - b);
  const heights = [
    ...lines.flatMap((line) => [line.values, line.low ?? [], line.high ?? []].flat()),
    ...levels.map((l) => l.value),
  ];
  const draw = (x, y) => [
    shades.map((each) => shade(each, x, y)),
    lines.map((each) => marks(each, x, y)),
    levels.map((each, index) => level(each, index / levels.length, x, y)),
  ];
  const describe = (step) => [h("b", {}, `Step ${step}`), lines.map((line) => reading(line, step))];
  const latest = lines.length === 1 && h("span", { class: "latest" }, number(lines[0].values.at(-1)));
  const caption = h(
    "figcaption",
    {},
    h("div", {}, h("h3", {}, title), h("span", { class: "muted small" }, note)),
    latest,
  );
  const frame = plot({
    label: title,
    across: extent(stops),
    up: extent(heights),
    height,
    draw,
    stops,
    describe,
    onStep,
  });
  return h("figure", { class: "card chart" }, caption, frame);
}

/** An exponential average, corrected so that it does not start from zero. */
function smoothed(values, weight) {
  let [sum, total] = [0, 0];
  return values.map((value) => (sum = sum * weight + value) / (total = total * weight + 1));
}

function marks({ colour, steps, values, shown, low, high, smoothing }, x, y) {
  const across = steps.map((step) => x(step));
  const points = (heights) =>
    outline(across, heights).map((at) => `${across[at].toFixed(1)},${y(heights[at]).toFixed(1)}`);
  const band = () => svg("polygon", { class: "band", points: [...points(low), ...points(high).reverse()].join(" ") });
  return svg(
    "g",
    { style: { color: colour } },
    low?.length === steps.length && high?.length === steps.length && band(),
    smoothing > 0 && svg("polyline", { class: "raw", points: points(values).join(" ") }),
    svg("polyline", { class: "curve", points: points(shown).join(" ") }),
    steps.length < FEW_POINTS &&
      steps.map((step, index) =>
        svg("circle", { class: "point", cx: x(step), cy: y(shown[index]), r: steps.length > 1 ? 2.5 : 4 }),
      ),
  );
}

/** The indices of the lowest and the highest point in each pair of pixel columns. The others would not show. */
function outline(across, heights) {
  const columns = new Map();
  across.forEach((place, at) => {
    const [low, high] = columns.get(place >> 1) ?? [at, at];
    columns.set(place >> 1, [heights[at] < heights[low] ? at : low, heights[at] > heights[high] ? at : high]);
  });
  return [...new Set([...columns.values()].flat())].sort((a, b) => a - b);
}

/** Its label stands a share `back` of the way from the right, so that those of near levels do not meet. */
function level({ name, value }, back, x, y) {
  return svg(
    "g",
    { class: "level" },
    svg("line", { x1: x(x.low), x2: x(x.high), y1: y(value), y2: y(value) }),
    svg(
      "text",
      { x: x(x.high - back * (x.high - x.low)), y: y(value) + (y(value) < 22 ? 13 : -5), "text-anchor": "end" },
      `${name} ${number(value)}`,
    ),
  );
}

function shade({ first, last }, x, y) {
  const [from, to] = [Math.max(first, x.low), Math.min(last, x.high)];
  return (
    from <= to &&
    svg("rect", {
      class: "shade",
      x: x(from),
      width: Math.max(2, x(to) - x(from)),
      y: y(y.high),
      height: y(y.low) - y(y.high),
    })
  );
}

function reading({ name, colour, steps, values, low, high }, step) {
  const index = steps.indexOf(step);
  const interval = low && high && h("span", { class: "muted" }, `${number(low[index])} to ${number(high[index])}`);
  return (
    index >= 0 &&
    h("div", {}, swatch(colour), h("span", { class: "name" }, name), h("b", {}, number(values[index])), interval)
  );
}
