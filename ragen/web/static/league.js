// A run's league: ratings over time, results against fixed opponents, and the table.

import { get } from "./api.js";
import { lineChart } from "./chart.js";
import { h, patch } from "./dom.js";
import {
  asText,
  counted,
  empty,
  heading,
  keepFresh,
  newestFirst,
  runChooser,
  seriesColour,
  swatch,
  table,
} from "./parts.js";

const HEIGHT = 260;
const TEXT_COLUMNS = ["player", "kind"];
const RESULTS = { win: "var(--good)", draw: "var(--series-7)", loss: "var(--bad)" };

export async function leaguePage(params, signal) {
  const withLeagues = ({ runs }) => newestFirst(runs.filter(({ has_league }) => has_league));
  const { run, chooser } = await runChooser("league", params, withLeagues, signal);
  if (!run)
    return empty(
      "No run here has a league",
      "Start one with ",
      h("code", {}, "ragen train --config-name tic-tac-toe-league"),
      ".",
    );
  const content = h("div", { class: "stack" });
  let shown;
  const refresh = async () => {
    const league = await get("/api/league", { run }).catch((error) => ({ error: error.message }));
    if (asText(league) === shown) return;
    patch(content, league.error ? empty("This league cannot be shown", league.error) : await leagueParts(run, league));
    shown = asText(league);
  };
  await refresh();
  return h("div", { class: "stack" }, heading("League", null, chooser), keepFresh(refresh, signal), content);
}

export async function leagueParts(run, league) {
  const { metrics } = await get("/api/run", { run });
  const opponents = metrics.flatMap((name) => name.match(/^matches\/(.+)\/games$/)?.[1] ?? []);
  const results = opponents.flatMap((opponent) =>
    Object.keys(RESULTS).map((result) => `matches/${opponent}/${result}`),
  );
  const curves = await get("/api/curves", { run, metric: ["league/rating", "league/elo", ...results] });
  const key = (colour, name) => h("span", { class: "key" }, swatch(colour), name);
  const size = counted(Object.keys(league.members).length, "member");
  return [
    h(
      "div",
      { class: "row spread" },
      h("h2", {}, `${league.tag}, after step ${league.step}: ${size}`),
      h(
        "div",
        { class: "row muted" },
        key(seriesColour(0), "the learner, as it was rated then"),
        key(seriesColour(1), "checkpoints, as they are rated now"),
      ),
    ),
    h(
      "div",
      { class: "charts two" },
      ratings("Rating", "mu − 3 sigma", "rating", league, curves),
      ratings("Elo", "from the same games", "elo", league, curves),
    ),
    standings(league),
    opponents.length > 0 && h("h2", {}, "Matches against fixed opponents"),
    h(
      "div",
      { class: "charts" },
      opponents.map((opponent) => matches(opponent, curves)),
    ),
  ];
}

function ratings(title, note, scale, { members }, curves) {
  const others = Object.entries(members).filter(([, { kind }]) => kind !== "learner");
  const checkpoints = others.filter(([, { kind }]) => kind === "checkpoint");
  const point = ([name, member]) => ({ name, colour: seriesColour(1), steps: [member.step], values: [member[scale]] });
  const learner = curves[`league/${scale}`];
  const lines = [
    ...(learner ? [{ name: "learner", colour: seriesColour(0), ...learner }] : []),
    ...checkpoints.map(point),
  ];
  const levels = others
    .filter((other) => !checkpoints.includes(other))
    .map(([name, member], index) => ({ name, value: member[scale], colour: seriesColour(2 + (index % 6)) }));
  return lines.length > 0 && lineChart({ id: `chart ${scale}`, title, note, lines, levels, height: HEIGHT });
}

function matches(opponent, curves) {
  const line = ([name, colour]) =>
    curves[`matches/${opponent}/${name}`] ? [{ name, colour, ...curves[`matches/${opponent}/${name}`] }] : [];
  const lines = Object.entries(RESULTS).flatMap(line);
  return (
    lines.length > 0 &&
    lineChart({
      id: `matches ${opponent}`,
      title: opponent,
      note: lines.map(({ name, colour }) => h("span", { class: "key" }, swatch(colour), name)),
      lines,
    })
  );
}

function standings({ table: [labels, ...rows], head_to_head }) {
  const isNumber = (index) => index > 0 && !TEXT_COLUMNS.includes(labels[index]);
  const row = (cells) => {
    const against = head_to_head.learner?.[cells[1]];
    const record = h(
      "td",
      { class: "number" },
      against ? `${against.wins} / ${against.draws} / ${against.losses}` : "",
    );
    return h(
      "tr",
      { class: cells[2] },
      cells.map((cell, index) => h("td", { class: isNumber(index) && "number" }, cell)),
      record,
    );
  };
  const titles = labels.map((label, index) => (isNumber(index) ? "#" : "") + label[0].toUpperCase() + label.slice(1));
  return table([...titles, "#The learner won / drew / lost"], h("tbody", {}, rows.map(row)));
}
