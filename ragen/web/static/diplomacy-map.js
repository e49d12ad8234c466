// Draws the map from the geometry that ragen/web/diplomacy_map.py gives.

import { get } from "./api.js";
import { POWERS, parseOrder, provinceOf, titled } from "./diplomacy-notation.js";
import { svg } from "./dom.js";

const RADIUS = 24;
const ASIDE = -26; // how far a dislodged unit stands from the one that took its place
const HULL = "M-30 -17H30L18 19H-18Z";
let geometry;

export async function loadGeometry() {
  return (geometry ??= await get("/api/diplomacy/map"));
}

/** `phase` is a saved game's. `onProvince(name)` makes the map take clicks, and `marks` gives provinces a class. */
export function drawMap(map, phase, { onProvince, marks = {} } = {}) {
  const units = unitsOf(phase.state).filter((unit) => Object.hasOwn(map.places, unit.place));
  const owners = holders(phase.state.centers);
  const clicked = (event) => onProvince(event.target.closest("[data-province]")?.dataset.province);
  const shifted = { transform: `translate(${map.offset})` };
  const marked = map.areas.filter((area) => marks[area.province]);
  return svg(
    "svg",
    {
      class: "map",
      viewBox: `6 6 ${map.size[0] - 12} ${map.size[1] - 12}`,
      role: "img",
      "aria-label": "The map of Europe",
      onclick: onProvince && clicked,
    },
    svg("g", shifted, areas(map, owners, holders(phase.state.influence))),
    svg(
      "g",
      shifted,
      marked.map(({ province, outline }) =>
        svg("path", { class: `mark ${marks[province]}`, d: outline, "data-province": province }),
      ),
    ),
    svg(
      "g",
      { class: "signs" },
      Object.entries(map.places).map(([name, place]) => signs(name, place, owners[name])),
    ),
    svg(
      "g",
      { class: "arrows" },
      POWERS.map((power) => orderMarks(map, phase, power, units)),
    ),
    units.map((unit) =>
      piece(unit, pointOf(map, unit), `${titled(unit.power)}: ${unit.type} ${map.places[unit.place].name}`),
    ),
  );
}

function unitsOf(state) {
  const read = (power, text) => {
    const [type, place] = text.replace("*", "").split(" ");
    return { power, type, place, isDislodged: text.startsWith("*") };
  };
  return POWERS.flatMap((power) => (state.units?.[power] ?? []).map((text) => read(power, text)));
}

function holders(byPower) {
  return Object.fromEntries(POWERS.flatMap((power) => (byPower?.[power] ?? []).map((place) => [place, power])));
}

function areas(map, owners, visitors) {
  return map.areas.map(({ province, ground, outline }) => {
    const place = map.places[province];
    const power = ground === "land" && (place?.centre ? owners : visitors)[province];
    const name = [ground, power && `held ${power}`, place?.centre && "rich"].filter(Boolean).join(" ");
    return svg(
      "path",
      { class: name, d: outline, "data-province": province },
      place && svg("title", {}, `${place.name} (${province})`),
    );
  });
}

function signs(name, { centre, label }, owner) {
  return [
    centre && svg("circle", { class: `centre ${owner ?? ""}`, cx: centre[0], cy: centre[1], r: 8 }),
    label && svg("text", { transform: `translate(${label[0]} ${label[1]}) rotate(${label[2]})` }, name),
  ];
}

function piece({ power, type, place, isDislodged }, point, title, extra = "") {
  const name = `unit ${power} ${isDislodged ? "dislodged" : ""} ${extra}`;
  const shape = type === "F" ? svg("path", { d: HULL }) : svg("circle", { r: RADIUS });
  const at = { transform: `translate(${point})`, "data-province": provinceOf(place) };
  return svg("g", { class: name, ...at }, svg("title", {}, title), shape, svg("text", { y: 2 }, type));
}

function pointOf(map, { place, isDislodged }) {
  return map.places[place].unit.map((value) => value + (isDislodged ? ASIDE : 0));
}

function orderMarks(map, phase, power, units) {
  const isOnMap = ({ place, helped, to }) =>
    [place, helped ?? place, to ?? place].every((name) => Object.hasOwn(map.places, name));
  return (phase.orders?.[power] ?? [])
    .map(parseOrder)
    .filter(isOnMap)
    .map((order) => {
      const unit = units.find((one) => one.power === power && one.place === order.place) ?? { ...order, power };
      const hasFailed = (phase.results?.[order.unit] ?? []).some((note) => note !== "disband" || order.kind !== "D");
      return svg("g", { class: `order ${power}${hasFailed ? " failed" : ""}` }, orderMark(map, order, unit));
    });
}

function orderMark(map, order, unit) {
  const here = pointOf(map, unit);
  const [helped, there] = [order.helped, order.to].map((place) => place && map.places[place].unit);
  const ring = (radius, [cx, cy], name) => svg("circle", { class: `line ${name}`, cx, cy, r: radius });
  switch (order.kind) {
    case "H":
      return ring(RADIUS + 12, here, "thin");
    case "B":
      return [ring(RADIUS + 14, here, "dotted"), piece(unit, here, order.text, "new")];
    case "D":
      return svg("path", { class: "strike", d: `M${here}m-34 -34l68 68m0 -68l-68 68` });
    case "S":
    case "C": {
      const name = order.kind === "S" ? "dashed" : "dotted";
      const end = there ? between(helped, there, 0.55) : short(here, helped, RADIUS + 14);
      return [
        svg("path", { class: `line ${name}`, d: `M${here}L${end}` }),
        there ? ring(9, end, "knot") : ring(RADIUS + 14, helped, name),
      ];
    }
    default:
      return there && arrow(here, there, order.byConvoy ? "dotted" : "");
  }
}

function arrow(from, to, name) {
  const tip = short(from, to, RADIUS - 8);
  const degrees = (Math.atan2(to[1] - from[1], to[0] - from[0]) * 180) / Math.PI;
  const d = `M${from}L${short(from, tip, 20)}`;
  const head = svg("path", { class: "head", d: "M0 0L-28 -14V14Z", transform: `translate(${tip}) rotate(${degrees})` });
  return [!name && svg("path", { class: "casing", d }), svg("path", { class: `line ${name}`, d }), head];
}

function between(from, to, share) {
  return from.map((value, axis) => value + (to[axis] - value) * share);
}

function short(from, to, gap) {
  return between(from, to, 1 - gap / Math.max(gap, Math.hypot(to[0] - from[0], to[1] - from[1])));
}
