// The table of a Diplomacy game: the map with the orders that are being given, or with those of an earlier phase.

import { drawMap } from "./diplomacy-map.js";
import { phaseInWords } from "./diplomacy-notation.js";
import { mapKey, messageList, orderList, powerName, section, standings } from "./diplomacy.js";
import { fill, h, onKeys } from "./dom.js";
import { OrderPad } from "./play-orders.js";
import { keyHint, playerName, refill } from "./play-parts.js";
import { pressForm } from "./play-press.js";
import { promptOf, turnList } from "./play-turns.js";

export function diplomacyTable(game, signal) {
  const { view, geometry, address } = game;
  const { phases, press, last_year: lastYear } = view.diplomacy;
  const { seat } = view.setup;
  const [now, isMine] = [phases.length - 1, Boolean(view.turn) && !game.isWatched];
  const [stepper, mapBox, lookBack] = [h("div", { class: "row" }), h("div"), h("div", { class: "stack" })];
  const pad = isMine && !press?.is_open ? new OrderPad(game, () => show(now), signal) : null;
  const usual = game.isWatched && now > 0 && !press?.is_open ? now - 1 : now;
  let shown;

  function show(index) {
    shown = Math.max(0, Math.min(now, index));
    const [phase, isNow] = [phases[shown], shown === now];
    address.update({ phase: shown === usual ? null : phase.name });
    const drafted = pad && isNow ? { ...phase, orders: { [seat]: pad.orders } } : phase;
    fill(mapBox, drawMap(geometry, drafted, pad && isNow ? pad.mapOptions : {}));
    const step = (id, label, sign, by, disabled) =>
      h("button", { id, class: "repeats", "aria-label": label, disabled, onclick: () => show(shown + by) }, sign);
    const title = isNow && view.is_over ? "The final position" : phaseInWords(phase.name);
    const note = isNow
      ? h("span", { class: "muted" }, `last year ${lastYear}`)
      : h("button", { id: "now", onclick: () => show(now) }, "Back to now");
    refill(
      stepper,
      step("earlier", "Earlier phase", "‹", -1, !shown),
      step("later", "Later phase", "›", 1, isNow),
      h("h2", {}, title),
      note,
    );
    if (pad) pad.toolbar.hidden = !isNow;
    const centres = section("Supply centres", standings(phase.state, seat, notesOn(view, isNow ? null : phase.name)));
    refill(
      lookBack,
      centres,
      isNow
        ? now > 0 && lastResults(phases[now - 1], seat, () => show(now - 1))
        : section("Orders", orderList(phase, seat)),
    );
  }

  // The address names the phase to open with. From then on, each move leads back to the present.
  const named = game.table.hasChildNodes() ? -1 : phases.findIndex(({ name }) => name === address.params.get("phase"));
  show(named < 0 ? usual : named);
  onKeys({ "[": () => show(shown - 1), "]": () => show(shown + 1) }, signal);
  const form = isMine && h("div", { class: "card" }, pad ? pad.form : pressForm(game));
  const mail = press && h("div", { class: "card stack" }, promises(press), mailbox(phases, seat));
  const record = h("div", { class: "card stack" }, game.players, promptOf(game), turnList(game));
  const chart = h(
    "div",
    { class: "stack tight" },
    h("div", { class: "row spread map-bar" }, stepper, pad?.toolbar),
    mapBox,
    mapKey(),
  );
  const side = h("div", { class: "stack beside" }, form, mail, h("div", { class: "card" }, lookBack));
  return h("div", { class: "diplomacy" }, h("div", { class: "war-table" }, chart, side, record));
}

/** For each power, who played it in `phase`, or with null, who plays it now and how it stands with the person. */
function notesOn({ setup, diplomacy, record }, phase) {
  const note = ([power, present]) => {
    const moves = record.filter((move) => move.seat === power && move.phase === phase);
    const players = phase ? new Set(moves.map(({ player }) => player)) : [present];
    const relation = !phase && diplomacy.press?.relations[power];
    return [power, [relation !== "neutral" && relation, ...[...players].map(playerName)].filter(Boolean).join(" · ")];
  };
  return Object.fromEntries(Object.entries(setup.players).map(note));
}

function lastResults(phase, seat, showOnMap) {
  const button = h("button", { class: "quiet small", id: "on-map", onclick: showOnMap }, "On the map", keyHint("["));
  const heading = h("div", { class: "row spread" }, h("h3", {}, phaseInWords(phase.name)), button);
  return h("section", { class: "stack tight", "aria-label": "The last phase" }, heading, orderList(phase, seat));
}

function promises(press) {
  const verdict = ({ from, pledge, kept }) =>
    h(
      "div",
      { class: "row" },
      powerName(from),
      h("code", {}, pledge),
      h("span", { class: `badge ${kept ? "good" : "bad"}` }, kept ? "kept" : "broken"),
    );
  return press.promises.length > 0 && section("The last promises", press.promises.map(verdict));
}

/** The latest phase first. */
function mailbox(phases, seat) {
  const bundles = phases.filter(({ messages }) => messages.length).reverse();
  const bundle = ({ name, messages }) => [
    h("p", { class: "muted small" }, phaseInWords(name)),
    messageList(messages, seat),
  ];
  const all = h("div", { class: "stack tight mailbox", id: "mailbox", tabindex: 0 }, bundles.map(bundle));
  return section(
    "Messages",
    bundles.length ? all : h("p", { class: "muted" }, "None yet. They arrive when everyone has written."),
  );
}
