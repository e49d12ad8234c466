// An episode as a narrow column, to be read beside others.

import { drawBoard } from "./boards.js";
import { h } from "./dom.js";
import { episodeLink } from "./episodes.js";
import { badge, notice, signed } from "./parts.js";
import { replyText } from "./reply.js";

const MOST_BOARDS = 12;

export function column(run, episode, title, about) {
  const { turns, last_board, outcome, error, kept } = episode;
  const turn = ({ board, reply, reward }, index) => {
    const label = h(
      "div",
      { class: "row spread small" },
      h("span", { class: "muted" }, `Turn ${index + 1}`),
      Boolean(reward) && h("span", { class: `paid ${reward > 0 ? "good" : "bad"}` }, signed(reward)),
    );
    return h("li", {}, label, board && index < MOST_BOARDS && drawBoard(board), replyText(reply));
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
    error && notice("bad", error),
    h("ol", {}, turns.map(turn), end),
  );
}

/** What every column starts from, unless the columns draw it. */
export function sharedStart({ turns: [first] }) {
  return (
    first &&
    !first.board &&
    h(
      "details",
      { class: "card", open: true },
      h("summary", {}, "The first observation"),
      h("pre", { class: "observation" }, first.observation),
    )
  );
}

export const columns = (...content) =>
  h("div", { class: "columns", tabindex: 0, role: "group", "aria-label": "Episodes, side by side" }, content);
