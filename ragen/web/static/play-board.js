// The table of any environment but Diplomacy: its board or text, the controls that suit it, and the turns so far.

import { get } from "./api.js";
import { fill, h, onKeys } from "./dom.js";
import { withImages } from "./images.js";
import { counted, field } from "./parts.js";
import { ARROWS, keyHint, playBoard, rounded, seatName, turnForm } from "./play-parts.js";
import { sudokuControls } from "./play-sudoku.js";
import { promptOf, turnList } from "./play-turns.js";

const MAX_BUTTONS = 40;

export function boardTable(game, signal) {
  const { view, address } = game;
  const isMine = Boolean(view.turn) && !game.isWatched;
  const stage = h("div", { class: "play-stage" });
  const controls = isMine && controlsOf(game, stage, signal);
  const asText = () => h("pre", { class: "play-observation", id: "observation" }, withImages(view.observation));
  if (!stage.hasChildNodes()) fill(stage, view.board ? playBoard(view) : asText());
  const warning = isMine && view.turn.warning && h("p", { class: "notice warn" }, view.turn.warning);
  const about = [view.instruction, !view.board && view.legend]
    .filter(Boolean)
    .map((text) => h("p", { class: "muted legend" }, text));
  const text = view.board && address.details("text", "The observation as text", h("pre", {}, view.observation));
  const main = h(
    "div",
    { class: "card stack" },
    about,
    stage,
    warning || null,
    controls,
    isMine && hintButton(game, signal),
  );
  const side = h("div", { class: "card stack" }, figures(view), game.players, text, promptOf(game), turnList(game));
  return h("div", { class: "play-table" }, main, side);
}

function figures({ summary, turn, standings }) {
  const figure = (label, value) => h("div", {}, h("dt", { class: "muted small" }, label), h("dd", {}, value));
  const left = turn && [figure("Actions left", turn.actions_left), figure("Turns left", turn.turns_left)];
  const scores = Object.entries(standings ?? {}).map(([seat, score]) =>
    figure(`Score of ${seatName(seat)}`, rounded(score)),
  );
  return h("dl", { class: "figures" }, figure("Reward", rounded(summary.reward)), left, scores);
}

function controlsOf(game, stage, signal) {
  const { board, turn } = game.view;
  if (turn.needs_whole_reply || turn.form || game.draft.values.isTyping) return textBox(game);
  const thought = turn.thinks && thoughtBox(game);
  const typing = typingButton(game, "Type instead", true);
  const footer = h("div", { class: "row spread" }, openTurn(game, signal) ?? h("span"), typing);
  const wrapped = (controls) => h("div", { class: "stack controls" }, controls, thought, footer);
  if (board?.kind === "sudoku")
    return wrapped(sudokuControls(game, stage, (action) => act(game, action, { isListed: false }), signal));
  if (board?.kind === "tic-tac-toe")
    fill(
      stage,
      playBoard(game.view, (row, column) => markCell(game, row, column)),
    );
  const count = turn.legal_actions.length;
  return count && count <= MAX_BUTTONS ? wrapped(actionButtons(game, signal)) : textBox(game);
}

function typingButton(game, label, isTyping) {
  const onclick = () => {
    game.draft.update({ isTyping });
    game.drawTable();
    document.getElementById("answer")?.focus();
  };
  return h("button", { type: "button", class: "quiet small", id: "type", onclick }, label);
}

/** `action` is played at once for the person to see, and joins the open turn, as a model's next action would. */
function act(game, action, { isListed = true } = {}) {
  game.queue(
    ({ turn }) =>
      (!isListed || turn.legal_actions.includes(action)) && { actions: [action], hold: true, thought: thoughtOf(game) },
  );
}

function thoughtOf({ draft }) {
  return draft.values.thought ?? "";
}

function thoughtBox({ draft }) {
  return field("Reasoning for this turn (optional, and exported)", draft.textarea("thought"));
}

function openTurn(game, signal) {
  const { held, room } = game.view.turn;
  if (!held.length)
    return room > 1 ? h("span", { class: "muted small" }, `A turn holds up to ${counted(room, "action")}.`) : null;
  const end = () => game.queue(({ turn }) => turn.held.length > 0 && { thought: thoughtOf(game) });
  onKeys({ e: end }, signal);
  const chips = held.map((action) => h("span", { class: "badge accent" }, action));
  return h(
    "span",
    { class: "row small" },
    `This turn, ${held.length} of ${room}:`,
    chips,
    h("button", { id: "end-turn", onclick: end }, "End turn", keyHint("E")),
  );
}

function actionButtons(game, signal) {
  const actions = game.view.turn.legal_actions;
  const arrowOf = (action) => Object.keys(ARROWS).find((key) => ARROWS[key].names.includes(action.toLowerCase()));
  const unkeyed = actions.filter((action) => !arrowOf(action));
  const keyOf = (action) =>
    arrowOf(action) ?? (!game.view.board && unkeyed.length < 10 ? String(unkeyed.indexOf(action) + 1) : null);
  onKeys(Object.fromEntries(actions.filter(keyOf).map((action) => [keyOf(action), () => act(game, action)])), signal);
  const button = (action) => {
    const key = keyOf(action);
    return h(
      "button",
      { id: `action-${action}`, onclick: () => act(game, action) },
      action,
      key && keyHint(ARROWS[key]?.sign ?? key),
    );
  };
  return h("div", { class: "row actions", role: "group", "aria-label": "Actions" }, actions.map(button));
}

function markCell(game, row, column) {
  const names = [`${"ABC"[row]}${column + 1}`, "abcdefghi"[3 * row + column]];
  const action = names.find((name) => game.view.turn.legal_actions.includes(name));
  if (action) act(game, action);
}

function textBox(game) {
  const { draft } = game;
  const { turn } = game.view;
  const isOneLine = Boolean(turn.separator) || Boolean(game.view.setup.seat && !turn.form);
  const box = draft.textarea("answer", {
    class: "mono",
    rows: isOneLine ? 2 : 7,
    autofocus: true,
    required: true,
    spellcheck: "false",
  });
  const whole = h("input", {
    type: "checkbox",
    id: "whole",
    checked: turn.needs_whole_reply || (draft.values.isWhole && !turn.held.length),
    disabled: turn.needs_whole_reply || turn.held.length > 0,
  });
  const thought = turn.thinks && thoughtBox(game);
  const adapt = () => {
    const several =
      turn.room > 1 ? `Up to ${turn.room - turn.held.length} actions, separated by ${turn.separator}` : "";
    box.placeholder = whole.checked ? turn.example : (turn.form ?? several);
    if (thought) thought.hidden = whole.checked;
  };
  whole.addEventListener("change", () => (draft.update({ isWhole: whole.checked }), adapt()));
  box.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || !isOneLine || whole.checked) return;
    event.preventDefault();
    if (!event.repeat) box.form.requestSubmit();
  });
  adapt();
  const send = () =>
    game.send(whole.checked ? { reply: box.value } : { actions: [box.value], thought: thoughtOf(game) });
  const listed =
    turn.legal_actions.length > 0 &&
    game.address.details(
      "actions",
      counted(turn.legal_actions.length, "listed action"),
      h("pre", {}, turn.legal_actions.join(", ")),
    );
  const submit = h("button", { class: "primary" }, "Send", keyHint(isOneLine ? "↵" : "Ctrl ↵"));
  const footer = h(
    "div",
    { class: "row spread" },
    h("label", { class: "row muted small" }, whole, "Write the whole reply, with its tags"),
    h("span", { class: "row" }, draft.values.isTyping && typingButton(game, "Back to the buttons", false), submit),
  );
  return turnForm(send, thought, field("Your answer", box), listed, footer);
}

function hintButton(game, signal) {
  if (!game.view.turn.has_solver) return null;
  const said = h("pre", { class: "hint", role: "status" });
  const ask = async () => {
    const plan = await get(`${game.path}/hint`).catch((error) => game.report(error));
    if (plan) fill(said, plan.join(", ") || "The solver knows no way to win from here.");
  };
  onKeys({ h: ask }, signal);
  return h("div", { class: "row hints" }, h("button", { id: "hint", onclick: ask }, "Hint", keyHint("H")), said);
}
