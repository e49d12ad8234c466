// A reply, as thinking and answer, or token by token.

import { h } from "./dom.js";
import { number, signed } from "./parts.js";

const SUREST_SHADE = 0.05;

export function replyText(text) {
  const [, thinking, end, answer] = text.match(/^\s*<think>(.*?)(<\/think>|$)(.*)$/s) ?? [text, "", "", text];
  const label = h("span", { class: "muted small" }, end ? "Thinking" : "Thinking, which never ends");
  const thought = thinking.trim() !== "" && h("div", { class: "thinking" }, label, h("pre", {}, thinking.trim()));
  return h("div", { class: "reply" }, thought, (answer !== "" || !thought) && h("pre", {}, answer.trim() || "(empty)"));
}

/** `by` is "logprob" or "advantage". `largest` is the size of advantage that gets the full colour. */
export function replyTokens(tokens, by, largest) {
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
