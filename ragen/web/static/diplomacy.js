// One phase of a saved Diplomacy game: the map, the standings, the orders and the messages.

import { drawMap, loadGeometry } from "./diplomacy-map.js";
import { POWERS, parseMessage, parseOrder, phaseInWords, titled } from "./diplomacy-notation.js";
import { h } from "./dom.js";

const CENTRES_TO_WIN = 18;

/** `seat` is the power whose story is being told. */
export async function diplomacyPhase(phase, { seat } = {}) {
  const map = drawMap(await loadGeometry(), phase);
  const messages = phase.messages?.length ? section("Messages", messageList(phase.messages, seat)) : null;
  const orders = section(`${phaseInWords(phase.name)}`, orderList(phase, seat));
  const side = h("div", { class: "stack" }, section("Supply centres", standings(phase.state, seat)), orders, messages);
  return h(
    "div",
    { class: "diplomacy" },
    h("div", { class: "war-table" }, h("div", { class: "stack tight" }, map, mapKey()), side),
  );
}

export function section(title, ...content) {
  return h("section", { class: "stack tight" }, h("h3", {}, title), content);
}

export function powerName(power) {
  return h("span", { class: `power ${POWERS.includes(power) ? power : ""}` }, titled(power));
}

export function mapKey() {
  const entry = (name, meaning) => h("span", {}, h("i", { class: name }), meaning);
  const entries = { move: "Move", support: "Support", convoy: "Convoy", failed: "Failed", centre: "Supply centre" };
  return h(
    "p",
    { class: "map-key muted small" },
    Object.entries(entries).map(([name, meaning]) => entry(`key-${name}`, meaning)),
  );
}

/** `notes` has a few words for any of the powers. */
export function standings(state, seat, notes = {}) {
  const count = (power) => state.centers?.[power]?.length ?? 0;
  const row = (power) =>
    h(
      "li",
      { class: `${power}${power === seat ? " own" : ""}` },
      powerName(power),
      h("span", { class: "bar", style: { "--share": count(power) / CENTRES_TO_WIN } }),
      h("span", { class: "muted small note", title: notes[power] }, notes[power]),
      h("span", { class: "number" }, count(power)),
    );
  return h("ol", { class: "standings" }, POWERS.toSorted((a, b) => count(b) - count(a)).map(row));
}

/** The orders of `seat` come first. */
export function orderList(phase, seat) {
  const line = (text) => {
    const notes = phase.results?.[parseOrder(text).unit] ?? [];
    return h(
      "li",
      {},
      h("code", {}, text),
      notes.map((note) => h("span", { class: "badge bad" }, note)),
    );
  };
  const powers = POWERS.filter((power) => phase.orders?.[power]?.length).toSorted(
    (a, b) => (b === seat) - (a === seat),
  );
  if (!powers.length) return h("p", { class: "muted" }, "No orders.");
  return h(
    "div",
    { class: "order-list" },
    powers.map((power) => h("div", {}, powerName(power), h("ul", {}, phase.orders[power].map(line)))),
  );
}

export function messageList(messages, seat) {
  const letter = ({ sender, recipient, message }) => {
    const { type, pledge, text } = parseMessage(String(message));
    const to = recipient === "GLOBAL" ? "everyone" : powerName(String(recipient));
    const kind =
      type && h("span", { class: `badge ${{ promise: "accent", threat: "bad", accept: "good" }[type] ?? ""}` }, type);
    const heading = h(
      "div",
      { class: "row small" },
      powerName(String(sender)),
      "to",
      h("span", {}, to),
      kind,
      pledge && h("code", {}, pledge),
    );
    return h("li", { class: sender === seat ? "sent" : null }, heading, text && h("p", {}, text));
  };
  return h("ul", { class: "letters" }, messages.map(letter));
}
