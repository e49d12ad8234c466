// The fields that filter a list of episodes. They are built once, so a search never takes away what is being typed.

import { h } from "./dom.js";
import { field, select } from "./parts.js";

const ANY = ["", "Any"];
const MODES = [
  ["train", "Training"],
  ["val", "Validation"],
];
const PLAYERS = [
  ["", "The trained one"],
  ["opponent", "Its opponents"],
  ["any", "All"],
];
const KEPT = [ANY, ["true", "Trained on"], ["false", "Left out"]];
const PROBLEMS = [ANY, ["cut_off", "A cut-off reply"], ["flat", "In a flat group"]];
const OUTCOMES = ["success", "draw", "failure", "max_turn", "overflow", "unscored", "error"];

/** `saved` is the answer of /api/saved. `onChange(name, value, isTyped)` hears of each choice and each key. */
export function filterForm(params, saved, onChange) {
  const changed =
    (isTyped) =>
    ({ target }) =>
      onChange(target.name, target.value, isTyped);
  const typed = (name, type, attributes) =>
    h("input", { id: name, name, type, value: params.get(name), oninput: changed(true), ...attributes });
  const chosen = (name, options) => select({ id: name, name, onchange: changed(false) }, options, params.get(name));
  const outcomes = OUTCOMES.filter((outcome) => outcome !== "draw" || saved.has_games);
  const isRun = !saved.is_evaluation;
  const kept = field("Rollout filter", chosen("kept", KEPT));
  const form = h(
    "form",
    { class: "card row filters", onsubmit: (event) => event.preventDefault() },
    isRun && field("From", chosen("mode", MODES)),
    isRun && field("Step", typed("step", "number", { min: 0, placeholder: "Any" })),
    // Links set these two, and a filter that is in force must be in sight.
    params.has("from_step") && field("Up to step", typed("from_step", "number", { min: 0 })),
    params.has("seed") && field("Task", typed("seed", "text", { size: 10 })),
    field("Tag", chosen("tag", [ANY, ...saved.tags])),
    (saved.has_games || params.has("player")) && field("Player", chosen("player", PLAYERS)),
    field("Outcome", chosen("outcome", [ANY, ...outcomes.map((outcome) => [outcome, outcome.replace("_", " ")])])),
    field("Reward from", typed("min_reward", "number", { step: "any" })),
    field("Reward to", typed("max_reward", "number", { step: "any" })),
    kept,
    field("Problem", chosen("problem", PROBLEMS)),
    field("Text contains", typed("text", "search")),
  );
  /** The filters in force. Validation has no rollout filter. */
  const read = () => {
    kept.hidden = params.get("mode") !== "train";
    const filters = Object.fromEntries([...new FormData(form).keys()].map((name) => [name, params.get(name)]));
    return { ...filters, kept: kept.hidden ? null : filters.kept, player: filters.player ?? "learner" };
  };
  return { form, read };
}
