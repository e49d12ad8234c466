// One episode, turn by turn.

import { drawBoard } from "./boards.js";
import { fill, h } from "./dom.js";
import { cutOff, facts, pairs, toolCall, wholeError, wholePrompt } from "./facts.js";
import { withImages } from "./images.js";
import { asText, badge, notice, number, signed } from "./parts.js";
import { replyColours } from "./reply.js";

const PLAY_MS = 800;

/**
 * `prompt(turn)` fetches a turn's whole context. The result's `keys` are for the caller to bind.
 * The folds and the buttons are made once, so they stay open and keep the focus from turn to turn.
 */
export function replay(episode, { first = 0, colour, prompt, onTurn, onColour } = {}) {
  const { turns, no_tokens, no_game } = episode;
  const frames = [...turns, { observation: episode.last_observation, board: episode.last_board }];
  const marks = frames.map((frame, index) =>
    h("button", { class: "turn", onclick: () => go(index) }, mark(frame, index)),
  );
  const playButton = h("button", { class: "primary", onclick: () => play(!timer) }, "Play");
  const scene = sceneOf(episode, frames);
  const [title, told] = [h("h2"), h("div", { class: "stack" })];
  const context = wholePrompt(() => prompt(at));
  const { choices, reply } = replyColours(episode, colour, (name) => {
    tell();
    onColour?.(name);
  });
  let [at, timer] = [0, null];

  function go(index) {
    at = Math.max(0, Math.min(turns.length, Math.floor(index)));
    marks.forEach((button, place) => button.setAttribute("aria-pressed", String(place === at)));
    scene.show(at);
    tell();
    context.hidden = !(prompt && turns[at]?.tokens?.length);
    if (!context.hidden) context.reload();
    onTurn?.(at);
  }
  function tell() {
    const turn = turns[at];
    const without = no_tokens && h("p", { class: "muted small" }, `No tokens to colour: ${no_tokens}`);
    fill(title, turn ? `Turn ${at + 1} of ${turns.length}` : "The end");
    fill(told, turn ? [reply(turn), without, consequences(turn)] : ending(episode));
    choices.hidden = !turn;
  }
  function play(isOn) {
    clearInterval(timer);
    timer = isOn
      ? setInterval(() => (at < turns.length && element.isConnected ? go(at + 1) : play(false)), PLAY_MS)
      : null;
    fill(playButton, isOn ? "Pause" : "Play");
    if (isOn && at === turns.length) go(0);
  }

  const story = h(
    "div",
    { class: "card stack story" },
    h("div", { class: "row spread" }, title, choices),
    told,
    context,
  );
  const element = h(
    "div",
    { class: "stack replay" },
    no_game && notice("warn", no_game),
    h("div", { class: "row turns" }, playButton, marks),
    h("div", { class: `replay-stage ${episode.saved_game ? "wide" : ""}` }, scene.element, story),
  );
  go(first);
  const keys = {
    ArrowLeft: () => go(at - 1),
    ArrowRight: () => go(at + 1),
    Home: () => go(0),
    End: () => go(Infinity),
  };
  return Object.assign(element, { keys });
}

function mark({ actions, tool_calls, reward }, index) {
  if (!actions) return "End";
  const did = actions.join(", ") || tool_calls.map(({ name }) => asText(name)).join(", ") || "nothing";
  const paid = Boolean(reward) && h("span", { class: `paid ${reward > 0 ? "good" : "bad"}` }, signed(reward));
  return [h("span", { class: "muted" }, index + 1), h("span", { class: "did" }, did), paid];
}

/** `show(at)` draws a frame's board or map, with its text folded below it, or else only the text. */
function sceneOf({ saved_game, seat }, frames) {
  const view = h("div", { class: "stack" }, h("p", { class: "muted", "aria-busy": "true" }, "Drawing the map…"));
  const folded = h("pre", { class: "observation" });
  const fold = h("details", { hidden: true }, h("summary", {}, "The observation, as text"), folded);
  let wanted;
  const show = async (at) => {
    const { board, phase, observation } = frames[(wanted = at)];
    const picture = board
      ? drawBoard(board, { before: frames[at - 1]?.board })
      : await mapOf(saved_game, seat, at === frames.length - 1 || phase);
    if (at !== wanted) return;
    const text = withImages(observation || "None was recorded.");
    fill(view, picture || [h("h3", {}, "Observation"), h("pre", { class: "observation" }, text)]);
    fill(folded, picture && text);
    fold.hidden = !picture;
  };
  return { show, element: h("div", { class: "card scene" }, view, fold) };
}

/** `wanted` is the name of a phase, or true for the last. */
async function mapOf(game, seat, wanted) {
  if (!Array.isArray(game?.phases)) return null;
  const phase = wanted === true ? game.phases.at(-1) : game.phases.find((each) => each?.name === wanted);
  try {
    return phase && (await (await import("./diplomacy.js")).diplomacyPhase(phase, { seat }));
  } catch (error) {
    return notice("warn", `The map cannot be drawn. ${error.message}`);
  }
}

function consequences(turn) {
  const actions = turn.actions.map((action) => h("code", { class: "action" }, action));
  const candidate = ({ reply, reward, credit }) =>
    h(
      "div",
      { class: "call" },
      h("pre", {}, asText(reply)),
      h("span", { class: "muted small" }, `reward ${number(reward)}, training reward ${number(credit)}`),
    );
  return facts([
    ["Actions", turn.tool_calls.length ? [] : actions.length ? actions : badge("none could be read", "warn")],
    ["Tool calls", turn.tool_calls.map(toolCall)],
    ["Reward", [h("b", {}, signed(turn.reward)), pairs(turn.reward_parts)]],
    ["Notes", turn.notes.map((note) => h("pre", {}, note))],
    ["Candidates", turn.candidates.map(candidate)],
    ["Info", pairs(turn.info)],
    ["Reply", [cutOff(turn), pairs({ finish_reason: turn.finish_reason, policy_version: turn.policy_version })]],
  ]);
}

function ending({ outcome, error, reward, penalty, score, metrics }) {
  const rows = [
    ["Outcome", badge(outcome)],
    ["Reward", number(reward)],
    ["Penalty", number(penalty)],
    ["Score", h("b", {}, number(score))],
    ["Metrics", pairs(metrics)],
  ];
  return [wholeError(error), facts(rows)];
}
