// A reply, as thinking and answer, or token by token.

import { h } from "./dom.js";
import { extent, number, signed } from "./parts.js";
import { remembered } from "./theme.js";

const COLOURS = { text: "Text", logprob: "Log-prob", advantage: "Advantage" };
const SUREST_SHADE = 0.05;

/**
 * The buttons that choose how an episode's replies are coloured, and `reply(turn)`, which draws one in that way.
 * `colour` is the choice to start with, and `onColour(name)` hears of another.
 */
export function replyColours(episode, colour, onColour) {
  const sizes = episode.turns.flatMap(({ tokens }) => tokens ?? []).map(({ advantage }) => Math.abs(advantage));
  const [largest, hasTokens] = [extent(sizes)[1], sizes.length > 0];
  const choose = (name) => {
    colour = hasTokens && Object.hasOwn(COLOURS, name) ? name : "text";
    buttons.forEach((button) => button.setAttribute("aria-pressed", String(button.value === colour)));
  };
  const onclick = ({ currentTarget: { value } }) => {
    choose(remembered("colour", value));
    onColour(value);
  };
  const buttons = Object.entries(COLOURS).map(([value, label]) =>
    h("button", { value, disabled: !hasTokens, onclick }, label),
  );
  choose(colour ?? remembered("colour"));
  return {
    choices: h("div", { class: "row segments" }, buttons),
    reply: ({ tokens, reply }) =>
      colour !== "text" && tokens?.length ? replyTokens(tokens, colour, largest) : replyText(reply),
  };
}

export function replyText(text) {
  const [, thinking, end, answer] = text.match(/^\s*<think>(.*?)(<\/think>|$)(.*)$/s) ?? [text, "", "", text];
  const label = h("span", { class: "muted small" }, end ? "Thinking" : "Thinking, which never ends");
  const thought = thinking.trim() !== "" && h("div", { class: "thinking" }, label, h("pre", {}, thinking.trim()));
  return h("div", { class: "reply" }, thought, (answer !== "" || !thought) && h("pre", {}, answer.trim() || "(empty)"));
}

/** `by` is "logprob" or "advantage". `largest` is the size of advantage that gets the full colour. */
function replyTokens(tokens, by, largest) {
  const about = h(
    "p",
    { class: "muted small" },
    by === "logprob"
      ? "The stronger the colour, the less likely the token. Grey tokens were forced."
      : "Green is a positive advantage, and red a negative one. Grey tokens were not trained.",
  );
  const token = ({ text, logprob, advantage }) => {
    const value = by === "logprob" ? logprob : advantage;
    const strength =
      by === "logprob" ? Math.max(SUREST_SHADE, 1 - Math.exp(logprob)) : Math.abs(advantage) / (largest || 1);
    const tone = value == null ? "plain" : by === "logprob" ? "warn" : value < 0 ? "bad" : "good";
    const chance = logprob == null ? "forced" : `log-prob ${number(logprob)} (p ${number(Math.exp(logprob))})`;
    const title = `${JSON.stringify(text)}: ${chance}${advantage == null ? "" : `, advantage ${signed(advantage)}`}`;
    const tell = () => (about.textContent = title);
    return h(
      "span",
      {
        class: `token ${tone}`,
        title,
        tabindex: value != null && -1,
        style: { "--strength": strength },
        onpointerenter: tell,
        onfocus: tell,
      },
      text,
    );
  };
  const line = h(
    "pre",
    { class: "tokens", tabindex: 0, "aria-label": "Tokens. The arrow keys go through them.", onkeydown: stepThrough },
    tokens.map(token),
  );
  return h("div", { class: "reply" }, line, about);
}

function stepThrough(event) {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!by) return;
  event.preventDefault();
  const tokens = [...event.currentTarget.querySelectorAll("[tabindex]")];
  tokens[tokens.indexOf(event.target) + by]?.focus();
}
