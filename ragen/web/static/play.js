// The Play page: a game if the address names one, and else the form for a new one, with those that are saved.

import { h } from "./dom.js";
import { gamePage } from "./play-game.js";
import { savedGames } from "./play-saved.js";
import { setupForm } from "./play-setup.js";
import { Address } from "./play-state.js";

export async function playPage(params, signal) {
  const address = new Address(params, signal);
  document.addEventListener("click", dropSecondClick, { capture: true, signal });
  const isGame = params.has("game");
  const page = await (isGame ? gamePage : lobby)(address, signal);
  // The frame takes these for one page, and would leave a game scrolled as far as the list that it was opened from.
  if (!signal.aborted && isGame !== Boolean(document.querySelector("main > .game"))) scrollTo(0, 0);
  return page;
}

async function lobby(address) {
  const about = h(
    "p",
    { class: "muted" },
    "Play an environment yourself, or watch a model play it. Every move is saved.",
  );
  const parts = await Promise.all([setupForm(address), savedGames(address)]);
  return h("div", { class: "stack lobby" }, h("header", {}, h("h1", {}, "Play"), about), parts);
}

/** A double click acts once, whatever its first click has put under the pointer. Only `.repeats` takes every click. */
function dropSecondClick(event) {
  if (event.detail < 2 || !event.target.closest("main") || event.target.closest(".repeats")) return;
  event.preventDefault();
  event.stopPropagation();
}
