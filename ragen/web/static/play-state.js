// What outlives a reload: the view, which is kept in the address, and drafts, which are kept in the browser's storage.

import { h } from "./dom.js";
import { addressKeeper } from "./place.js";
import { remembered } from "./theme.js";

const DRAFTS = "play drafts";
const MAX_DRAFTS = 50;

/** The parameters of the page's address, which each part of the page reads and updates. */
export class Address {
  constructor(params, signal) {
    this.params = params;
    this.update = addressKeeper(params, signal);
  }

  /** A `details` element that is open if the address has `open=name`. */
  details(name, summary, ...content) {
    const opened = () => this.params.getAll("open");
    const ontoggle = ({ target }) => {
      if (target.open === opened().includes(name)) return;
      this.update({ open: target.open ? [...opened(), name] : opened().filter((other) => other !== name) });
    };
    const title = h("summary", { id: `open-${name}` }, summary);
    return h("details", { open: opened().includes(name), ontoggle }, title, content);
  }
}

/** What the person has typed or chosen for one turn of a game, and has not sent yet. */
export class Draft {
  #game;

  constructor(game, turn) {
    const kept = remembered(DRAFTS)?.find((draft) => draft.game === game && draft.turn === turn);
    this.#game = game;
    this.turn = turn;
    this.values = kept?.values ?? {};
  }

  update(changes) {
    Object.assign(this.values, changes);
    const draft = { game: this.#game, turn: this.turn, values: this.values };
    remembered(DRAFTS, [draft, ...draftsExcept(this.#game)].slice(0, MAX_DRAFTS));
  }

  /** A box whose text is kept as `values[name]`. Escape leaves it, so that the page's keys work again. */
  textarea(name, attributes, usual = "") {
    const oninput = (event) => this.update({ [name]: event.target.value });
    const onkeydown = (event) => event.key === "Escape" && event.target.blur();
    return h("textarea", { id: name, rows: 2, oninput, onkeydown, ...attributes }, this.values[name] ?? usual);
  }
}

export function discardDraft(game) {
  remembered(DRAFTS, draftsExcept(game));
}

function draftsExcept(game) {
  return (remembered(DRAFTS) ?? []).filter((draft) => draft.game !== game);
}
