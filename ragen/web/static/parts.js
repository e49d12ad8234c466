// Small pieces that several pages share.

import { get } from "./api.js";
import { h, link } from "./dom.js";
import { addressKeeper } from "./place.js";

const TONES = { success: "good", error: "bad", overflow: "warn", running: "accent", finished: "good" };
const REFRESH_MS = 3000;

export function number(value) {
  if (typeof value !== "number") return "–";
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-3 || size >= 1e7)) return value.toExponential(1);
  const digits = size >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 };
  return value.toLocaleString("en", { ...digits, roundingMode: "halfEven" }); // as Python does, on the console
}

export function extent(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) [low, high] = [Math.min(low, value), Math.max(high, value)];
  return [low, high];
}

export const signed = (value) => (value > 0 ? "+" : "") + number(value);
export const mean = (values) => (values.length ? values.reduce((sum, value) => sum + value) / values.length : null);
export const isScored = ({ outcome }) => outcome !== "error" && outcome !== "unscored";
export const isOpponent = ({ player }) => (player ?? "learner") !== "learner";
export const newestFirst = (runs) => runs.toSorted((a, b) => b.updated - a.updated);
export const firstLine = (text) => text.trim().split("\n", 1)[0];
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value ?? null));
export const seriesColour = (index) => `var(--series-${index % 8})`;

export function duration(seconds) {
  const [size, unit] = [
    [86400, "d"],
    [3600, "h"],
    [60, "min"],
  ].find(([size]) => seconds >= 1.5 * size) ?? [1, "s"];
  return `${(seconds / size).toLocaleString("en", { maximumSignificantDigits: 2 })} ${unit}`;
}

export const badge = (word, tone = TONES[word]) => h("span", { class: `badge ${tone ?? ""}` }, word?.replace("_", " "));
export const keptBadge = (kept) => kept != null && badge(kept ? "trained on" : "left out", kept ? "accent" : "");
/** An opponent's episodes never reach the rollout filter. */
export const trainingBadge = (episode) => (isOpponent(episode) ? badge("opponent") : keptBadge(episode.kept));
export const swatch = (colour) => h("span", { class: "swatch", style: { background: colour } });
export const notice = (tone, ...content) => h("p", { class: `notice ${tone}` }, content);
export const empty = (title, ...advice) => h("div", { class: "empty" }, h("h2", {}, title), h("p", {}, advice));
export const field = (label, input) => h("label", { class: "field" }, h("span", {}, label), input);
export const button = (label, href, attributes) => h("a", { class: "button", href, ...attributes }, label);

/** `options` are values, or pairs of a value and its label. A `chosen` value that is not among them is added. */
export function select(attributes, options, chosen) {
  const pairs = options.map((each) => [each].flat().map(String));
  const wanted = String(chosen ?? "");
  if (wanted && !pairs.some(([value]) => value === wanted)) pairs.push([wanted]);
  const option = ([value, label = value]) => h("option", { value, selected: value === wanted }, label);
  return h("select", attributes, pairs.map(option));
}

export function heading(title, about, ...actions) {
  const words = h("div", {}, h("h1", {}, title), h("div", { class: "row muted" }, about));
  return h("div", { class: "row spread" }, words, h("div", { class: "row" }, actions));
}

/** A label that starts with # heads a column of numbers. A click on a row follows its `a.open`. */
export function table(labels, body) {
  const head = labels.map((label) => h("th", { class: label[0] === "#" && "number" }, label.replace(/^#/, "")));
  const onclick = (event) => {
    if (event.target.closest("a, input, label") || String(getSelection())) return;
    const opener = event.target.closest("tr")?.querySelector("a.open");
    opener?.focus({ preventScroll: true }); // so that Back returns to this row
    opener?.click();
  };
  return h("div", { class: "card flush" }, h("table", { onclick }, h("thead", {}, h("tr", {}, head)), body));
}

export const numberCell = (value) => h("td", { class: "number" }, typeof value === "string" ? value : number(value));

/**
 * A field that opens `page` for another of the runs that `offered(listing)` gives, and the run that is open.
 * If the address names none, the first on offer is written into it, so that a bookmark stays with that run.
 */
export async function runChooser(page, params, offered, signal) {
  const names = offered(await get("/api/runs")).map(({ name }) => name);
  const run = params.get("run") ?? names[0];
  addressKeeper(params, signal)({ run });
  const onchange = (event) => (location.hash = link(page, { run: event.target.value }));
  return { run, chooser: select({ id: "run", onchange, "aria-label": "Run" }, names.toSorted(), run) };
}

/** Calls `refresh` every few seconds while the page is open and in sight. A failure shows until the next success. */
export function keepFresh(refresh, signal, firstWait = REFRESH_MS) {
  const trouble = h("p", { class: "notice bad", role: "alert", hidden: true });
  const again = async () => {
    if (signal.aborted) return;
    try {
      if (!document.hidden) await refresh();
      trouble.hidden = true;
    } catch (error) {
      Object.assign(trouble, { hidden: false, textContent: error.message });
    }
    setTimeout(again, REFRESH_MS);
  };
  setTimeout(again, firstWait);
  return trouble;
}
