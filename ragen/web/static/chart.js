// Charts over steps. uPlot draws them; this adds the page's colours, a tooltip and the keyboard.

import { fill, h } from "./dom.js";
import { extent, number, swatch } from "./parts.js";

const FEW_POINTS = 30;
const FONT = "11px Inter, system-ui, sans-serif";
const TICK_GAPS = Array.from({ length: 120 }, (_, at) => Number(`${[1, 2, 5][at % 3]}e${Math.floor(at / 3) - 20}`));
const root = document.documentElement;

/**
 * lines: { name, colour, steps, values, low?, high?, smoothing? }.
 * levels: { name, value }, dashed across. shades: { first, last }, stretches of steps.
 */
export function lineChart({ title, note, lines, levels = [], shades = [], height, onStep }) {
  const [tables, series, bands] = [[], [], []];
  for (const { name, colour, steps, values, low, high, smoothing = 0 } of lines) {
    const add = (heights, style) => {
      tables.push([steps, heights]);
      return series.push({ spanGaps: true, points: { show: false }, ...style });
    };
    if (low?.length === steps.length && high?.length === steps.length)
      bands.push({ series: [add(high, { width: 0 }), add(low, { width: 0 })], fill: paint(colour, 14) });
    if (smoothing > 0) add(values, { stroke: paint(colour, 22) });
    const points = { show: steps.length < FEW_POINTS, size: steps.length > 1 ? 5 : 8, fill: paint(colour) };
    add(smoothed(values, smoothing), { label: name, stroke: paint(colour), width: 2, points });
  }
  const data = uPlot.join(tables);
  const [first, last] = extent(data[0]);
  const xRange = first < last ? [first, last] : [first - 1, last + 1];
  const yRange = padded(extent([...tables.flatMap(([, heights]) => heights), ...levels.map(({ value }) => value)]));
  const marks = [
    shades.map((each) => shade(each, xRange)),
    levels.map((each, index) => level(each, index / levels.length, yRange)),
  ];
  const describe = (at) => [h("b", {}, `Step ${data[0][at]}`), lines.map((line) => reading(line, data[0][at]))];
  const latest = lines.length === 1 && h("span", { class: "latest" }, number(lines[0].values.at(-1)));
  return h(
    "figure",
    { class: "card chart" },
    h("figcaption", {}, h("div", {}, h("h3", {}, title), h("span", { class: "muted small" }, note)), latest),
    plot({ label: title, data, series, bands, xRange, yRange, height, marks, describe, onStep }),
  );
}

/**
 * `data`, `series` and `bands` are uPlot's, and `marks` are elements to lay over the curves.
 * `describe(index)` fills the tooltip, and `onStep(step)` answers a click or Enter.
 */
export function plot({ label, data, series, bands, xRange, yRange, height = 190, marks, describe, onStep }) {
  const [steps, tip] = [data[0], h("div", { class: "tip", role: "status" })];
  const frame = h("div", { class: "plot", tabindex: 0, role: "group", "aria-label": label });
  frame.style.height = `${height}px`;
  frame.classList.toggle("clickable", Boolean(onStep));
  let at = null;

  const pointAt = (index) => {
    at = index;
    frame.classList.toggle("pointed", at !== null);
    if (at === null) return;
    const left = frame.uplot.valToPos(steps[at], "x");
    frame.style.setProperty("--at", `${left}px`);
    fill(tip, describe(at)).classList.toggle("flipped", left > frame.uplot.over.clientWidth / 2);
  };
  const axis = { stroke: paint("var(--muted)"), font: FONT, ticks: { show: false }, incrs: TICK_GAPS };
  const options = {
    series: [{}, ...series],
    bands,
    scales: { x: { time: false, range: xRange }, y: { range: yRange } },
    axes: [
      { ...axis, size: 22, grid: { show: false }, values: (_, ticks) => ticks.map(stepLabel) },
      { ...axis, space: 24, grid: { stroke: paint("var(--line)"), width: 1 }, values: (_, ticks) => ticks.map(number) },
    ],
    padding: [8, 16, 0, 0],
    legend: { show: false },
    cursor: { x: false, y: false, points: { show: false }, drag: { x: false, click() {} } },
    hooks: { setCursor: [({ cursor }) => pointAt(cursor.idx ?? null)] },
  };

  const openStep = () => at !== null && onStep?.(steps[at]);
  frame.addEventListener("click", openStep);
  frame.addEventListener("blur", () => pointAt(null));
  frame.addEventListener("keydown", (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    if (by) pointAt(Math.max(0, Math.min(steps.length - 1, (at ?? steps.length) + by * (event.shiftKey ? 10 : 1))));
    else if (event.key === "Enter" && at !== null) openStep();
    else return;
    event.preventDefault();
  });
  // The width is 0 once the frame has left the page, and uPlot must then drop its listeners on the window.
  new ResizeObserver(() => {
    const width = frame.clientWidth;
    frame.uplot?.destroy();
    frame.uplot = width ? new uPlot({ ...options, width, height }, data, frame) : null;
    frame.uplot?.over.append(h("div", { class: "marks" }, marks, h("div", { class: "cursor" }), tip));
  }).observe(frame);
  return frame;
}

/** A canvas knows no CSS variables, so this gives uPlot a function that looks the colour up in the present theme. */
export function paint(colour, percent = 100) {
  const css = `color-mix(in srgb, ${colour} ${percent}%, transparent)`;
  return () => {
    if (!resolved.has(css)) {
      const probe = root.appendChild(h("i", { style: { color: css } }));
      resolved.set(css, getComputedStyle(probe).color);
      probe.remove();
    }
    return resolved.get(css);
  };
}

const resolved = new Map();
new MutationObserver(() => {
  resolved.clear();
  for (const frame of document.querySelectorAll(".plot")) frame.uplot?.redraw(false);
}).observe(root, { attributeFilter: ["data-theme"] });

export function padded([low, high]) {
  const room = (high - low || Math.abs(high) || 1) * 0.05;
  return [low === 0 ? 0 : low - room, high + room];
}

const stepLabel = (step) => (Number.isInteger(step) && step >= 0 ? step : null);
const share = (value, [low, high]) => Math.max(0, Math.min(1, (value - low) / (high - low)));

/** An exponential average, corrected so that it does not start from zero. */
function smoothed(values, weight) {
  let [sum, total] = [0, 0];
  return values.map((value) => (sum = sum * weight + value) / (total = total * weight + 1));
}

/** Its label stands a share `back` of the way from the right, so that those of near levels do not meet. */
function level({ name, value }, back, yRange) {
  const style = { top: `${100 * (1 - share(value, yRange))}%`, "padding-right": `${100 * back}%` };
  const label = h("span", { class: share(value, yRange) < 0.88 && "above" }, `${name} ${number(value)}`);
  return h("div", { class: "level", style }, label);
}

function shade({ first, last }, xRange) {
  const [from, to] = [share(first, xRange), share(last, xRange)];
  const style = { left: `min(${100 * from}%, 100% - 2px)`, width: `max(${100 * (to - from)}%, 2px)` };
  return first <= xRange[1] && last >= xRange[0] && h("div", { class: "shade", style });
}

function reading({ name, colour, steps, values, low, high }, step) {
  const index = steps.indexOf(step);
  const interval = low && high && h("span", { class: "muted" }, `${number(low[index])} to ${number(high[index])}`);
  return (
    index >= 0 &&
    h("div", {}, swatch(colour), h("span", { class: "name" }, name), h("b", {}, number(values[index])), interval)
  );
}
