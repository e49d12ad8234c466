// The lines above a game's table: whose turn it is or how the game ended, what went wrong, and what can be done.

import { phaseInWords } from "./diplomacy-notation.js";
import { h } from "./dom.js";
import { isModel, keyHint, outcomeOf, playerName, problem, rounded, seatName, serverOf } from "./play-parts.js";
import { askForPlayers } from "./play-players.js";

export function statusOf(game) {
  const { view, failure, refusal } = game;
  return [
    h("div", { class: "row status-bar" }, watchButtons(game), view.summary.outcome && result(view), progress(game)),
    view.forfeit && forfeitNotice(game),
    failure &&
      problem(
        failure,
        waysOut(game, game.awaitedSeats, () => game.askAgain()),
      ),
    refusal && problem(refusal),
    !view.forfeit && faultNotice(game),
  ];
}

/** What the page says of the replies that have been awaited for some seconds. */
export function delayOf({ asking, setup }) {
  const players = [...new Set(Object.keys(asking).map((seat) => setup.players[seat]))];
  const named = (player) => (serverOf(player) ? `the server at ${serverOf(player).address}` : playerName(player));
  return `No reply from ${players.map(named).join(", ")} for ${Math.max(...Object.values(asking))} s.`;
}

function result({ summary }) {
  const [words, tone] = outcomeOf(summary);
  const reward = ` Total reward ${rounded(summary.reward)}.`;
  return h("p", { class: `notice ${tone}`, role: "status" }, h("strong", {}, `${words}.`), reward);
}

function progress(game) {
  const { view, awaitedSeats: seats } = game;
  const yours = view.turn && !game.isWatched && h("strong", {}, "Your turn.");
  if (!game.isAsking) return yours;
  const names = view.setup.seat && seats.length ? seats.map(seatName).join(", ") : "the reply";
  const waiting = h("span", { class: "waiting muted", role: "status" }, `Waiting for ${names}…`);
  const delay = game.isDelayed && [
    h("span", { class: "delay" }, delayOf(view)),
    h(
      "span",
      { class: "row" },
      waysOut(game, seats, () => game.askAgain()),
    ),
  ];
  return [yours, waiting, delay];
}

function watchButtons(game) {
  if (!game.isWatched || game.view.is_over) return null;
  const playOn = { id: "play-on", "aria-pressed": String(game.playsOn), onclick: () => game.playOn(!game.playsOn) };
  return [
    h("button", { id: "next-turn", class: "primary", onclick: () => game.nextTurn() }, "Next turn", keyHint(".")),
    h("button", playOn, "Play on", keyHint("A")),
  ];
}

/** The buttons for `seats` whose models have failed. */
function waysOut(game, seats, tryAgain) {
  const { seat: ownSeat } = game.view.setup;
  const standIn = () => game.amend("stand-in").catch((error) => game.report(error));
  return [
    tryAgain && h("button", { id: "try-again", onclick: tryAgain }, "Try again"),
    h("button", { id: "change-player", onclick: () => askForPlayers(game, seats[0]) }, "Change player"),
    seats.some((seat) => seat !== ownSeat) && h("button", { id: "stand-in", onclick: standIn }, "Let a bot take over"),
  ];
}

function forfeitNotice(game) {
  const { seat, player, fault, reply } = game.view.forfeit;
  const title = `${playerName(player)} forfeited the game${seat && ` as ${seatName(seat)}`}.`;
  const advice = [
    "The game can go on from before that turn.",
    reply !== null && game.view.is_greedy && "These settings decode greedily, so this model would give the same reply.",
  ];
  return h(
    "div",
    { class: "notice warn stack tight forfeit", role: "alert" },
    h("p", {}, h("strong", {}, title), " ", fault),
    reply && h("pre", { tabindex: 0, "aria-label": "The reply" }, reply),
    h(
      "div",
      { class: "row" },
      waysOut(game, [seat], reply !== null && (() => game.takeBack())),
      h("span", { class: "muted" }, advice.filter(Boolean).join(" ")),
    ),
  );
}

/** The models whose latest move was not valid, where that has not forfeited the game. */
function faultNotice(game) {
  const { record, setup, diplomacy, is_over: isOver } = game.view;
  const latest = diplomacy ? 2 : 1; // there, a power's last move may be for a phase that is not yet resolved
  const faults = Object.entries(setup.players).flatMap(([seat, player]) => {
    const moves = isModel(player) ? record.filter((move) => move.seat === seat).slice(-latest) : [];
    return moves.findLast((move) => move.fault && move.player === player) ?? [];
  });
  if (!faults.length) return null;
  const line = ({ seat, player, phase, fault }) => {
    const who = [playerName(player), seat && ` as ${seatName(seat)}`, phase && `, ${phaseInWords(phase)}`];
    return h("p", {}, h("strong", {}, who, ":"), " ", fault);
  };
  const change = !isOver && h("button", { onclick: () => askForPlayers(game, faults[0].seat) }, "Change player");
  return h("div", { class: "notice warn row spread faults" }, h("div", {}, faults.map(line)), change);
}
