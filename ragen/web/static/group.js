// A group's episodes side by side, and what the rollout filter made of it.

import { get } from "./api.js";
import { sideBySide } from "./column.js";
import { h, link, onKeys } from "./dom.js";
import { whence } from "./episodes.js";
import {
  badge,
  button,
  counted,
  heading,
  isOpponent,
  isScored,
  mean,
  notice,
  number,
  signed,
  trainingBadge,
} from "./parts.js";

export async function groupPage(params, signal) {
  const { run, mode, step, group } = Object.fromEntries(params);
  const { episodes, groups, damaged } = await get("/api/group", { run, mode, step, group });
  const neighbour = (by) => {
    const other = groups[groups.indexOf(Number(group)) + by];
    return other === undefined ? null : link("group", { run, mode, step, group: other });
  };
  const [previous, next] = [
    button("←", neighbour(-1), { id: "previous", "aria-label": "Previous group" }),
    button("→", neighbour(1), { id: "next", "aria-label": "Next group" }),
  ];
  onKeys({ "[": () => previous.click(), "]": () => next.click() }, signal);

  const [{ tag, seed, seat, player }] = episodes;
  const about = [
    `${counted(episodes.length, "episode")} on task ${seed}${seat ? `, with ${player} as ${seat}` : ""} · `,
    whence(episodes[0]),
  ];
  const label = (episode) => {
    const { line, score, advantage } = episode;
    const advantageBadge =
      advantage == null
        ? trainingBadge(episode)
        : badge(`advantage ${signed(advantage)}`, advantage > 0 ? "good" : advantage < 0 ? "bad" : "");
    return [`Episode ${line}`, [`score ${number(score)}`, advantageBadge]];
  };
  const bestFirst = episodes.toSorted((a, b) => isScored(b) - isScored(a) || b.score - a.score);
  return h(
    "div",
    { class: "stack" },
    heading(`${tag}, group ${group}`, about, previous, next),
    damaged > 0 &&
      notice("warn", `This group may lack ${counted(damaged, "episode")}, damaged or half-written in the file.`),
    mode === "train" && verdict(episodes),
    sideBySide(bestFirst, label),
  );
}

function verdict(episodes) {
  if (isOpponent(episodes[0])) return notice("", "These are an opponent's episodes, which are never trained on.");
  const scores = episodes.filter(isScored).map(({ score }) => score);
  const range = `Its scores run from ${number(Math.min(...scores))} to ${number(Math.max(...scores))}, with a mean of ${number(mean(scores))}.`;
  const level = scores.length ? "No episode scored better than another." : "No episode has a score.";
  const spread = new Set(scores).size > 1 ? range : level;
  const isKept = episodes.some(({ kept }) => kept);
  return notice(
    isKept ? "" : "warn",
    h("b", {}, isKept ? "The filter kept this group. " : "This group was left out of training. "),
    spread,
  );
}
