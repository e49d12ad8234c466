// The turns of a game so far, and the prompt of the next, as a model is shown it.

import { drawBoard } from "./boards.js";
import { h } from "./dom.js";
import { rounded } from "./play-parts.js";

/** The latest first. */
export function turnList({ turns }) {
  if (!turns.length) return null;
  return h(
    "section",
    { class: "stack tight" },
    h("h3", {}, "Turns"),
    h("ol", { class: "turns" }, turns.map(turnItem).reverse()),
  );
}

export function promptOf({ turn }, kept) {
  if (!turn) return null;
  const message = ({ role, content }) => h("div", {}, h("span", { class: "muted small" }, role), h("pre", {}, content));
  const ontoggle = (event) => (kept.showsPrompt = event.target.open);
  const messages = h("div", { class: "stack tight prompt", tabindex: 0 }, turn.prompt.map(message));
  return h(
    "details",
    { open: kept.showsPrompt, ontoggle },
    h("summary", {}, "The prompt, as a model gets it"),
    messages,
  );
}

function turnItem(turn, index) {
  const heading = h(
    "div",
    { class: "row spread small muted" },
    h("span", {}, `Turn ${index + 1} `, !turn.is_valid && h("span", { class: "badge warn" }, "not valid")),
    h("span", { class: "number" }, `reward ${rounded(turn.reward)}`),
  );
  const calls = turn.tool_calls.map(({ name, result }) => h("pre", { class: "muted" }, `${name}: ${result}`));
  const seen =
    !turn.board &&
    h("details", { class: "small" }, h("summary", {}, "What it answered"), h("pre", {}, turn.observation));
  return h(
    "li",
    {},
    turn.board && drawBoard(turn.board),
    h("div", {}, heading, h("pre", { class: "reply" }, turn.reply), calls, seen),
  );
}
