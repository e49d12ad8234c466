// The frame of a chart: scales, ticks and a tooltip, drawn again whenever its width changes.

import { fill, h, svg } from "./dom.js";
import { number } from "./parts.js";

const MARGIN = { left: 48, right: 12, top: 8, bottom: 22 };

export function extent(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) [low, high] = [Math.min(low, value), Math.max(high, value)];
  return [low, high];
}

/**
 * `draw(x, y)` gives the marks. `stops` are the steps that the cursor can rest on, in order, `describe(step)` fills
 * the tooltip, and `onStep(step)` answers a click or Enter.
 */
export function plot({ label, across, up, height = 190, draw, stops, describe, onStep }) {
  const [canvas, tip, cursor] = [
    svg("svg", { height }),
    h("div", { class: "tip", role: "status" }),
    h("div", { class: "cursor" }),
  ];
  const frame = h("div", { class: "plot", tabindex: 0, role: "group", "aria-label": label }, canvas, cursor, tip);
  let x;
  let at = null;

  const rest = (index) => {
    at = index === null ? null : Math.max(0, Math.min(stops.length - 1, index));
    frame.classList.toggle("pointed", at !== null);
    if (at === null) return;
    frame.style.setProperty("--at", `${x(stops[at])}px`);
    fill(tip, describe(stops[at])).classList.toggle("flipped", x(stops[at]) > frame.clientWidth / 2);
  };
  frame.addEventListener("pointermove", (event) => {
    const distance = (index) => Math.abs(x(stops[index]) - (event.clientX - left));
    const { left } = frame.getBoundingClientRect();
    rest(stops.reduce((best, _, index) => (distance(index) < distance(best) ? index : best), 0));
  });
  frame.addEventListener("keydown", (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
    if (by) rest((at ?? stops.length) + by * (event.shiftKey ? 10 : 1));
    else if (event.key === "Enter" && at !== null) onStep?.(stops[at]);
    else return;
    event.preventDefault();
  });
  frame.addEventListener("click", () => at !== null && onStep?.(stops[at]));
  for (const leaving of ["pointerleave", "blur"]) frame.addEventListener(leaving, () => rest(null));
  frame.classList.toggle("clickable", Boolean(onStep));

  new ResizeObserver(() => {
    if (!frame.clientWidth) return;
    x = scale(across, MARGIN.left, frame.clientWidth - MARGIN.right);
    const y = scale(padded(up), height - MARGIN.bottom, MARGIN.top);
    fill(canvas, grid(x, y, frame.clientWidth, height), draw(x, y));
  }).observe(frame);
  return frame;
}

function padded([low, high]) {
  const room = (high - low || Math.abs(high) || 1) * 0.05;
  return [low === 0 ? 0 : low - room, high + room];
}

function scale([low, high], from, to) {
  if (low === high) [low, high] = [low - 1, high + 1];
  return Object.assign((value) => from + ((value - low) / (high - low)) * (to - from), { low, high });
}

function ticks({ low, high }, wanted) {
  const power = 10 ** Math.floor(Math.log10((high - low) / wanted));
  const gap = power * [1, 2, 5, 10].find((factor) => (high - low) / (power * factor) <= wanted * 1.001);
  const first = Math.ceil(low / gap);
  return Array.from({ length: Math.floor(high / gap) - first + 1 }, (_, index) =>
    Number(((first + index) * gap).toPrecision(12)),
  );
}

function grid(x, y, width, height) {
  const rows = ticks(y, 6).map((value) => [
    svg("line", { class: "grid", x1: MARGIN.left, x2: width - MARGIN.right, y1: y(value), y2: y(value) }),
    svg("text", { class: "tick", x: MARGIN.left - 7, y: y(value) + 4, "text-anchor": "end" }, number(value)),
  ]);
  const steps = ticks(x, Math.max(2, width / 70)).filter((step) => Number.isInteger(step) && step >= 0);
  return [
    rows,
    steps.map((step) => svg("text", { class: "tick", x: x(step), y: height - 5, "text-anchor": "middle" }, step)),
  ];
}
