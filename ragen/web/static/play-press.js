// The form of a negotiation round: messages, each with what it can carry, and the power's private notes.

import { titled } from "./diplomacy-notation.js";
import { fill, h } from "./dom.js";
import { counted, field } from "./parts.js";
import { isBot, option, turnForm } from "./play-parts.js";

const EVERYONE = "ALL";

export function pressForm(game) {
  const { view, draft } = game;
  const { press } = view.diplomacy;
  const [fewest, most] = press.count;
  const bots = press.recipients.filter((power) => power !== EVERYONE && isBot(view.setup.players[power]));
  const letters = new Set();
  const list = h("div", { class: "stack tight" });
  const submit = h("button", { class: "primary", id: "submit" });
  const messages = () => [...letters].map((letter) => letter.read());
  const save = () => (draft.update({ messages: messages() }), update());
  const write = () => (addLetter().querySelector("select").focus(), save());
  const add = h("button", { type: "button", id: "add", onclick: write }, "Write a message");

  function addLetter(message = {}) {
    const discard = () => (letters.delete(letter), letter.element.remove(), save(), add.focus());
    const letter = letterForm(press, bots, message, { save, discard });
    letters.add(letter);
    list.append(letter.element);
    return letter.element;
  }

  function update() {
    add.hidden = letters.size >= most;
    list.hidden = !letters.size;
    submit.disabled = letters.size < fewest;
    fill(submit, letters.size ? `Send ${counted(letters.size, "message")}` : "Send nothing");
  }

  for (const message of draft.values.messages ?? []) addLetter(message);
  while (letters.size < fewest) addLetter();
  update();
  const notes = privateNotes(game);
  const send = () => {
    const written = Object.fromEntries(notes.map(([, box]) => [box.id, box.value]));
    return game.send({ messages: messages(), ...written });
  };
  const heading = h(
    "div",
    { class: "row spread" },
    h("h2", {}, "Negotiation"),
    h("span", { class: "muted small" }, `round ${press.round.join(" of ")}`),
  );
  const fields = notes.map(([label, box]) => field(label, box));
  return turnForm(
    send,
    heading,
    h("p", { class: "muted" }, `Send up to ${counted(most, "message")}. The orders come next.`),
    bots.length > 0 && botNotice(bots, bots.length === press.recipients.length - 1),
    list,
    add,
    notes.length > 0 && game.address.details("notes", "Private notes", h("div", { class: "stack tight" }, fields)),
    submit,
  );
}

/** The label and the box of each note that the game takes. */
function privateNotes({ view: { diplomacy, turn }, draft }) {
  const { characters, goals } = diplomacy.press;
  return [
    (diplomacy.analyses || turn.thinks) && ["Analysis", draft.textarea("thought")],
    characters.goals > 0 && ["Goals", draft.textarea("goals", { maxlength: characters.goals }, goals)],
    characters.diary > 0 && ["Diary", draft.textarea("diary", { maxlength: characters.diary })],
  ].filter(Boolean);
}

function botNotice(bots, areAll) {
  const who = areAll ? "All the other powers" : new Intl.ListFormat("en").format(bots.map(titled));
  return h(
    "p",
    { class: "notice small" },
    `Bots do not read messages, and nothing that you write changes their orders. ${who} `,
    bots.length === 1 && !areAll ? "is played by a bot." : "are played by bots.",
  );
}

/** The fields of one message, which start as `message` has them. */
function letterForm({ recipients, types, pledges, characters }, bots, message, { save, discard }) {
  const recipient = (power) =>
    power === EVERYONE ? "Everyone" : titled(power) + (bots.includes(power) ? " (bot)" : "");
  const to = h(
    "select",
    {},
    recipients.map((power) => option(power, recipient(power), message.to)),
  );
  const offered = types.filter((name) => name !== "promise" || pledges.length);
  const type = h(
    "select",
    {},
    offered.map((name) => option(name, name, message.type)),
  );
  const group = (kind, label) =>
    h(
      "optgroup",
      { label },
      pledges.filter((one) => one.startsWith(kind)).map((one) => option(one, one, message.pledge)),
    );
  const pledge = h(
    "select",
    { class: "mono" },
    group("avoid", "To stay out of a province"),
    group("order", "To give an order"),
  );
  const promised = field("Pledge, which the game checks", pledge);
  const showPledge = () => (promised.hidden = type.value !== "promise");
  showPledge();
  const text = h("textarea", { rows: 2, maxlength: characters.message }, message.text);
  const remove = h(
    "button",
    { type: "button", class: "quiet", "aria-label": "Discard this message", onclick: discard },
    "×",
  );
  const words = characters.message > 0 && field(`Words, up to ${characters.message} characters`, text);
  const element = h(
    "div",
    { class: "letter stack tight", oninput: () => (showPledge(), save()) },
    h("div", { class: "address" }, field("To", to), field("Type", type), remove),
    promised,
    words,
  );
  return {
    element,
    read: () => ({ to: to.value, type: type.value, pledge: promised.hidden ? null : pledge.value, text: text.value }),
  };
}
