// A power's orders for one phase, given by clicks on the map or chosen in a list. Both offer only legal ones.

import { parseOrder, provinceOf } from "./diplomacy-notation.js";
import { fill, h, onKeys } from "./dom.js";
import { counted, field } from "./parts.js";
import { keyHint, option, refill, turnForm } from "./play-parts.js";

const KINDS = { H: "Hold", "-": "Move", S: "Support", C: "Convoy", R: "Retreat", B: "Build", D: "Disband" };
const KEYS = { H: "h", "-": "m", S: "s", C: "c", R: "m", D: "d" };
const QUESTIONS = {
  "-": ["Where to?"],
  R: ["Where to?"],
  S: ["Support which unit?", "Into where? Its own province supports a hold."],
  C: ["Convoy which army?", "To where?"],
};

/** The provinces to click, after the unit, for an order. */
function clicksOf({ helped, to }) {
  return (helped ? [helped, to ?? helped] : to ? [to] : []).map(provinceOf);
}

export class OrderPad {
  #given; // by province
  #partial = null; // the order that is being clicked together: its province, its kind, and the clicks so far

  /** `redraw` is called whenever the map should change. */
  constructor(game, redraw, signal) {
    const { legal_orders: legal, orders_due: due, builds, phases } = game.view.diplomacy;
    Object.assign(this, { game, redraw, due, builds, stage: phases.at(-1).name.at(-1) });
    this.legal = new Map(Object.entries(legal).map(([province, orders]) => [province, orders.map(parseOrder)]));
    const isLegal = ([province, order]) => legal[province]?.includes(order);
    this.#given = new Map(game.draft.values.orders?.filter(isLegal));
    this.selects = new Map([...this.legal.keys()].map((province) => [province, this.#select(province)]));
    this.toolbar = h("div", { class: "row toolbar", role: "toolbar", "aria-label": "The order" });
    this.count = h("span", { class: "muted small" });
    this.submit = h("button", { class: "primary", id: "submit" }, "Submit orders");
    this.form = this.#form();
    const byKey = (key) => () => this.#begin(this.#kinds().find((kind) => KEYS[kind] === key));
    onKeys(
      { ...Object.fromEntries(Object.values(KEYS).map((key) => [key, byKey(key)])), Escape: () => this.#set(null) },
      signal,
    );
    this.#drawPanels();
  }

  get orders() {
    return [...this.#given.values()];
  }

  get mapOptions() {
    const marked = (provinces, mark) => Object.fromEntries([...provinces].map((province) => [province, mark]));
    const chosen = this.#partial ? [this.#partial.province, ...this.#partial.clicks] : [];
    const marks = {
      ...marked(this.legal.keys(), this.stage === "A" ? "target" : "ready"),
      ...marked(this.#targets(), "target"),
      ...marked(chosen, "chosen"),
    };
    return { marks, onProvince: (province) => this.#click(province) };
  }

  #click(province) {
    const partial = this.#partial;
    if (this.#targets().includes(province)) return this.#set({ ...partial, clicks: [...partial.clicks, province] });
    if (!this.legal.has(province)) return this.#set(null);
    if (this.stage === "A" && this.#given.has(province)) return this.#give(province, "");
    if (province === partial?.province && this.stage === "M") return this.#begin("H");
    this.#set({ province, kind: { M: "-", R: "R", A: this.builds > 0 ? "B" : "D" }[this.stage], clicks: [] });
  }

  #begin(kind) {
    if (kind) this.#set({ ...this.#partial, kind, clicks: [] });
  }

  #set(partial) {
    this.#partial = partial;
    const whole = this.#whole();
    if (whole.length === 1) return this.#give(partial.province, whole[0].text);
    this.#drawPanels();
    this.redraw();
  }

  /** A build or a disband beyond those that are due takes the place of the earliest. */
  #give(province, order) {
    this.#given.delete(province);
    if (order && this.#given.size === this.due) this.#given.delete(this.#given.keys().next().value);
    if (order) this.#given.set(province, order);
    this.game.draft.update({ orders: [...this.#given] });
    this.#set(null);
  }

  #candidates() {
    if (!this.#partial) return [];
    const { province, kind, clicks } = this.#partial;
    return this.legal
      .get(province)
      .filter((order) => order.kind === kind && clicks.every((click, at) => clicksOf(order)[at] === click));
  }

  #targets() {
    return this.#candidates().flatMap((order) => clicksOf(order)[this.#partial.clicks.length] ?? []);
  }

  /** Those that need no further click. Several differ by a coast or the kind of unit. A land route beats a convoy. */
  #whole() {
    const whole = this.#candidates().filter((order) => clicksOf(order).length === this.#partial.clicks.length);
    return whole.filter((order) => !whole.some(({ text }) => order.text === `${text} VIA`));
  }

  #kinds() {
    return Object.keys(KINDS).filter((kind) =>
      this.legal.get(this.#partial?.province)?.some((order) => order.kind === kind),
    );
  }

  #drawPanels() {
    for (const [province, select] of this.selects) select.value = this.#given.get(province) ?? "";
    fill(this.count, `${this.#given.size} of ${this.due}`);
    this.submit.disabled = this.builds < 0 && this.#given.size < this.due;
    refill(this.toolbar, this.#partial ? this.#orderTools() : h("span", { class: "muted" }, this.#invitation()));
  }

  #invitation() {
    if (this.stage !== "A") return `Click ${this.stage === "R" ? "a dislodged" : "a"} unit, and then a province.`;
    return this.builds > 0 ? "Click a home centre to build there." : "Click a unit to disband it.";
  }

  #orderTools() {
    const { province, kind, clicks } = this.#partial;
    const whole = this.#whole();
    if (whole.length) {
      const choice = ({ text }, index) =>
        h("button", { class: "mono", autofocus: !index, onclick: () => this.#give(province, text) }, text);
      return [h("span", {}, "Which?"), whole.map(choice)];
    }
    const tool = (one) =>
      h(
        "button",
        { id: `kind-${KINDS[one]}`, "aria-pressed": String(one === kind), onclick: () => this.#begin(one) },
        KINDS[one],
        keyHint(KEYS[one].toUpperCase()),
      );
    return [h("span", { class: "muted" }, QUESTIONS[kind][clicks.length]), !clicks.length && this.#kinds().map(tool)];
  }

  #select(province) {
    const orders = this.legal.get(province);
    const usual = { M: "Holds", R: "Disbands", A: this.builds > 0 ? "No build" : "Stays" }[this.stage];
    const group = ([kind, label]) => {
      // Without the unit's name, typing a province's first letters finds a move there.
      const short = ({ text, unit, to }) =>
        this.stage === "A" ? text : kind === "-" ? text.slice(text.lastIndexOf(to)) : text.slice(unit.length + 1);
      const ofKind = orders.filter((order) => order.kind === kind);
      return (
        ofKind.length > 0 &&
        h(
          "optgroup",
          { label },
          ofKind.map((order) => option(order.text, short(order))),
        )
      );
    };
    const onchange = (event) => this.#give(province, event.target.value);
    return h(
      "select",
      { id: `order-${province}`, class: "mono", onchange },
      option("", usual),
      Object.entries(KINDS).map(group),
    );
  }

  #form() {
    const { diplomacy, turn } = this.game.view;
    const title = {
      M: "Your orders",
      R: "Your retreats",
      A: `${this.builds > 0 ? "Build" : "Disband"} ${counted(this.due, "unit")}`,
    }[this.stage];
    const row = ([province, select]) =>
      h(
        "label",
        { class: "order-row" },
        h("code", {}, this.builds > 0 ? province : this.legal.get(province)[0].unit),
        select,
      );
    const thought = this.game.draft.textarea("thought");
    const analysis =
      (diplomacy.analyses || turn.thinks) && field("Analysis (optional, private, and exported)", thought);
    const send = () => this.game.send({ orders: this.orders, thought: thought.value });
    return turnForm(
      send,
      h("div", { class: "row spread" }, h("h2", {}, title), this.count),
      [...this.selects].map(row),
      analysis,
      this.submit,
    );
  }
}
