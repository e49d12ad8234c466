// What the replay of an environment and the calls of a task both say about a turn, or about the episode.

import { h } from "./dom.js";
import { withImages } from "./images.js";
import { asText, badge, number } from "./parts.js";

/** `rows` are pairs of a name and its content. Those with no content are left out. */
export function facts(rows) {
  const filled = rows.filter(([, content]) => [content].flat(2).some(Boolean));
  return h(
    "dl",
    { class: "facts" },
    filled.map(([name, content]) => [h("dt", {}, name), h("dd", { class: "row" }, content)]),
  );
}

export function pairs(values) {
  const pair = ([name, value]) =>
    h(
      "span",
      { class: "pair" },
      h("span", { class: "muted" }, name),
      " ",
      typeof value === "number" ? number(value) : asText(value),
    );
  return Object.entries(values ?? {}).map(pair);
}

/** A fold that calls `load` when it is opened. Its `reload()` does so again if it is open, and else at the next time. */
export function wholePrompt(load) {
  const text = h("pre", { class: "observation" });
  let requests = 0;
  const reload = async () => {
    const request = ++requests;
    const loaded = fold.open ? await load().catch((error) => error.message) : "";
    if (request === requests) text.textContent = loaded;
  };
  const summary = h("summary", {}, "The whole prompt, as the model saw it");
  const fold = h("details", { ontoggle: () => text.textContent || reload() }, summary, text);
  return Object.assign(fold, { reload });
}

export function toolCall({ name, arguments: given, result, failed }) {
  return h(
    "div",
    { class: `call ${failed ? "bad" : ""}` },
    h("pre", {}, `${name}(${given})`),
    result == null
      ? h("span", { class: "muted small" }, "No result came back.")
      : h("pre", { class: "muted" }, withImages(asText(result) || "(empty)")),
  );
}

export const cutOff = ({ finish_reason }) => finish_reason === "length" && badge("cut off", "warn");
export const wholeError = (error) => error && h("pre", { class: "notice bad fault", tabindex: 0 }, error);
