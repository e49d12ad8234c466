// An episode of a user's task or agent: how it was scored, an outline of its calls, and all that was said in them.

import { fill, h } from "./dom.js";
import { cutOff, facts, pairs, toolCall, wholeError, wholePrompt } from "./facts.js";
import { forestOf } from "./forest.js";
import { withImages } from "./images.js";
import { asText, badge, counted, firstLine, isScored, notice, number } from "./parts.js";
import { replyColours, replyText } from "./reply.js";

const FOLDED_FROM = 200; // characters

/** It takes the same options as `replay`, and has `keys` too. */
export function calls(episode, { first = 0, colour, prompt, onTurn, onColour } = {}) {
  const { turns, no_tokens } = episode;
  const { conversations, order } = forestOf(turns);
  const { choices, reply } = replyColours(episode, colour, (name) => {
    turns.forEach((turn, index) => fill(replies[index], reply(turn)));
    onColour?.(name);
  });
  const replies = turns.map((turn) => h("div", {}, reply(turn)));
  const [marks, sections] = [[], []];
  let at = order.find(({ index }) => index === first) ?? order[0];

  function highlight() {
    for (const call of order) {
      marks[call.index].setAttribute("aria-pressed", String(call === at));
      sections[call.index].classList.toggle("current", call === at);
    }
  }
  function go(call) {
    if (!call) return;
    at = call;
    highlight();
    marks[at.index].scrollIntoView({ block: "nearest" });
    sections[at.index].scrollIntoView();
    onTurn?.(at.index);
  }
  const mark = (call) => {
    const did = h("span", { class: "did" }, gist(call.turn));
    const place = h("span", { class: "muted" }, call.index + 1);
    return (marks[call.index] = h("button", { onclick: () => go(call) }, place, did, forkBadge(call)));
  };
  const section = (call) => {
    const { turn, index } = call;
    const context = prompt && turn.tokens?.length > 0 && wholePrompt(() => prompt(index));
    return (sections[index] = exchange(call, replies[index], context));
  };

  const top = h("div", { class: "row spread" }, h("h2", {}, counted(turns.length, "call")), choices);
  const without = no_tokens && h("p", { class: "muted small" }, `No tokens to colour: ${no_tokens}`);
  const transcript = h("div", { class: "card stack story" }, top, without, tree(conversations, section));
  const outline = h("nav", { class: "card outline", "aria-label": "Calls" }, tree(conversations, mark));
  const element = h(
    "div",
    { class: "stack" },
    wholeError(episode.error),
    result(episode),
    turns.length === 0 && h("p", { class: "muted" }, "It ended before the model had replied."),
    turns.length > 0 && h("div", { class: "calls" }, turns.length > 1 && outline, transcript),
  );
  if (turns.length > 1) highlight();
  if (first > 0) requestAnimationFrame(() => go(at)); // by then it is on the page
  const step = (by) => () => go(order[order.indexOf(at) + by]);
  return Object.assign(element, { keys: { ArrowLeft: step(-1), ArrowRight: step(1) } });
}

/** For a column. The first `skipped` messages are shown above all the columns. */
export function briefCalls(episode, skipped) {
  const { conversations, order } = forestOf(episode.turns);
  order[0]?.messages.splice(0, skipped);
  const ending = conclusion(episode).map(([name, content]) => content && labelled(name, content));
  return h(
    "div",
    { class: "stack brief" },
    ending,
    tree(conversations, (call) => exchange(call, replyText(call.turn.reply))),
  );
}

/** A long message is folded if it is a system prompt, or has been shown before. */
export function message({ role, content, seenIn, resultOf }) {
  if (resultOf) return labelled(role, h("span", { class: "muted small" }, `The result of ${asText(resultOf)}, above.`));
  const text = h("pre", {}, withImages(content || "(empty)"));
  if (content.length < FOLDED_FROM || (role !== "system" && !seenIn)) return labelled(role, text);
  const about = seenIn ? `As in call ${seenIn.index + 1}` : counted(content.length, "character");
  const summary = h("summary", { class: "small" }, `${about}: ${firstLine(content).slice(0, FOLDED_FROM)}`);
  return labelled(role, h("details", {}, summary, text));
}

/** Nests what `draw` makes of each call, so that a line joins the calls of a chain and a branch leaves it. */
function tree(conversations, draw) {
  const chain = (links) =>
    h(
      "div",
      { class: "chain" },
      links.map((call) => h("div", { class: "link" }, draw(call), call.branches.map(chain))),
    );
  return conversations.map((chains, index) => {
    const title = [
      conversations.length > 1 && `Conversation ${index + 1}`,
      chains.length > 1 && `${chains.length} replies to one prompt`,
    ].filter(Boolean);
    return h("div", { class: "conversation" }, title.length > 0 && h("h3", {}, title.join(": ")), chains.map(chain));
  });
}

/** One call: what was new in its prompt, the reply, and the tools that it called. */
function exchange(call, reply, context) {
  const { turn, index, parent, twin, messages } = call;
  const about = [parent && `continues call ${parent.index + 1}`, twin && `same prompt as call ${twin.index + 1}`];
  return h(
    "section",
    { class: "exchange" },
    h(
      "div",
      { class: "row small" },
      h("b", {}, `Call ${index + 1}`),
      h("span", { class: "muted" }, about.filter(Boolean).join(", ")),
      forkBadge(call),
      cutOff(turn),
    ),
    messages.map(message),
    labelled("reply", reply),
    turn.tool_calls.length > 0 && labelled("called", h("div", { class: "stack tight" }, turn.tool_calls.map(toolCall))),
    context,
  );
}

/** The reward is stored with the last turn, but it is the whole episode's. */
function result(episode) {
  const { turns, outcome, reward, penalty, score, metrics } = episode;
  const { judge, ...info } = turns.at(-1)?.info ?? {};
  const list = facts([
    ["Reward", isScored(episode) && [h("b", {}, number(reward)), pairs(turns.at(-1)?.reward_parts)]],
    ["Score", isScored(episode) && score !== reward && [h("b", {}, number(score)), pairs({ penalty })]],
    ...conclusion(episode),
    ["Metrics", pairs(metrics)],
    ["Info", pairs(info)],
  ]);
  return [
    outcome === "unscored" &&
      notice("", "The reward returned None, so this episode is neither trained on nor counted in scores."),
    list.childElementCount > 0 && h("div", { class: "card result" }, list),
  ];
}

function conclusion({ turns, last_observation }) {
  const judge = turns.at(-1)?.info.judge;
  return [
    ["Answer", last_observation !== "" && h("pre", {}, last_observation)],
    ["Judge", Boolean(judge) && h("pre", { class: "prose" }, asText(judge))],
  ];
}

/** The tools that a call used, or else how its reply begins, after any thinking. */
function gist({ tool_calls, reply }) {
  const tools = tool_calls.map(({ name }) => `${asText(name)}()`).join(", ");
  return tools ? h("code", {}, tools) : firstLine(reply.split("</think>").at(-1)).slice(0, FOLDED_FROM) || "(empty)";
}

const forkBadge = ({ children }) => children.length > 1 && badge(`forks in ${children.length}`, "accent");
const labelled = (label, content) => h("div", { class: "said" }, h("span", { class: "muted small" }, label), content);
