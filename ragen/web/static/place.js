// Keeps the reader's place. The address says which view is open, so it can be bookmarked. Where the reader is within
// that view (what is scrolled, unfolded and focused) is noted for each entry of the history, for Back and for a reload.

import { queryOf } from "./dom.js";

const STORE = "ragen.places";
const MOST_PLACES = 200;
const PATIENCE_MS = 10_000;
const main = document.querySelector("main");
const touched = new Set(); // what has been scrolled, folded or unfolded
let entry = null; // of the history, while its page is the one on screen

/** What a page needs beside its address to come back as it was. The page reads and sets its fields. */
export let notes = {};

/**
 * Gives `keep(changes)`, which writes them into `params` and the address without opening the page anew.
 * With `{ isNewView: true }`, Back returns to the view before. Once `signal` aborts, the address is another page's.
 */
export function addressKeeper(params, signal) {
  return (changes, { isNewView = false } = {}) => {
    if (signal?.aborted) return;
    for (const name of Object.keys(changes)) params.delete(name);
    for (const [name, value] of queryOf(changes)) params.append(name, value);
    if (!isNewView) return history.replaceState(history.state, "", addressWith(params));
    leave();
    history.pushState(null, "", addressWith(params));
    entry = currentEntry();
  };
}

const addressWith = (params) => `${location.hash.split("?")[0] || "#/"}${params.size ? "?" : ""}${params}`;

/** Calls `change`, and scrolls so that what is under the pointer stays there. No browser does so at a page's top. */
export function holdStill(change) {
  const hovered = [...main.querySelectorAll(":hover")].at(-1);
  const top = hovered?.getBoundingClientRect().top;
  change();
  if (hovered?.isConnected) scrollBy(0, hovered.getBoundingClientRect().top - top);
}

export function watchPlaces() {
  history.scrollRestoration = "manual"; // the browser would scroll before the page has been built
  for (const type of ["scroll", "toggle"]) main.addEventListener(type, ({ target }) => touched.add(target), true);
  addEventListener("pagehide", note);
}

/** Call this before building a page. It gives the place that was noted for it, if it has been open before. */
export function depart() {
  leave();
  const place = places()[currentEntry()];
  notes = place?.notes ?? {};
  return place;
}

/** Call this once the page is on screen. Parts of it may still be loading, so it tries again as the page grows. */
export function arrive(place, signal) {
  touched.clear();
  entry = currentEntry();
  if (!place) return;
  const watcher = new ResizeObserver(() => restore(place) && stop());
  const stop = () => watcher.disconnect();
  restore(place);
  watcher.observe(main);
  for (const type of ["wheel", "keydown", "pointerdown"]) addEventListener(type, stop, { once: true, signal });
  signal.addEventListener("abort", stop);
  setTimeout(stop, PATIENCE_MS);
}

/** Returns whether all of it could be done. */
function restore({ top, parts, focus }) {
  const reached = parts.map(([selector, open, left, top]) => {
    const element = document.querySelector(selector);
    if (element?.matches("details")) element.open = open;
    element?.scrollTo(left, top);
    return element && Math.abs(element.scrollTop - top) < 1;
  });
  const focused = focus && document.querySelector(focus);
  if (document.activeElement === main) focused?.focus({ preventScroll: true });
  scrollTo(0, top);
  return reached.every(Boolean) && (!focus || focused) && Math.abs(scrollY - top) < 1;
}

function leave() {
  note();
  entry = null;
}

function note() {
  if (!entry) return;
  const part = (element) => [selectorOf(element), element.open, element.scrollLeft, element.scrollTop];
  const active = document.activeElement;
  const place = {
    top: scrollY,
    parts: [...touched].filter((element) => main.contains(element)).map(part),
    focus: active.matches("main :is(a, input, select, .plot)") ? selectorOf(active) : null,
    notes,
  };
  const latest = Object.entries({ ...places(), [entry]: place }).slice(-MOST_PLACES);
  try {
    sessionStorage.setItem(STORE, JSON.stringify(Object.fromEntries(latest)));
  } catch {
    // Where the browser allows no storage, pages open at their top.
  }
}

function places() {
  try {
    return JSON.parse(sessionStorage.getItem(STORE)) ?? {};
  } catch {
    return {};
  }
}

function currentEntry() {
  if (!history.state?.entry) history.replaceState({ ...history.state, entry: `entry ${Math.random()}` }, "");
  return history.state.entry;
}

function selectorOf(element) {
  if (element === main) return "main";
  if (element.id) return `#${CSS.escape(element.id)}`;
  const siblings = [...element.parentElement.children];
  return `${selectorOf(element.parentElement)} > :nth-child(${siblings.indexOf(element) + 1})`;
}
