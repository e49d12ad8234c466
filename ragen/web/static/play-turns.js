// The moves of a game so far, and the prompt of the next, as a model is shown it.

import { drawBoard } from "./boards.js";
import { phaseInWords } from "./diplomacy-notation.js";
import { h } from "./dom.js";
import { playerName, rounded, seatName } from "./play-parts.js";

/** The turns of the page's own seat, the latest first. */
export function turnList({ view, address }) {
  if (!view.turns.length) return null;
  const items = view.turns.map((turn, index) => turnItem(turn, index + 1, address));
  return h(
    "section",
    { class: "stack tight" },
    h("h3", {}, "Turns"),
    h("ol", { class: "play-turns", id: "turns" }, items.reverse()),
  );
}

/** The moves of all seats, the latest first, each with who made it. */
export function moveList({ view, address }) {
  if (!view.setup.seat || !view.record.length) return null;
  const item = ({ seat, player, phase, fault, reply }, index) =>
    h(
      "li",
      {},
      h(
        "div",
        {},
        h(
          "div",
          { class: "row spread small muted" },
          h("span", {}, `${index + 1}. ${seatName(seat)} · `, h("span", { class: "player-name" }, playerName(player))),
          phase && phaseInWords(phase),
        ),
        reply !== null && h("pre", {}, reply),
        faultLine(fault),
      ),
    );
  return address.details(
    "moves",
    "Every move",
    !view.is_over && h("p", { class: "muted small" }, "The other seats' replies are shown once the game is over."),
    h("ol", { class: "play-turns", id: "moves" }, view.record.map(item).reverse()),
  );
}

export function promptOf({ view, address }) {
  if (!view.turn) return null;
  const message = ({ role, content }) => h("div", {}, h("span", { class: "muted small" }, role), h("pre", {}, content));
  const messages = h(
    "div",
    { class: "stack tight play-prompt", id: "prompt", tabindex: 0 },
    view.turn.prompt.map(message),
  );
  return address.details("prompt", "The prompt, as a model gets it", messages);
}

function turnItem(turn, number, address) {
  const heading = h(
    "div",
    { class: "row spread small muted" },
    h("span", {}, `Turn ${number} · `, h("span", { class: "player-name" }, playerName(turn.player))),
    h("span", { class: "number" }, `reward ${rounded(turn.reward)}`),
  );
  const calls = turn.tool_calls.map(({ name, result }) => h("pre", { class: "muted" }, `${name}: ${result}`));
  const seen = !turn.board && address.details(`turn-${number}`, "The observation", h("pre", {}, turn.observation));
  return h(
    "li",
    {},
    turn.board && drawBoard(turn.board),
    h("div", {}, heading, h("pre", { class: "play-reply" }, turn.reply), faultLine(turn.fault), calls, seen),
  );
}

function faultLine(fault) {
  return fault && h("p", { class: "small muted" }, h("span", { class: "badge warn" }, "not valid"), " ", fault);
}
