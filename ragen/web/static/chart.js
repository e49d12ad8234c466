// Charts over steps. uPlot draws them; this adds the page's colours, a tooltip, the keyboard and touch.

import { h, patch } from "./dom.js";
import { extent, number, swatch } from "./parts.js";

const HEIGHT = 190;
const FEW_POINTS = 30;
const FONT = "11px Inter, system-ui, sans-serif";
const TICK_GAPS = Array.from({ length: 120 }, (_, at) => Number(`${[1, 2, 5][at % 3]}e${Math.floor(at / 3) - 20}`));
const root = document.documentElement;

/**
 * lines: { name, colour, steps, values, low?, high?, smoothing? }.
 * levels: { name, value, colour? }, dashed across. shades: { first, last }, stretches of steps.
 * `onPoint(step, line)` answers a click, a tap or Enter.
 */
export function lineChart({ id, title, note, lines, levels = [], shades = [], height, onPoint }) {
  const [tables, series, bands] = [[], [], []];
  const tracks = lines.map((line) => ({ ...line, heights: smoothed(line.values, line.smoothing ?? 0) }));
  for (const { name, colour, steps, values, heights, low, high, smoothing } of tracks) {
    const add = (heights, style) => {
      tables.push([steps, heights]);
      return series.push({ spanGaps: true, points: { show: false }, ...style });
    };
    if (low?.length === steps.length && high?.length === steps.length)
      bands.push({ series: [add(high, { width: 0 }), add(low, { width: 0 })], fill: paint(colour, 14) });
    const points = { show: steps.length < FEW_POINTS, size: steps.length > 1 ? 5 : 8, fill: paint(colour) };
    if (smoothing > 0) add(values, { stroke: paint(colour, 22), points }); // a dot is always a value that was logged
    add(heights, { label: name, stroke: paint(colour), width: 2, ...(smoothing > 0 ? {} : { points }) });
  }
  const data = uPlot.join(tables);
  const [first, last] = extent(data[0]);
  const xRange = first < last ? [first, last] : [first - 1, last + 1];
  const yRange = padded(extent([...tables.flatMap(([, heights]) => heights), ...levels.map(({ value }) => value)]));
  const marks = [shades.map((each) => shade(each, xRange)), levels.map((each) => level(each, yRange))];
  const describe = (step, chosen) => [
    h("b", {}, `Step ${step}`),
    tracks.map((track) => reading(track, step, tracks.length > 1 && track === chosen)),
  ];
  const latest = lines.length === 1 && h("span", { class: "latest" }, number(lines[0].values.at(-1)));
  const about = h("div", { class: "row muted small about" }, h("span", {}, note), levels.map(levelKey));
  return h(
    "figure",
    { class: "card chart", id },
    h("figcaption", {}, h("h3", {}, title), latest, about),
    plot({ label: title, data, series, bands, xRange, yRange, height, marks, tracks, describe, onPoint }),
  );
}

/**
 * `chart.data`, `series` and `bands` are uPlot's, and `marks` are elements to lay over the curves. `tracks` are what
 * can be pointed at, each with its `steps` and `heights`. `describe(step, track)` fills the tooltip.
 * Under `patch`, the frame stays and takes over the new chart, so it keeps the focus and goes on following the pointer.
 */
export function plot(chart) {
  const frame = h("div", { class: "plot", tabindex: 0, role: "group", "aria-label": chart.label });
  const tip = h("div", { class: "tip", role: "status" });
  let point = null; // { track, index }
  let pointer = null; // its last event, while it is over the frame
  frame.style.height = `${chart.height ?? HEIGHT}px`;
  frame.classList.toggle("clickable", Boolean(chart.onPoint));

  const pointAt = (wanted) => {
    point = frame.uplot ? wanted : null;
    frame.classList.toggle("pointed", point !== null);
    if (point === null) return;
    const step = point.track.steps[point.index];
    const across = share(step, chart.xRange);
    frame.style.setProperty("--at", `${100 * across}%`);
    frame.style.setProperty("--height", `${100 * share(point.track.heights[point.index], chart.yRange)}%`);
    patch(tip, chart.describe(step, point.track)).classList.toggle("flipped", across > 0.5);
  };
  const follow = (event) => {
    pointer = event;
    pointAt(event && frame.uplot && nearestPoint(chart, frame.uplot.over.getBoundingClientRect(), event));
  };
  const open = () => point && chart.onPoint?.(point.track.steps[point.index], point.track);
  // The width is 0 once the frame has left the page, and uPlot must then drop its listeners on the window.
  const draw = () => {
    const width = frame.clientWidth;
    frame.uplot?.destroy();
    frame.uplot = width ? new uPlot({ ...optionsOf(chart), width }, chart.data, frame) : null;
    frame.uplot?.over.append(h("div", { class: "marks" }, chart.marks, h("div", { class: "cursor" }), tip));
  };
  const takeOver = (fresh) => {
    const [step, name] = [point?.track.steps[point.index], point?.track.name];
    frame.chart = chart = fresh.chart;
    draw();
    const track = chart.tracks.find((track) => track.name === name) ?? chart.tracks[0];
    if (pointer)
      queueMicrotask(() => follow(pointer)); // after uPlot's own, which lays it out
    else pointAt(point && { track, index: nearestIndex(track.steps, step) });
    return frame;
  };

  frame.addEventListener("pointermove", follow);
  frame.addEventListener("pointerleave", () => follow(null));
  frame.addEventListener("blur", () => follow(pointer));
  frame.addEventListener("click", (event) => {
    follow(event); // a finger has not moved over it first
    open();
  });
  frame.addEventListener("keydown", (event) => {
    const next = pointByKey(chart.tracks, point, event);
    if (next) {
      pointer = null;
      pointAt(next);
    } else if (event.key === "Enter" && point) open();
    else return;
    event.preventDefault();
  });
  new ResizeObserver(draw).observe(frame);
  return Object.assign(frame, { chart, takeOver });
}

function optionsOf({ series, bands, xRange, yRange, height = HEIGHT }) {
  const axis = { stroke: paint("var(--muted)"), font: FONT, ticks: { show: false }, incrs: TICK_GAPS };
  return {
    height,
    series: [{}, ...series],
    bands,
    scales: { x: { time: false, range: xRange }, y: { range: yRange } },
    axes: [
      { ...axis, size: 22, grid: { show: false }, values: (_, ticks) => ticks.map(stepLabel) },
      { ...axis, space: 24, grid: { stroke: paint("var(--line)"), width: 1 }, values: (_, ticks) => tickLabels(ticks) },
    ],
    padding: [8, 16, 0, 0],
    legend: { show: false },
    cursor: { show: false },
  };
}

/** On the track that passes closest to the pointer, the nearest step. `box` is the area between the axes. */
function nearestPoint({ tracks, xRange, yRange }, box, { clientX, clientY }) {
  const step = xRange[0] + share(clientX, [box.left, box.right]) * (xRange[1] - xRange[0]);
  const distance = ({ steps, heights }) => {
    const at = Math.max(steps[0], Math.min(steps.at(-1), step));
    const after = Math.max(
      0,
      steps.findIndex((each) => each >= at),
    );
    const before = Math.max(0, after - 1);
    const along = share(at, [steps[before], steps[after]]) || 0;
    const height = heights[before] + along * (heights[after] - heights[before]);
    const [x, y] = [box.left + share(at, xRange) * box.width, box.bottom - share(height, yRange) * box.height];
    return Math.hypot(x - clientX, y - clientY);
  };
  const track = tracks[nearestIndex(tracks.map(distance), 0)];
  return { track, index: nearestIndex(track.steps, step) };
}

function pointByKey(tracks, point, { key, shiftKey }) {
  const { track, index } = point ?? { track: tracks[0], index: tracks[0].steps.length };
  const along = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[key] * (shiftKey ? 10 : 1);
  if (along) return { track, index: Math.max(0, Math.min(track.steps.length - 1, index + along)) };
  const across = { ArrowUp: -1, ArrowDown: 1 }[key];
  if (!across || !point || tracks.length === 1) return null;
  const other = tracks.at((tracks.indexOf(track) + across) % tracks.length);
  return { track: other, index: nearestIndex(other.steps, track.steps[index]) };
}

function nearestIndex(values, wanted) {
  return values.reduce(
    (best, value, at) => (Math.abs(value - wanted) < Math.abs(values[best] - wanted) ? at : best),
    0,
  );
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

/** Values that differ only by rounding count as one, as uPlot would look for ticks between them without end. */
export function padded([low, high]) {
  const isLevel = high - low <= 1e-9 * Math.abs(high);
  const room = (isLevel ? Math.abs(high) || 1 : high - low) * 0.05;
  return [low === 0 ? 0 : low - room, high + room];
}

/** Ticks that lie close together get the digits that tell them apart. */
export function tickLabels(ticks) {
  const usual = ticks.map(number);
  return new Set(usual).size === usual.length ? usual : ticks.map((tick) => String(Number(tick.toPrecision(12))));
}

const stepLabel = (step) => (Number.isInteger(step) && step >= 0 ? step : null);
const share = (value, [low, high]) => Math.max(0, Math.min(1, (value - low) / (high - low)));

/** An exponential average, corrected so that it does not start from zero. */
function smoothed(values, weight) {
  let [sum, total] = [0, 0];
  return values.map((value) => (sum = sum * weight + value) / (total = total * weight + 1));
}

function level({ value, colour = "var(--muted)" }, yRange) {
  return h("div", { class: "level", style: { top: `${100 * (1 - share(value, yRange))}%`, color: colour } });
}

/** A level is named above the chart, where its name can cover no curve. */
function levelKey({ name, value, colour = "var(--muted)" }) {
  return h("span", { class: "level-key" }, h("i", { style: { color: colour } }), `${name} ${number(value)}`);
}

function shade({ first, last }, xRange) {
  const [from, to] = [share(first, xRange), share(last, xRange)];
  const style = { left: `min(${100 * from}%, 100% - 2px)`, width: `max(${100 * (to - from)}%, 2px)` };
  return first <= xRange[1] && last >= xRange[0] && h("div", { class: "shade", style });
}

function reading({ name, colour, steps, values, low, high }, step, isChosen) {
  const index = steps.indexOf(step);
  const interval = low && high && h("span", { class: "muted" }, `${number(low[index])} to ${number(high[index])}`);
  return (
    index >= 0 &&
    h(
      "div",
      { class: isChosen && "chosen" },
      swatch(colour),
      h("span", { class: "name" }, name),
      h("b", {}, number(values[index])),
      interval,
    )
  );
}
