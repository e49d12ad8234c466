// Draws the boards that ragen/web/boards.py reads. Each cell is a unit square.

import { svg } from "./dom.js";

const square = (name, inset = 0, rx = 0) =>
  svg("rect", { class: name, x: inset, y: inset, width: 1 - 2 * inset, height: 1 - 2 * inset, rx });
const disc = (name, r, cx = 0.5, cy = 0.5) => svg("circle", { class: name, cx, cy, r });
const path = (name, d) => svg("path", { class: name, d });

// From the bottom layer to the top.
const PIECES = {
  wall: () => square("wall", 0.02, 0.1),
  target: () => disc("target", 0.2),
  hole: () => disc("hole", 0.38),
  goal: () => [path("pole", "M.34 .8V.2"), path("flag", "M.34 .2l.42 .16l-.42 .16z")],
  box: () => [square("box", 0.14, 0.1), path("straps", "M.3 .3l.4 .4m0 -.4l-.4 .4")],
  player: () => [disc("player", 0.28), disc("eye", 0.04, 0.41, 0.46), disc("eye", 0.04, 0.59, 0.46)],
  X: () => path("cross", "M.28 .28l.44 .44m0 -.44l-.44 .44"),
  O: () => disc("nought", 0.24),
};

/** `onCell(row, column)` makes the cells buttons. Cells that differ from the board `before` are marked. */
export function drawBoard({ kind, rows }, { onCell, before } = {}) {
  const [height, width] = [rows.length, rows[0].length];
  const cells = rows.map((row, y) =>
    row.map((cell, x) => {
      const isNew = before?.rows[y]?.[x] !== undefined && before.rows[y][x] !== cell;
      const place = {
        class: `cell ${cell.replace(/\S+/g, "is-$&")}${isNew ? " changed" : ""}`,
        transform: `translate(${x} ${y})`,
      };
      return svg(
        "g",
        { ...place, ...(onCell && asButton(cell, y, x, onCell)) },
        square("ground", 0.02, 0.1),
        pieces(cell),
      );
    }),
  );
  const about = { role: onCell ? "group" : "img", "aria-label": `A ${kind} board of ${height} by ${width}` };
  const size = { viewBox: `-0.05 -0.05 ${width + 0.1} ${height + 0.1}`, style: { "--columns": width } };
  return svg("svg", { class: `board ${kind}`, ...size, ...about }, cells, kind === "sudoku" && boxLines(height));
}

function pieces(cell) {
  const words = cell.split(" ");
  const number = words.find((word) => /^\d+$/.test(word));
  if (number) return svg("text", { x: 0.5, y: 0.53 }, number);
  return Object.entries(PIECES).map(([name, draw]) => words.includes(name) && draw());
}

function asButton(cell, row, column, onCell) {
  const onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    onCell(row, column);
  };
  const label = `Row ${row + 1}, column ${column + 1}: ${cell}`;
  return { role: "button", tabindex: 0, "aria-label": label, onclick: () => onCell(row, column), onkeydown };
}

function boxLines(size) {
  const side = Math.sqrt(size);
  const inner = Array.from({ length: side - 1 }, (_, index) => (index + 1) * side);
  return path("rule", inner.map((at) => `M${at} 0V${size}M0 ${at}H${size}`).join(""));
}
