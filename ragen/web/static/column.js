// Episodes as narrow columns, to be read side by side.

import { drawBoard } from "./boards.js";
import { briefCalls, message } from "./calls.js";
import { h } from "./dom.js";
import { episodeLink } from "./episodes.js";
import { cutOff } from "./facts.js";
import { sharedMessages } from "./forest.js";
import { hasImages, withImages } from "./images.js";
import { badge, firstLine, notice, signed } from "./parts.js";
import { replyText } from "./reply.js";

const MOST_BOARDS = 12;

/** What the episodes start from, and a column for each. `label(episode)` gives its title, and a line about it. */
export function sideBySide(episodes, label) {
  const shared = sharedMessages(episodes);
  const columns = episodes.map((episode) => column(episode, shared.length, ...label(episode)));
  return [
    sharedStart(episodes, shared),
    h("div", { class: "columns", tabindex: 0, role: "group", "aria-label": "Episodes, side by side" }, columns),
  ];
}

function column(episode, skipped, title, about) {
  const { run, turns, last_board, outcome, error, kept } = episode;
  const turn = ({ board, observation, reply, reward, finish_reason }, index) => {
    const label = h(
      "div",
      { class: "row spread small" },
      h("span", { class: "muted" }, `Turn ${index + 1}`),
      cutOff({ finish_reason }),
      Boolean(reward) && h("span", { class: `paid ${reward > 0 ? "good" : "bad"}` }, signed(reward)),
    );
    const seen = board
      ? () => drawBoard(board)
      : hasImages(observation) && (() => h("pre", {}, withImages(observation)));
    return h("li", {}, label, seen && index < MOST_BOARDS && seen(), replyText(reply));
  };
  const top = h(
    "header",
    {},
    h("div", { class: "row spread" }, h("a", { href: episodeLink(run, episode) }, h("b", {}, title)), badge(outcome)),
    h("div", { class: "row small" }, about),
  );
  const end = last_board && h("li", {}, h("span", { class: "muted small" }, "End"), drawBoard(last_board));
  return h(
    "article",
    { class: `card column ${kept === false ? "dropped" : ""}` },
    top,
    error && notice("bad", firstLine(error)),
    episode.is_task ? briefCalls(episode, skipped) : h("ol", {}, turns.map(turn), end),
  );
}

/** What every column starts from, unless the columns draw it. */
function sharedStart(episodes, shared) {
  const card = (title, content) => h("details", { class: "card", open: true }, h("summary", {}, title), content);
  const first = episodes.find(({ turns }) => turns.length)?.turns[0];
  if (shared.length) return card("The prompt", h("div", { class: "stack tight opening" }, shared.map(message)));
  const isText = first && !first.board && !hasImages(first.observation) && !first.messages.length;
  return isText && card("The first observation", h("pre", { class: "observation" }, first.observation));
}
