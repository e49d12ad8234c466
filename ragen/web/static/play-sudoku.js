// Sudoku's board and its controls: a cell is chosen, and then a number for it.

import { fill, h, onKeys } from "./dom.js";
import { ARROWS, keyHint, playBoard, refill } from "./play-parts.js";

const DIGITS = [..."0123456789"];

/**
 * Draws the board into `stage`, and returns the controls. `act(action)` plays an action.
 *
 * The chosen cell is `game.cell`. On a board of 16, a typed 1 may begin 10 to 16, so it waits in `game.digit`.
 */
export function sudokuControls(game, stage, act, signal) {
  const { view } = game;
  const { rows } = view.board;
  const size = rows.length;
  const status = h("p", { class: "muted centred", role: "status" });
  const verdict =
    /^(Placed|Refused|Erased).*$/m.exec(view.observation)?.[0] ??
    "Choose a cell with a click or the arrows, and then a number.";
  let waitingKeys = new AbortController();

  function wait(digit, said = verdict) {
    game.digit = digit;
    fill(status, digit ? `${digit}… Type a second digit, or press Enter for ${digit}.` : said);
    waitingKeys.abort();
    waitingKeys = new AbortController();
    const keys = { Enter: () => write(digit), Escape: () => wait(null) };
    if (digit) onKeys(keys, AbortSignal.any([signal, waitingKeys.signal]));
  }

  function write(number) {
    const [row, column] = game.cell;
    const cell = `${row + 1},${column + 1}`;
    if (rows[row][column].startsWith("given")) return wait(null, "That cell is given. Choose another.");
    wait(null);
    act(number ? `place ${number} at ${cell}` : `erase ${cell}`);
  }

  function type(digit) {
    const number = Number(`${game.digit ?? ""}${digit}`);
    if (number < 1 || number > size) wait(null, `The numbers go from 1 to ${size}, so ${number} was not placed.`);
    else if (number * 10 <= size) wait(number);
    else write(number);
  }

  function show(cell) {
    game.cell = cell;
    game.draft.update({ cell });
    refill(stage, playBoard(view, select));
    stage.querySelector(`#cell-${cell[0] * size + cell[1]}`).classList.add("selected");
  }

  /** As in a spreadsheet, leaving a cell enters what was typed there. */
  function select(row, column) {
    if (game.digit) write(game.digit);
    const hadFocus = stage.contains(document.activeElement);
    show([row, column].map((index) => (index + size) % size));
    if (hadFocus) stage.querySelector(".selected").focus({ preventScroll: true });
  }

  const firstEmpty = Math.max(0, rows.flat().indexOf("empty"));
  show(game.cell ?? game.draft.values.cell ?? [Math.floor(firstEmpty / size), firstEmpty % size]);
  wait(game.digit);
  const arrows = Object.entries(ARROWS).map(([key, { by }]) => [
    key,
    () => select(game.cell[0] + by[0], game.cell[1] + by[1]),
  ]);
  const digits = DIGITS.map((digit) => [digit, (event) => event.repeat || type(digit)]);
  const erase = () => (game.digit ? wait(null) : write(null));
  onKeys({ ...Object.fromEntries([...arrows, ...digits]), Backspace: erase, Delete: erase }, signal);
  const numbers = Array.from({ length: size }, (_, index) => index + 1);
  const pad = numbers.map((number) => h("button", { id: `number-${number}`, onclick: () => write(number) }, number));
  const eraser = h("button", { id: "erase", onclick: () => write(null) }, "Erase", keyHint("⌫"));
  return [status, h("div", { class: "row actions numbers" }, pad, eraser)];
}
