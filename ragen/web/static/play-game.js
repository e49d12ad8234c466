// The frame of a game: it sends moves, asks opponents and watched players for theirs, and says what went wrong.

import { get, post, remove } from "./api.js";
import { fill, h, link, onKeys } from "./dom.js";
import { boardTable } from "./play-board.js";
import { loadGeometry } from "./diplomacy-map.js";
import { diplomacyTable } from "./play-diplomacy.js";
import {
  beginGame,
  gamePath,
  keyHint,
  opponentsOf,
  outcomeOf,
  playerName,
  problem,
  refill,
  rounded,
  seatName,
} from "./play-parts.js";
import { exportGames } from "./play-saved.js";

const PAUSE_MS = 600; // between the turns of a player that plays on

export async function gamePage(id, signal) {
  const view = await get(gamePath(id));
  return new Game(view, view.diplomacy && (await loadGeometry()), signal).element;
}

class Game {
  kept = {}; // what the tables keep from one turn to the next
  #moves = Promise.resolve();
  #drawn = null;
  #keys = new AbortController();
  #isSending = false;
  #isAsking = false;
  #playsOn = false;
  #failure = null;

  constructor(view, geometry, signal) {
    Object.assign(this, { geometry, signal, path: gamePath(view.id) });
    this.isWatched = view.setup.players[view.setup.seat] !== "person";
    [this.heading, this.status, this.table] = [
      h("header", { class: "row spread" }),
      h("div", { class: "stack tight status" }),
      h("div"),
    ];
    this.element = h("div", { class: "stack game" }, this.heading, this.status, this.table);
    const watching = this.isWatched && { ".": () => this.nextTurn(), a: () => this.playOn(!this.#playsOn) };
    onKeys({ ...(!geometry && { r: () => this.again(0), n: () => this.again(1) }), ...watching }, signal);
    this.show(view);
  }

  /** Play the person's answer to the turn on the page. While one is on its way, another is dropped. */
  async send(answer) {
    if (this.#isSending) return;
    this.#isSending = true;
    await this.#request("moves", { revision: this.view.revision, ...answer });
    this.#isSending = false;
  }

  /** Keys come faster than answers. `answerTo(view)` is asked in its turn, and gives nothing if it no longer applies. */
  queue(answerTo) {
    this.#moves = this.#moves.then(() => {
      const answer = this.view.turn && answerTo(this.view);
      return answer && this.send(answer);
    });
  }

  nextTurn() {
    if (this.view.turn && !this.#isAsking) this.#ask({ revision: this.view.revision });
  }

  playOn(isOn) {
    this.#playsOn = isOn;
    this.#drawStatus();
    if (isOn) this.nextTurn();
  }

  /**
   * The same task with other luck, or the next one. A game in which nothing was played is not worth keeping. Another
   * tab may have played it meanwhile, and then the server refuses to delete it.
   */
  async again(step) {
    const { setup, revision, version, is_over: isOver } = this.view;
    try {
      await beginGame({ ...setup, seed: setup.seed + step, attempt: step ? 0 : setup.attempt + 1 });
      if (!revision && !isOver) await remove(this.path, { version }).catch(() => {});
    } catch (error) {
      this.report(error);
    }
  }

  report(error, ...buttons) {
    this.#failure = problem(error, ...buttons);
    this.#playsOn = false;
    this.#drawStatus();
  }

  show(view) {
    if (this.signal.aborted || (this.view && view.version < this.view.version)) return;
    this.view = view;
    // An opponent's reply that changes nothing here must not cost the person what they have drafted.
    const position = JSON.stringify([view.revision, view.observation, !view.turn, view.is_over]);
    if (position !== this.#drawn) this.#draw();
    this.#drawn = position;
    if (view.awaited.length && !this.#isAsking && !this.#failure) this.#ask({});
    this.#drawStatus();
  }

  async #ask(body, route = "advance") {
    this.#isAsking = true;
    this.#failure = null;
    this.#drawStatus();
    const buttons = () => [
      h(
        "button",
        { onclick: () => this.#ask(body.revision == null ? {} : { revision: this.view.revision }) },
        "Try again",
      ),
      this.view.awaited.length > 0 &&
        h("button", { onclick: () => this.#ask({}, `stand-in?version=${this.view.version}`) }, "Let a bot take over"),
    ];
    await this.#request(route, body, buttons);
    this.#isAsking = false;
    this.show(this.view);
    if (this.#playsOn) setTimeout(() => this.#playsOn && !this.signal.aborted && this.nextTurn(), PAUSE_MS);
  }

  async #request(route, body, buttons = () => []) {
    try {
      const view = await post(`${this.path}/${route}`, body);
      if (route === "moves") this.#failure = null;
      this.show(view);
    } catch (error) {
      this.report(error);
      await get(this.path).then(
        (view) => this.show(view),
        () => {},
      );
      this.report(error, buttons());
    }
  }

  #draw() {
    this.#keys.abort();
    this.#keys = new AbortController();
    const signal = AbortSignal.any([this.signal, this.#keys.signal]);
    refill(this.heading, this.#title(), this.#buttons());
    refill(this.table, (this.geometry ? diplomacyTable : boardTable)(this, signal));
  }

  #title() {
    const { setup } = this.view;
    const who =
      playerName(setup.players[setup.seat]) +
      (setup.seat && ` as ${seatName(setup.seat)}, against ${opponentsOf(setup).join(", ")}`);
    const settings = setup.config.startsWith("run:") && `settings of ${setup.config.slice(4)}`;
    const facts = [
      who,
      `seed ${setup.seed}`,
      !setup.seat && (setup.split === "val" ? "validation task" : "training task"),
      settings,
    ];
    return h("div", {}, h("h1", {}, setup.tag), h("p", { class: "muted" }, facts.filter(Boolean).join(" · ")));
  }

  #buttons() {
    const { id, setup, turns } = this.view;
    const button = (name, label, key, onclick) =>
      h("button", { id: name, onclick }, label, !this.geometry && keyHint(key));
    return h(
      "div",
      { class: "row" },
      button("retry", setup.seat ? "Rematch" : "Retry", "R", () => this.again(0)),
      !setup.seat && button("next-task", "Next task", "N", () => this.again(1)),
      h("button", { id: "export", disabled: !turns.length, onclick: () => exportGames([id]) }, "Export"),
      h("a", { class: "button", href: link("play", { tag: setup.tag }) }, "All games"),
    );
  }

  #drawStatus() {
    const { summary, awaited, turn, is_over: isOver } = this.view;
    const [words, tone] = outcomeOf(summary);
    const result =
      summary.outcome &&
      h(
        "p",
        { class: `notice ${tone}`, role: "status" },
        h("strong", {}, `${words}.`),
        ` Total reward ${rounded(summary.reward)}.`,
      );
    const names = awaited.length ? awaited.map(seatName).join(", ") : "the reply";
    const waiting =
      this.#isAsking &&
      (this.isWatched || !turn) &&
      h("span", { class: "waiting muted", role: "status" }, `Waiting for ${names}…`);
    const controls = this.isWatched &&
      !isOver && [
        h("button", { id: "next-turn", class: "primary", onclick: () => this.nextTurn() }, "Next turn", keyHint(".")),
        h(
          "button",
          { id: "play-on", "aria-pressed": String(this.#playsOn), onclick: () => this.playOn(!this.#playsOn) },
          "Play on",
          keyHint("A"),
        ),
      ];
    refill(this.status, result, this.#failure, (controls || waiting) && h("div", { class: "row" }, controls, waiting));
  }
}
