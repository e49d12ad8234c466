// The form of a negotiation round: messages, each with what it can carry, and the power's private notes.

import { titled } from "./diplomacy-notation.js";
import { fill, h } from "./dom.js";
import { counted, field, option, turnForm } from "./play-parts.js";

export function pressForm(game) {
  const { diplomacy, turn } = game.view;
  const {
    round,
    count: [fewest, most],
    characters,
    goals,
  } = diplomacy.press;
  const drafts = new Set();
  const list = h("div", { class: "stack tight" });
  const submit = h("button", { class: "primary", id: "submit" });
  const add = h(
    "button",
    { type: "button", id: "add", onclick: () => addDraft().querySelector("select").focus() },
    "Write a message",
  );

  function addDraft() {
    const draft = letterForm(
      diplomacy.press,
      () => (drafts.delete(draft), draft.element.remove(), update(), add.focus()),
    );
    drafts.add(draft);
    list.append(draft.element);
    update();
    return draft.element;
  }

  function update() {
    add.hidden = drafts.size >= most;
    list.hidden = !drafts.size;
    fill(submit, drafts.size ? `Send ${counted(drafts.size, "message")}` : "Send nothing").disabled =
      drafts.size < fewest;
  }

  while (drafts.size < fewest) addDraft();
  update();
  const notes = {
    thought: (diplomacy.analyses || turn.thinks) && ["Analysis", h("textarea", { rows: 2 })],
    goals: characters.goals > 0 && ["Goals", h("input", { maxlength: characters.goals, value: goals })],
    diary: characters.diary > 0 && ["Diary", h("textarea", { rows: 2, maxlength: characters.diary })],
  };
  const kept = Object.entries(notes).filter(([, note]) => note);
  const fields = h(
    "div",
    { class: "stack tight" },
    kept.map(([, [label, control]]) => field(label, control)),
  );
  const send = () => {
    const written = Object.fromEntries(kept.map(([name, [, control]]) => [name, control.value]));
    return game.send({ messages: [...drafts].map((draft) => draft.read()), ...written });
  };
  const heading = h(
    "div",
    { class: "row spread" },
    h("h2", {}, "Negotiation"),
    h("span", { class: "muted small" }, `round ${round.join(" of ")}`),
  );
  const about = h("p", { class: "muted" }, `Send up to ${counted(most, "message")}. The orders come next.`);
  return turnForm(
    send,
    heading,
    about,
    list,
    add,
    kept.length > 0 && h("details", {}, h("summary", {}, "Private notes"), fields),
    submit,
  );
}

function letterForm({ recipients, types, pledges, characters }, discard) {
  const to = h(
    "select",
    {},
    recipients.map((power) => option(power, power === "ALL" ? "Everyone" : titled(power))),
  );
  const offered = types.filter((name) => name !== "promise" || pledges.length);
  const type = h(
    "select",
    { onchange: () => (promised.hidden = type.value !== "promise") },
    offered.map((name) => option(name, name)),
  );
  const group = (kind, label) =>
    h(
      "optgroup",
      { label },
      pledges.filter((one) => one.startsWith(kind)).map((one) => option(one, one)),
    );
  const pledge = h(
    "select",
    { class: "mono" },
    group("avoid", "To stay out of a province"),
    group("order", "To give an order"),
  );
  const promised = Object.assign(field("Pledge, which the game checks", pledge), { hidden: true });
  const text = h("textarea", { rows: 2, maxlength: characters.message });
  const remove = h(
    "button",
    { type: "button", class: "quiet", "aria-label": "Discard this message", onclick: discard },
    "×",
  );
  const words = characters.message > 0 && field(`Words, up to ${characters.message} characters`, text);
  const element = h(
    "div",
    { class: "draft stack tight" },
    h("div", { class: "address" }, field("To", to), field("Type", type), remove),
    promised,
    words,
  );
  return {
    element,
    read: () => ({ to: to.value, type: type.value, pledge: promised.hidden ? null : pledge.value, text: text.value }),
  };
}
