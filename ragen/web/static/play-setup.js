// The form for a new game. The address keeps every choice, and `?run=` chooses a run's settings and checkpoint.

import { get, post } from "./api.js";
import { fill, h, link } from "./dom.js";
import { field } from "./parts.js";
import { PERSON, option, playerName, problem, refill, seatName } from "./play-parts.js";
import { TYPED, offeredPlayers, playerSelect, serverFields, withServer } from "./play-players.js";

const PRESETS = "presets"; // in the address, for the config whose id is empty
const FAMILIES = {
  Puzzles: ["sokoban", "frozen_lake", "sudoku", "spatial", "gymnasium", "textarena", "bandit"],
  Games: ["diplomacy", "diplomacy_press", "tic_tac_toe", "tic_tac_toe_duel", "textarena_multiplayer"],
  "Maths, code and the web": ["countdown", "metamathqa", "gsm8k", "reasoning_gym", "code_exec", "lean", "webshop"],
};

export async function setupForm(address) {
  const form = new SetupForm(await get("/api/play/choices"), address);
  await form.open();
  return form.element;
}

class SetupForm {
  tags = [];
  details = null;
  #latest = 0;

  constructor(choices, address) {
    Object.assign(this, { choices, address });
    this.picker = h("div", { class: "stack" });
    this.options = h("div", { class: "stack" });
    this.notice = h("div");
    this.start = h("button", { class: "primary" }, "Start");
    const onsubmit = (event) => (event.preventDefault(), this.begin());
    const side = h("div", { class: "card stack" }, this.options, this.notice, this.start);
    this.element = h(
      "form",
      { class: "setup", "aria-label": "New game", onsubmit, oninput: () => this.save(), onchange: () => this.save() },
      h("div", { class: "card" }, this.picker),
      side,
    );
  }

  /** Take the choices from the address, and say which of them are no longer to be had. */
  async open() {
    const { configs, checkpoints } = this.choices;
    const given = Object.fromEntries(this.address.params);
    const config = given.config === PRESETS ? "" : (given.config ?? (given.run && `run:${given.run}`));
    const ofRun = given.run && checkpoints.find((checkpoint) => checkpoint.config === config)?.player;
    const seated = Object.entries(given).filter(([name]) => name.startsWith("seat-"));
    Object.assign(this, {
      config: configs.some(({ id }) => id === config) ? config : configs[0].id,
      tag: given.tag,
      player: given.player ?? ofRun,
      seat: given.seat,
      opponents: Object.fromEntries(seated.map(([name, player]) => [name.slice("seat-".length), player])),
      server: { address: given.address ?? "", model: given.model ?? "" },
      years: given.years,
      seed: given.seed ?? Math.floor(Math.random() * 1e6),
      split: ["train", "val"].includes(given.split) ? given.split : null,
    });
    this.address.update({ seed: this.seed });
    await this.load({ saves: false });
    if (!this.details) return;
    const players = [given.player, ...seated.map(([, player]) => player)];
    const missing = new Set([
      config != null && config !== this.config && `the settings of ${config.replace(/^run:/, "") || PRESETS}`,
      given.tag !== this.tag && given.tag,
      ...players.map((player) => player && !this.isOffered(player) && playerName(player)),
    ]);
    const names = [...missing].filter(Boolean).join("; ");
    const message = `This link names what is not here: ${names}. The form shows other choices in their place.`;
    if (names) fill(this.notice, h("p", { class: "notice warn", role: "alert" }, message));
  }

  /** Write the choices to the address. Those that are as usual are left out. */
  save() {
    const unless = (usual, value) => (value === usual ? null : value);
    const earlier = [...this.address.params.keys()].filter((name) => name === "run" || name.startsWith("seat-"));
    const seats = Object.entries(this.opponents).map(([seat, player]) => [
      `seat-${seat}`,
      unless(this.details?.bot, player),
    ]);
    this.address.update({
      ...Object.fromEntries(earlier.map((name) => [name, null])),
      config: unless(this.choices.configs[0].id, this.config) === null ? null : this.config || PRESETS,
      tag: this.tag,
      seed: this.seed,
      player: unless(PERSON, this.player),
      seat: this.seat,
      ...Object.fromEntries(seats),
      ...this.server,
      years: this.years,
      split: this.split,
    });
  }

  /** Only the latest of several loads that overlap is shown. */
  async load({ onlyDetails = false, saves = true } = {}) {
    const number = ++this.#latest;
    this.start.disabled = true;
    try {
      if (!onlyDetails) {
        const tags = await get("/api/play/tags", { config: this.config });
        if (number !== this.#latest) return;
        this.takeTags(tags);
      }
      const details = await get("/api/play/tag", { config: this.config, tag: this.tag });
      if (number !== this.#latest) return;
      this.takeDetails(details);
      fill(this.notice);
    } catch (error) {
      if (number !== this.#latest) return;
      this.details = null;
      fill(this.notice, problem(error));
    }
    this.start.disabled = !this.details;
    this.drawOptions();
    if (!onlyDetails) this.drawPicker();
    if (saves) this.save();
  }

  takeTags(tags) {
    this.tags = tags;
    if (!tags.some(({ tag }) => tag === this.tag)) this.tag = (tags.find(({ own }) => own) ?? tags[0]).tag;
  }

  isOffered(player) {
    return [PERSON, TYPED, ...Object.values(offeredPlayers(this.choices, this.details)).flat()].includes(player);
  }

  takeDetails(details) {
    const kept = (player, usual) => (this.isOffered(player) ? player : usual);
    this.details = details;
    this.player = kept(this.player, PERSON);
    this.seat = [this.seat, "FRANCE", details.seats[0]].find((seat) => details.seats.includes(seat)) ?? "";
    this.opponents = Object.fromEntries(details.seats.map((seat) => [seat, kept(this.opponents[seat], details.bot)]));
  }

  /** A checkpoint plays best under the prompts and the tag that it was trained with. Where it cannot, this says so. */
  async follow(player, { always }) {
    const config = this.choices.checkpoints.find((checkpoint) => checkpoint.player === player)?.config;
    this.drawOptions();
    if (!config || config === this.config) return;
    this.start.disabled = true;
    const type = this.tags.find(({ tag }) => tag === this.tag)?.type;
    const own = (await get("/api/play/tags", { config }).catch(() => [])).filter((entry) => entry.own);
    const alike = own.find(({ tag }) => tag === this.tag) ?? own.find((entry) => entry.type === type);
    const trainedOn = alike ?? (always && own[0]);
    if (trainedOn) [this.config, this.tag] = [config, trainedOn.tag];
    await this.load();
    if (trainedOn || !this.details) return;
    const warning = `${playerName(player)} was not trained on ${this.tag}, so it may not make valid moves.`;
    const advice = `For the prompts and limits that it knows, choose ${config.replace(/^run:/, "")} under Settings.`;
    fill(this.notice, h("p", { class: "notice warn", role: "alert" }, `${warning} ${advice}`));
  }

  drawPicker() {
    const tile = ({ tag }) => {
      const onchange = () => ((this.tag = tag), this.load({ onlyDetails: true }));
      const radio = h("input", { type: "radio", name: "tag", id: `tag-${tag}`, checked: tag === this.tag, onchange });
      return h("label", { class: "tile", title: tag }, radio, tag);
    };
    const familyOf = ({ type, own }) =>
      own ? "In these settings" : (Object.keys(FAMILIES).find((name) => FAMILIES[name].includes(type)) ?? "Others");
    const family = (name) => {
      const members = this.tags.filter((entry) => familyOf(entry) === name);
      return (
        members.length > 0 && h("fieldset", {}, h("legend", {}, name), h("div", { class: "tiles" }, members.map(tile)))
      );
    };
    const configs = this.choices.configs.map(({ id, label }) => option(id, label, this.config));
    const settings = h(
      "select",
      { id: "config", onchange: (event) => ((this.config = event.target.value), this.load()) },
      configs,
    );
    const heading = h(
      "div",
      { class: "row spread" },
      h("h2", {}, "Environment"),
      h("label", { class: "row muted" }, "Settings", settings),
    );
    refill(this.picker, heading, ["In these settings", ...Object.keys(FAMILIES), "Others"].map(family));
  }

  drawOptions() {
    const title = h("div", {}, h("h2", {}, this.tag), h("p", { class: "muted" }, this.details?.instruction));
    if (!this.details) return refill(this.options, title);
    const choose = (player) => ((this.player = player), this.follow(player, { always: true }));
    const player = field("Player", this.playerSelect("player", this.player, choose, { withPerson: true }));
    const splits = [option("train", "Training", this.usedSplit), option("val", "Validation", this.usedSplit)];
    const split = h("select", { id: "split", onchange: (event) => (this.split = event.target.value) }, splits);
    const horizon = this.horizon != null && field("Years", this.numberInput("years", this.horizon, 1, 99));
    const seed = field("Seed", this.numberInput("seed", this.seed, 0, Number.MAX_SAFE_INTEGER));
    const hasServer = [this.player, ...this.others.map((seat) => this.opponents[seat])].includes(TYPED);
    const task = h("div", { class: "fields" }, horizon, seed, !this.seat && field("Tasks", split));
    refill(
      this.options,
      title,
      h("div", { class: "fields" }, player, this.seat && this.seatField()),
      this.seat && this.opponentFields(),
      hasServer && serverFields(this.server),
      task,
    );
  }

  /** What a person plays may be trained on, so they get no validation task unless they ask. */
  get usedSplit() {
    return this.split ?? (this.player === PERSON ? "train" : "val");
  }

  /** Null where the game has none. */
  get horizon() {
    return this.details.horizon == null ? null : Number(this.years || this.details.horizon);
  }

  get others() {
    return this.details.seats.filter((seat) => seat !== this.seat);
  }

  seatField() {
    const onchange = (event) => ((this.seat = event.target.value), this.drawOptions());
    const seats = this.details.seats.map((seat) => option(seat, seatName(seat), this.seat));
    return field(this.horizon == null ? "Seat" : "Power", h("select", { id: "seat", onchange }, seats));
  }

  opponentFields() {
    const seatAll = (seats) => (player) => {
      for (const seat of seats) this.opponents[seat] = player;
      this.follow(player, { always: false });
    };
    const players = new Set(this.others.map((seat) => this.opponents[seat]));
    const all = this.playerSelect(
      "opponents",
      players.size === 1 ? [...players][0] : null,
      seatAll(this.details.seats),
    );
    if (this.others.length < 2) return field("Opponent", all);
    const each = this.others.map((seat) =>
      field(seatName(seat), this.playerSelect(`seat-${seat}`, this.opponents[seat], seatAll([seat]))),
    );
    const more = this.address.details("seats", "Choose one by one", h("div", { class: "fields" }, each));
    return h("div", { class: "stack tight" }, field("Opponents", all), more);
  }

  playerSelect(id, ...choice) {
    return playerSelect(id, offeredPlayers(this.choices, this.details), ...choice);
  }

  numberInput(id, value, min, max) {
    const oninput = (event) => (this[id] = event.target.value);
    return h("input", { id, type: "number", value, min, max, required: true, oninput });
  }

  async begin() {
    const { config, tag, seat, horizon } = this;
    const players = withServer({ ...this.opponents, [seat]: this.player }, this.server);
    const setup = { config, tag, seat, horizon, players, seed: Number(this.seed), split: this.usedSplit };
    fill(this.start, "Starting…").disabled = true;
    try {
      const { id } = await post("/api/play/games", setup);
      if (this.element.isConnected) location.hash = link("play", { game: id });
    } catch (error) {
      fill(this.notice, problem(error));
      fill(this.start, "Start").disabled = false;
    }
  }
}
