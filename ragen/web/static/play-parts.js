// Small things that the parts of the Play page share.

import { drawBoard } from "./boards.js";
import { fill, h } from "./dom.js";

export const PERSON = "person";
export const ARROWS = {
  ArrowUp: { sign: "↑", names: ["up", "north"], by: [-1, 0] },
  ArrowLeft: { sign: "←", names: ["left", "west"], by: [0, -1] },
  ArrowDown: { sign: "↓", names: ["down", "south"], by: [1, 0] },
  ArrowRight: { sign: "→", names: ["right", "east"], by: [0, 1] },
};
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
export const seatName = (seat) => seat.replace(/^[A-Z]{2,}$/, (name) => name[0] + name.slice(1).toLowerCase());
export const isBot = (player) => player.startsWith("bot:");
export const isModel = (player) => player !== PERSON && !isBot(player);

/** The address and the model of a typed server, or null for any other player. */
export function serverOf(player) {
  const [, address, model] = /^server:(\S*) (.*)$/s.exec(player) ?? [];
  return address ? { address, model } : null;
}

export function playerName(player) {
  const [, kind, name] = /^(\w+):(.*)$/s.exec(player) ?? [];
  if (kind === "checkpoint") return name.replace("/global_step_", ", step ").replace("/league/", ", league ");
  return serverOf(player)?.model ?? name ?? (player === PERSON ? "You" : "an unrecorded model");
}

/** Those who have held a seat, in order. */
const namesOf = (spells) => spells.map(({ player }) => playerName(player)).join(", then ");

export function ownPlayersOf({ setup: { seat }, played_by: seats }) {
  return namesOf(seats[seat]) + (seat && ` as ${seatName(seat)}`);
}

export function opponentsOf({ setup, played_by: seats }) {
  const names = Object.entries(seats).flatMap(([seat, spells]) => (seat === setup.seat ? [] : namesOf(spells)));
  return [...new Set(names)].join("; ");
}

/** Its words and its tone. */
export function outcomeOf({ outcome, result }) {
  return OUTCOMES[result ?? outcome] ?? ["In play", "accent"];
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

/** The game's board. `onCell(row, column)` makes its cells buttons. */
export function playBoard(view, onCell) {
  const board = drawBoard(view.board, { onCell, before: view.turns.at(-1)?.board ?? undefined });
  board.querySelectorAll(".cell").forEach((cell, index) => (cell.id = `cell-${index}`));
  return board;
}

/**
 * `fill`, after which the page and each box with an id are scrolled as they were, and the keyboard is where it was, or
 * else on what asks for it. A child may be a function, for content that takes elements out of the old.
 */
export function refill(element, ...children) {
  const focused = element.contains(document.activeElement) && document.activeElement.id;
  const boxes = [...element.querySelectorAll("[id]")].filter((box) => box.scrollTop > 0);
  const [tops, pageTop] = [boxes.map((box) => [box.id, box.scrollTop]), scrollY];
  fill(
    element,
    children.map((child) => (typeof child === "function" ? child() : child)),
  );
  if (!element.isConnected) return;
  for (const [id, top] of tops) document.getElementById(id)?.scrollTo({ top });
  if (scrollY !== pageTop) scrollTo({ top: pageTop });
  const wanted = (focused && document.getElementById(focused)) || element.querySelector("[autofocus]");
  wanted?.focus({ preventScroll: true });
}

/** A form that is sent by its button or by Ctrl+Enter, and never by Enter in one of its fields. */
export function turnForm(send, ...children) {
  const onsubmit = (event) => (event.preventDefault(), send());
  const onkeydown = (event) => {
    if (event.key !== "Enter") return;
    const sends = event.ctrlKey || event.metaKey;
    const isHeldDown = event.repeat && !event.target.matches("textarea"); // it would press the next turn's button too
    if (sends || isHeldDown || event.target.matches("input, select")) event.preventDefault();
    if (sends && !event.repeat) event.currentTarget.requestSubmit();
  };
  return h("form", { class: "stack tight", onsubmit, onkeydown }, children);
}

/** It opens at once, and is gone once it closes. */
export function showDialog(title, ...content) {
  const dialog = h("dialog", { class: "play-dialog", "aria-label": title, onclose: () => dialog.remove() });
  fill(dialog, h("form", { class: "stack", method: "dialog" }, h("h2", {}, title), content));
  document.querySelector("main").append(dialog);
  dialog.showModal();
  return dialog;
}
