// Small things that the parts of the Play page share.

import { post } from "./api.js";
import { fill, h, link } from "./dom.js";

const OUTCOMES = {
  success: ["Solved", "good"],
  failure: ["Not solved", "bad"],
  max_turn: ["Out of turns", "warn"],
  overflow: ["Out of context", "warn"],
  win: ["Won", "good"],
  draw: ["Drawn", "warn"],
  loss: ["Lost", "bad"],
};

export const gamePath = (id) => `/api/play/games/${encodeURIComponent(id)}`;
export const rounded = (number) => String(Number(number.toFixed(2)));
export const counted = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
export const seatName = (seat) => seat.replace(/^[A-Z]{2,}$/, (name) => name[0] + name.slice(1).toLowerCase());

export async function beginGame(setup) {
  const game = await post("/api/play/games", setup);
  location.hash = link("play", { game: game.id });
}

export function playerName(player) {
  const [, kind, name] = /^(\w+):(.*)$/s.exec(player) ?? [];
  if (kind === "checkpoint") return name.replace("/global_step_", ", step ").replace("/league/", ", league ");
  if (kind === "server") return name.slice(name.indexOf(" ") + 1);
  return name ?? "You";
}

export function opponentsOf({ seat, players }) {
  return [...new Set(Object.entries(players).flatMap(([other, player]) => (other === seat ? [] : playerName(player))))];
}

/** Its words and its tone. */
export function outcomeOf({ outcome, result }) {
  return OUTCOMES[result ?? outcome] ?? ["In play", "accent"];
}

export function field(label, control) {
  return h("label", { class: "field" }, h("span", {}, label), control);
}

export function option(value, label, chosen) {
  return h("option", { value, selected: value === chosen }, label);
}

export function keyHint(key) {
  return h("kbd", { "aria-hidden": "true" }, key);
}

export function problem(error, ...buttons) {
  return h(
    "div",
    { class: "notice bad row spread", role: "alert" },
    h("span", {}, error.message),
    h("span", { class: "row" }, buttons),
  );
}

/** `fill`, after which the keyboard is where it was, or else on what asks for it. */
export function refill(element, ...children) {
  const focused = element.contains(document.activeElement) && document.activeElement.id;
  fill(element, children);
  const wanted = (focused && document.getElementById(focused)) || element.querySelector("[autofocus]");
  wanted?.focus({ preventScroll: true });
}

/** A form that Ctrl+Enter also sends. A double click's second half would land on the next turn's button. */
export function turnForm(send, ...children) {
  const onsubmit = (event) => (event.preventDefault(), send());
  const onclick = (event) => event.detail > 1 && event.target.closest(".primary") && event.preventDefault();
  const onkeydown = (event) => {
    if (event.key === "Enter" && event.repeat) event.preventDefault();
    else if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.currentTarget.requestSubmit();
  };
  return h("form", { class: "stack tight", onsubmit, onclick, onkeydown }, children);
}

/** It opens at once, and is gone once it closes. */
export function showDialog(title, ...content) {
  const dialog = h("dialog", { class: "play-dialog", "aria-label": title, onclose: () => dialog.remove() });
  fill(dialog, h("form", { class: "stack", method: "dialog" }, h("h2", {}, title), content));
  document.querySelector("main").append(dialog);
  dialog.showModal();
}
