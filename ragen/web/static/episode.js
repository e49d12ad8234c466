// The page of one episode.

import { get } from "./api.js";
import { calls } from "./calls.js";
import { h, link, onKeys } from "./dom.js";
import { episodeLink, whence } from "./episodes.js";
import { badge, button, heading, number, trainingBadge } from "./parts.js";
import { addressKeeper } from "./place.js";
import { replay } from "./replay.js";

export async function episodePage(params, signal) {
  const { run, mode, step, line } = Object.fromEntries(params);
  const episode = await get("/api/episode", { run, mode, step, line });
  const { tag, seed, group, in_group, seats } = episode;
  const toLine = (other) => (other === undefined ? null : episodeLink(run, { mode, step, line: other }));
  const neighbour = (by) => toLine(in_group[in_group.indexOf(episode.line) + by]);
  const [previous, next] = [
    button("←", neighbour(-1), { id: "previous", "aria-label": "Previous episode" }),
    button("→", neighbour(1), { id: "next", "aria-label": "Next episode" }),
  ];

  const keep = addressKeeper(params, signal);
  const player = playerOf(episode, {
    colour: params.get("colour"),
    onColour: (colour) => keep({ colour }),
    first: Number(params.get("turn") ?? 1) - 1 || 0,
    prompt: async (turn) => (await get("/api/prompt", { run, mode, step, line, turn })).text,
    onTurn: (turn) => keep({ turn: turn + 1 }),
  });
  onKeys({ ...player.keys, "[": () => previous.click(), "]": () => next.click() }, signal);

  const isOfRun = mode === "val" && !episode.is_evaluation;
  const follow = isOfRun && button("Follow this task across training", link("task", { run, tag, seed }));
  const seat = (other) =>
    h(
      "a",
      { class: "chip", href: toLine(other.line), "aria-current": other.line === episode.line && "true" },
      h("b", {}, other.seat),
      ` ${other.player}`,
    );
  return h(
    "div",
    { class: "stack" },
    heading(
      `${tag}, episode ${line}`,
      [aboutEpisode(episode), whence(episode)],
      follow,
      button(`Group ${group}`, link("group", { run, mode, step, group })),
      in_group.length > 1 && [previous, next],
    ),
    seats.length > 0 && h("div", { class: "row" }, seats.map(seat)),
    player,
  );
}

export const playerOf = (episode, options) => (episode.is_task ? calls : replay)(episode, options);

export function aboutEpisode(episode) {
  const { outcome, reward, seed } = episode;
  return [badge(outcome), trainingBadge(episode), `reward ${number(reward)} · task ${seed} · `];
}
