// Two checkpoints side by side, on the tasks where they differ. Each is a run's validation, or an evaluation.

import { get } from "./api.js";
import { sideBySide } from "./column.js";
import { fill, h, link, onKeys } from "./dom.js";
import {
  badge,
  counted,
  empty,
  field,
  heading,
  newestFirst,
  notice,
  number,
  numberCell,
  select,
  signed,
  table,
} from "./parts.js";
import { addressKeeper } from "./place.js";

const SIDES = { first: "First", second: "Second" };
const TOTALS = ["Tag", "#Same tasks", "#First", "#Second", "#Difference", "#95% interval", "#Better", "#Worse"];
const VIEWS = {
  success: ["Success differs", ["better", "worse"]],
  better: ["The second is better", ["better"]],
  worse: ["The second is worse", ["worse"]],
  reward: ["Only the reward differs", ["reward"]],
};
const TONES = { better: "good", worse: "bad" };

export async function comparePage(params, signal) {
  const keep = addressKeeper(params, signal);
  const { runs, evaluations } = await get("/api/runs");
  const validated = runs.filter(({ validation }) => Object.keys(validation ?? {}).length);
  const names = [...newestFirst(validated), ...newestFirst(evaluations)].map(({ name }) => name);
  if (!names.length && !params.has("first"))
    return empty("Nothing to compare yet", "It takes two validations of a run, or two evaluations.");

  const first = await sideOf(params.get("first") ?? names[0], params.get("first_step"), 0);
  const partner = first.is_evaluation && newestFirst(evaluations).find(({ name }) => name !== first.run)?.name;
  const second = await sideOf(params.get("second") ?? (partner || first.run), params.get("second_step"), -1);
  const query = { first: first.run, first_step: first.step, second: second.run, second_step: second.step };
  keep(query);
  const sides = { first, second };
  const choosers = Object.keys(SIDES).map((side) => chooser(side, sides[side], names, query));
  const result = await get("/api/compare", query).then(
    (found) => [totals(found), differences(found.tasks, sides, params, keep, signal)],
    (error) => h("pre", { class: "notice bad prose", role: "alert" }, error.message),
  );
  return h(
    "div",
    { class: "stack" },
    heading("Compare", "Two validations or evaluations, on the tasks that both have"),
    h("div", { class: "card row filters" }, choosers),
    result,
  );
}

/** With no `step`, it takes the validation at `usual` among those that are saved. */
async function sideOf(run, step, usual) {
  const { steps, is_evaluation } = await get("/api/saved", { run });
  step ??= steps.val.at(usual) ?? 0;
  return { run, step, steps: steps.val, is_evaluation, label: is_evaluation ? run : `${run}, step ${step}` };
}

function chooser(side, { run, step, steps, is_evaluation }, names, query) {
  const open = (changes) => (location.hash = link("compare", { ...query, ...changes }));
  const onRun = ({ target }) => open({ [side]: target.value, [`${side}_step`]: null });
  const onStep = ({ target }) => open({ [`${side}_step`]: target.value });
  return [
    field(SIDES[side], select({ id: side, onchange: onRun }, names, run)),
    !is_evaluation && field("At step", select({ id: `${side}_step`, onchange: onStep }, steps, step)),
  ];
}

function totals({ rows, notes }) {
  const row = ({ tag, tasks, first_success, second_success, difference, low, high, better, worse }) => {
    const change = [signed(difference), `${signed(low)} to ${signed(high)}`];
    return h(
      "tr",
      {},
      h("td", {}, tag),
      [tasks, first_success, second_success, ...change, better, worse].map(numberCell),
    );
  };
  const body = h("tbody", {}, rows.map(row));
  return [notes.map((note) => notice("warn", note)), h("div", { class: "scores" }, table(TOTALS, body))];
}

/** The list of the tasks that differ, and beside it the two episodes of the one that is open. */
function differences(tasks, sides, params, keep, signal) {
  if (!tasks.length) return empty("No task differs", "Both have the same success and reward on every task.");
  const [body, episodes] = [h("tbody"), h("div", { class: "stack" })];
  const within = (view) => tasks.filter(({ change }) => VIEWS[view][1].includes(change));
  const usual = within("success").length ? "success" : "reward";
  const view = () => (Object.hasOwn(VIEWS, params.get("show")) ? params.get("show") : usual);
  let [listed, current] = [[], null];

  const open = async (task) => {
    current = task;
    listed.forEach((each, index) => (body.rows[index].ariaCurrent = each === task ? "true" : null));
    const shown = task ? await bothEpisodes(task, sides) : empty("No task differs in this way");
    if (current === task) fill(episodes, shown);
  };
  const choose = (task) => {
    if (!task) return;
    keep({ tag: task.tag, seed: task.seed });
    body.rows[listed.indexOf(task)].scrollIntoView({ block: "nearest" });
    open(task);
  };
  const list = () => {
    listed = within(view());
    fill(
      body,
      listed.map((task) => taskRow(task, params, choose)),
    );
    const isNamed = ({ tag, seed }) => tag === params.get("tag") && seed === params.get("seed");
    open(params.has("seed") ? listed.find(isNamed) : listed[0]);
  };
  const onchange = ({ target }) => {
    keep({ show: target.value, tag: null, seed: null }, { isNewView: true });
    list();
  };
  const step = (by) => () => choose(listed[listed.indexOf(current) + by]);
  onKeys({ "[": step(-1), "]": step(1) }, signal);

  list();
  const views = Object.entries(VIEWS).map(([name, [label]]) => [
    name,
    `${label}: ${counted(within(name).length, "task")}`,
  ]);
  const tasksCard = h(
    "div",
    { class: "stack tight tasks" },
    select({ id: "show", onchange, "aria-label": "Tasks to show" }, views, view()),
    table(["Task", "#First", "#Second", ""], body),
  );
  return h("div", { class: "comparison" }, tasksCard, episodes);
}

function taskRow(task, params, choose) {
  const { tag, seed, change, first, second } = task;
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return; // for another tab
    event.preventDefault();
    choose(task);
  };
  const href = link("compare", { ...Object.fromEntries(params), tag, seed });
  return h(
    "tr",
    {},
    h("td", {}, h("a", { class: "open", href, onclick }, `${tag} ${seed}`)),
    [first, second].map((side) => numberCell(change === "reward" ? side.reward : side.success)),
    h("td", {}, badge(change, TONES[change])),
  );
}

async function bothEpisodes(task, sides) {
  const load = async (side) => {
    const { run, step, label } = sides[side];
    const { line, episodes, success } = task[side];
    const among = episodes > 1 ? ` · one of ${episodes} episodes, with a success of ${number(success)}` : "";
    const episode = await get("/api/episode", { run, mode: "val", step, line });
    return { ...episode, caption: [label, `reward ${number(episode.reward)}${among}`] };
  };
  return Promise.all(Object.keys(SIDES).map(load)).then(
    (episodes) => sideBySide(episodes, ({ caption }) => caption),
    (error) => notice("bad", error.message),
  );
}
