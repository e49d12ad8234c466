// Who plays: the fields that choose a player, and in a game, who has held each seat and the dialog that changes that.

import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { counted, field } from "./parts.js";
import { PERSON, option, playerName, problem, seatName, serverOf, showDialog } from "./play-parts.js";

/** Stands for the server whose address and model are typed into `serverFields`. */
export const TYPED = "server";

/** `offered` has lists of `bots`, `checkpoints` and `servers`. A `chosen` of null stands for several players. */
export function playerSelect(id, offered, chosen, choose, { withPerson = false } = {}) {
  const group = (label, players, ...more) =>
    players.length + more.length > 0 &&
    h(
      "optgroup",
      { label },
      players.map((player) => option(player, playerName(player), chosen)),
      more,
    );
  return h(
    "select",
    { id, onchange: (event) => choose(event.target.value) },
    chosen === null && h("option", { selected: true, disabled: true }, "Several"),
    withPerson && option(PERSON, "You", chosen),
    group("Bots", offered.bots),
    group("Checkpoints", offered.checkpoints),
    group("Servers", offered.servers, option(TYPED, "A server's address…", chosen)),
  );
}

export function offeredPlayers({ checkpoints }, details) {
  return { bots: details.bots, checkpoints: checkpoints.map(({ player }) => player), servers: details.api_players };
}

/** They write to `server.address` and `server.model`. */
export function serverFields(server) {
  const input = (id, attributes) => {
    const oninput = (event) => (server[id] = event.target.value);
    return h("input", { id, value: server[id], required: true, oninput, ...attributes });
  };
  return h(
    "div",
    { class: "fields server" },
    field("OpenAI-compatible address", input("address", { type: "url", placeholder: "http://localhost:8000/v1" })),
    field("Model", input("model")),
  );
}

/** The players by seat as the server takes them, with `server` in place of TYPED. */
export function withServer(players, { address, model }) {
  const named = (player) => (player === TYPED ? `server:${address.trim()} ${model.trim()}` : player);
  return Object.fromEntries(Object.entries(players).map(([seat, player]) => [seat, named(player)]));
}

/** Who has held each seat, and for how many moves. */
export function playerList(game) {
  const { played_by: seats, taken_back: takenBack, is_over: isOver, forfeit } = game.view;
  const spell = ({ player, moves }, index) =>
    h(
      "div",
      { title: player },
      index > 0 && "then ",
      h("span", { class: "player-name" }, playerName(player)),
      h("span", { class: "muted small" }, ` · ${counted(moves, "move")}`),
    );
  const row = ([seat, spells]) => h("li", {}, seat && h("span", {}, seatName(seat)), h("div", {}, spells.map(spell)));
  const change =
    (!isOver || forfeit) &&
    h("button", { id: "change-players", class: "quiet small", onclick: () => askForPlayers(game) }, "Change");
  const withdrawn = takenBack.map(({ player }) => playerName(player));
  return [
    h("div", { class: "row spread" }, h("h3", {}, game.view.setup.seat ? "Players" : "Player"), change),
    h("ul", { class: "seats" }, Object.entries(seats).map(row)),
    withdrawn.length > 0 &&
      h(
        "p",
        { class: "muted small" },
        `Taken back: ${counted(withdrawn.length, "forfeit")} by ${[...new Set(withdrawn)].join(", ")}.`,
      ),
  ];
}

/** The dialog that gives seats to other players. It opens on `firstSeat`. */
export async function askForPlayers(game, firstSeat = game.view.setup.seat) {
  const { config, tag, seat: ownSeat, players: present } = game.view.setup;
  const asked = Promise.all([get("/api/play/choices"), get("/api/play/tag", { config, tag })]);
  const answers = await asked.catch((error) => game.report(error));
  if (!answers || game.signal.aborted || document.querySelector("dialog[open]")) return;
  const offered = offeredPlayers(...answers);
  const seated = (kind) => Object.values(present).filter((player) => player.startsWith(kind));
  offered.checkpoints = [...new Set([...offered.checkpoints, ...seated("checkpoint:")])];
  offered.servers = [...new Set([...offered.servers, ...seated("api:"), ...seated("server:")])];

  const changes = {};
  const server = serverOf(present[firstSeat]) ?? { address: "", model: "" };
  const [typed, notice] = [h("div"), h("div")];
  const seatField = ([seat, player]) => {
    const choose = (chosen) => {
      if (chosen === player) delete changes[seat];
      else changes[seat] = chosen;
      fill(typed, Object.values(changes).includes(TYPED) && serverFields(server));
    };
    const select = playerSelect(`seat-${seat}`, offered, player, choose, { withPerson: seat === ownSeat });
    select.autofocus = seat === firstSeat;
    return field(seat ? seatName(seat) : "Player", select);
  };
  const onclick = async (event) => {
    event.preventDefault();
    if (!event.target.form.reportValidity()) return;
    try {
      await game.amend("players", { players: withServer(changes, server) });
      dialog.close();
    } catch (error) {
      fill(notice, problem(error));
    }
  };
  const from = game.view.forfeit ? "from before the forfeit" : "from where it is";
  const dialog = showDialog(
    "Change players",
    h("p", { class: "muted" }, `The game goes on ${from}. The moves so far stay on record under those who made them.`),
    h("div", { class: "fields" }, Object.entries(present).map(seatField)),
    typed,
    notice,
    h(
      "div",
      { class: "row" },
      h("button", { class: "primary", onclick }, "Go on"),
      h("button", { formnovalidate: true }, "Cancel"),
    ),
  );
}
