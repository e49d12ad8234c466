// The frame of a game: it sends moves, asks opponents and watched players for theirs, and keeps what went wrong.

import { get, post, remove } from "./api.js";
import { loadGeometry } from "./diplomacy-map.js";
import { h, link, onKeys } from "./dom.js";
import { boardTable } from "./play-board.js";
import { diplomacyTable } from "./play-diplomacy.js";
import { PERSON, gamePath, keyHint, opponentsOf, ownPlayersOf, refill } from "./play-parts.js";
import { playerList } from "./play-players.js";
import { exportGames } from "./play-saved.js";
import { Draft, discardDraft } from "./play-state.js";
import { delayOf, statusOf } from "./play-status.js";
import { moveList } from "./play-turns.js";

const PAUSE_MS = 600; // between the turns of a player that plays on
const WAIT_S = 2; // for a model's reply, in each request. A browser has few connections, so none may hang

export async function gamePage(address, signal) {
  try {
    const view = await get(gamePath(address.params.get("game")));
    return new Game(view, view.diplomacy && (await loadGeometry()), address, signal).element;
  } catch (error) {
    if (!error.status) throw error;
    const [title, lobby] = [h("h1", {}, "This game cannot be opened"), h("a", { href: link("play") }, "All games")];
    return h("div", { class: "empty" }, title, h("p", { role: "alert" }, error.message), lobby);
  }
}

class Game {
  isAsking = false;
  playsOn = false;
  failure = null; // why a model gave no reply
  refusal = null; // why something that the person did had no effect
  #moves = Promise.resolve();
  #drawn = {};
  #keys = new AbortController();
  #latestAsk = 0;
  #isSending = false;
  #isLeaving = false;

  constructor(view, geometry, address, signal) {
    Object.assign(this, { geometry, address, signal, path: gamePath(view.id) });
    this.heading = h("header", { class: "row spread" });
    this.status = h("div", { class: "stack tight" });
    this.table = h("div");
    this.players = h("section", { class: "stack tight", "aria-label": "Players" }); // the table gives it a place
    this.element = h("div", { class: "stack game" }, this.heading, this.status, this.table);
    const once = (step) => (event) => event.repeat || this.again(step);
    if (!geometry) onKeys({ r: once(0), n: once(1) }, signal);
    this.show(view);
  }

  get isWatched() {
    return this.view.setup.players[this.view.setup.seat] !== PERSON;
  }

  /** Those that a model is to answer for. */
  get awaitedSeats() {
    const { awaited, turn, setup } = this.view;
    return this.isWatched && turn ? [setup.seat, ...awaited] : awaited;
  }

  get isDelayed() {
    return !this.failure && Object.values(this.view.asking).some((seconds) => seconds >= WAIT_S);
  }

  /** Play the person's answer to the turn on the page. While one is on its way, another is dropped. */
  async send(answer) {
    if (this.#isSending) return;
    this.#isSending = true;
    try {
      const view = await post(`${this.path}/moves`, { revision: this.view.revision, ...answer });
      this.refusal = null;
      this.show(view);
    } catch (error) {
      await this.#refresh();
      this.report(error);
    }
    this.#isSending = false;
  }

  /** Keys come faster than answers. `answerTo(view)` is asked in its turn, and may find nothing to play. */
  queue(answerTo) {
    this.#moves = this.#moves.then(() => {
      const answer = this.view.turn && answerTo(this.view);
      return answer && this.send(answer);
    });
  }

  nextTurn() {
    if (this.isWatched && this.view.turn && !this.isAsking) this.#ask({ revision: this.view.revision });
  }

  playOn(isOn) {
    this.playsOn = isOn;
    this.#drawStatus();
    if (isOn) this.nextTurn();
  }

  /** Give up on any reply that is still awaited, and ask for it anew. */
  askAgain() {
    this.#ask({ again: true, revision: this.isWatched && this.view.turn ? this.view.revision : null });
  }

  /** Withdraw the reply that forfeited the game, and ask its model again. */
  takeBack() {
    this.amend(`take-back?version=${this.view.version}`).then(
      () => this.nextTurn(),
      (error) => this.#refresh().then(() => this.report(error)),
    );
  }

  /** Post a change of the players or of the result, and go on with the game as it then is. */
  async amend(route, body) {
    const view = await post(`${this.path}/${route}`, body);
    this.#latestAsk++;
    Object.assign(this, { isAsking: false, playsOn: false, failure: null, refusal: null });
    this.show(view);
  }

  /**
   * The same task with other luck, or the next one. A game in which nothing was played is not worth keeping, nor is its
   * place in the history. Another tab may have played it meanwhile, and then the server refuses to delete it.
   */
  async again(step) {
    if (this.#isLeaving) return;
    this.#isLeaving = true;
    const { setup, revision, version, is_over: isOver } = this.view;
    try {
      const next = { ...setup, seed: setup.seed + step, attempt: step ? 0 : setup.attempt + 1 };
      const address = link("play", { game: (await post("/api/play/games", next)).id });
      const deletion = !revision && !isOver && remove(this.path, { version }).then(() => true);
      const isDeleted = deletion && (await deletion.catch(() => false));
      if (!this.signal.aborted) location[isDeleted ? "replace" : "assign"](address);
    } catch (error) {
      this.#isLeaving = false;
      this.report(error);
    }
  }

  report(error) {
    this.refusal = error;
    this.#drawStatus();
  }

  show(view) {
    if (this.signal.aborted || (this.view && view.version < this.view.version)) return;
    this.view = view;
    if (this.draft?.turn !== view.turns.length) this.draft = new Draft(view.id, view.turns.length);
    // An opponent's reply that changes nothing on the table must not disturb the person who is typing there.
    if (this.#differs("table", view.revision, view.observation, !view.turn, view.is_over, view.setup.players))
      this.drawTable();
    if (this.#differs("players", view.version)) refill(this.players, playerList(this), moveList(this));
    if (view.is_over) discardDraft(view.id);
    const isDue = view.awaited.length > 0 || Object.keys(view.asking).length > 0;
    if (isDue && !this.isAsking && !this.failure) this.#ask({});
    this.#drawStatus();
  }

  /** Ask the models that are due, and wait until all have replied, one has failed, or a later call takes over. */
  async #ask(body) {
    const number = ++this.#latestAsk;
    const isCurrent = () => number === this.#latestAsk && !this.signal.aborted;
    Object.assign(this, { isAsking: true, failure: null });
    if (body.again) this.view.asking = {};
    this.#drawStatus();
    try {
      do {
        const view = await post(`${this.path}/advance`, { ...body, wait: WAIT_S });
        if (!isCurrent()) return;
        this.show(view);
        body = {};
      } while (Object.keys(this.view.asking).length);
    } catch (error) {
      await this.#refresh();
      if (!isCurrent()) return;
      Object.assign(this, { failure: error, playsOn: false });
    }
    this.isAsking = false;
    this.show(this.view);
    if (this.playsOn) setTimeout(() => this.playsOn && isCurrent() && this.nextTurn(), PAUSE_MS);
  }

  #refresh() {
    return get(this.path).then(
      (view) => this.show(view),
      () => {},
    );
  }

  /** Whether `facts` are others than when `part` was last drawn. */
  #differs(part, ...facts) {
    const before = this.#drawn[part];
    this.#drawn[part] = JSON.stringify(facts);
    return this.#drawn[part] !== before;
  }

  drawTable() {
    this.#keys.abort();
    this.#keys = new AbortController();
    const signal = AbortSignal.any([this.signal, this.#keys.signal]);
    if (this.isWatched) onKeys({ ".": () => this.nextTurn(), a: () => this.playOn(!this.playsOn) }, signal);
    refill(this.heading, this.#title(), this.#buttons());
    refill(this.table, () => (this.geometry ? diplomacyTable : boardTable)(this, signal));
  }

  /** While only the seconds of a delay change, the buttons stay, so that a click on one is not lost. */
  #drawStatus() {
    const { view, isAsking, isDelayed, playsOn, failure, refusal } = this;
    if (this.#differs("status", view.version, isAsking, isDelayed, playsOn, failure?.message, refusal?.message))
      refill(this.status, statusOf(this));
    this.status.querySelector(".delay")?.replaceChildren(delayOf(view));
  }

  #title() {
    const { setup } = this.view;
    const facts = [
      ownPlayersOf(this.view) + (setup.seat && `, against ${opponentsOf(this.view)}`),
      `seed ${setup.seed}`,
      !setup.seat && (setup.split === "val" ? "validation task" : "training task"),
      setup.config.startsWith("run:") && `settings of ${setup.config.slice(4)}`,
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
}
