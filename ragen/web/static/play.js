// The Play page: a game if the address names one, and else the form for a new one, with those that are saved.

import { h } from "./dom.js";
import { gamePage } from "./play-game.js";
import { savedGames } from "./play-saved.js";
import { setupForm } from "./play-setup.js";

export async function playPage(params, signal) {
  if (params.has("game")) return gamePage(params.get("game"), signal);
  const about = h(
    "p",
    { class: "muted" },
    "Play an environment yourself, or watch a model play it. Every move is saved.",
  );
  const parts = await Promise.all([setupForm(params), savedGames()]);
  return h("div", { class: "stack lobby" }, h("header", {}, h("h1", {}, "Play"), about), parts);
}
