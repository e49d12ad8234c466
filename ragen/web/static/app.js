// The frame around the pages, and the choice of a page by the address.

import "./api.js"; // which takes the token out of the address at once
import { fill, h, link, onKeys, patch } from "./dom.js";
import { arrive, depart, watchPlaces } from "./place.js";
import { themeButton } from "./theme.js";

// For each page: its section, and the module and function that build it from (params, signal).
const PAGES = {
  "": ["Runs", "./runs.js", "runsPage"],
  curves: ["Runs", "./curves.js", "curvesPage"],
  evaluation: ["Runs", "./evaluation.js", "evaluationPage"],
  episodes: ["Episodes", "./episodes.js", "episodesPage"],
  group: ["Episodes", "./group.js", "groupPage"],
  episode: ["Episodes", "./episode.js", "episodePage"],
  task: ["Episodes", "./task.js", "taskPage"],
  compare: ["Compare", "./compare.js", "comparePage"],
  league: ["League", "./league.js", "leaguePage"],
  play: ["Play", "./play.js", "playPage"],
};
const SECTIONS = { Runs: "", Episodes: "episodes", Compare: "compare", League: "league", Play: "play" };
const KEYS = [
  ["?", "This list"],
  ["g, then r, e, c, l or p", "Go to Runs, Episodes, Compare, League or Play"],
  ["/", "The page's search field"],
  ["j, k", "The next or previous row of a table. Enter opens it"],
  ["←, →", "The previous or next turn or call of an episode, or point of a chart"],
  ["↑, ↓", "Another curve of a chart. Enter opens its episodes"],
  ["[, ]", "The previous or next episode, group, step or task"],
];

const main = document.querySelector("main");
const nav = h("nav", { "aria-label": "Sections" });
const help = h(
  "dialog",
  { "aria-label": "Keys", onclick: () => help.close() },
  h("h2", {}, "Keys"),
  h(
    "table",
    {},
    KEYS.map(([key, effect]) => h("tr", {}, h("td", {}, h("kbd", {}, key)), h("td", {}, effect))),
  ),
);
let leaving = new AbortController();
let run = null; // the last that a page was about, which the other sections then open

async function show() {
  const [, name, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  const params = new URLSearchParams(query);
  const [section, file, builder] = Object.hasOwn(PAGES, name) ? PAGES[name] : [];
  const place = depart();
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  run = params.get("run") ?? params.get("first") ?? run;
  showSections(section);
  main.setAttribute("aria-busy", "true");
  const loading = file ? import(file) : Promise.reject(new Error(`The viewer has no page named '${name}'.`));
  const { page, error } = await loading
    .then(async (module) => ({ page: await module[builder](params, signal) }))
    .catch((error) => ({ error }));
  if (signal.aborted) return;
  if (error?.status === 404)
    run = null; // or the other sections would only say that it is missing
  else run = params.get("run") ?? run;
  showSections(section);
  const focused = main.contains(document.activeElement) && document.activeElement.id;
  const isSamePage = main.dataset.page === name;
  fill(main, error ? failure(error) : page).removeAttribute("aria-busy");
  main.dataset.page = name;
  document.title = [main.querySelector("h1")?.textContent, "RAGEN"].filter(Boolean).join(" · ");
  if (!isSamePage) scrollTo(0, 0);
  const wanted = (isSamePage && focused && document.getElementById(focused)) || main.querySelector("[autofocus]");
  (wanted ?? main).focus({ preventScroll: true });
  arrive(place, signal);
}

function showSections(current) {
  const tab = ([section, page]) => {
    const href = link(page, { episodes: { run }, league: { run }, compare: { first: run } }[page]);
    return h("a", { href, "aria-current": section === current && "page" }, section);
  };
  patch(nav, Object.entries(SECTIONS).map(tab));
}

function failure(error) {
  const home = h("p", {}, h("a", { href: link("") }, "All runs"));
  return h(
    "div",
    { class: "empty" },
    h("h1", {}, "This page cannot be shown"),
    h("p", { role: "alert" }, error.message),
    home,
  );
}

function goToSection() {
  const choose = (event) => {
    const tab = [...nav.children].find((a) => a.textContent[0].toLowerCase() === event.key);
    if (tab) event.preventDefault();
    tab?.click();
  };
  document.addEventListener("keydown", choose, { once: true, capture: true });
}

function moveInTable(by) {
  const rows = [...main.querySelectorAll("tbody a.open")];
  const here = rows.findIndex((a) => a.closest("tr").contains(document.activeElement));
  rows[Math.min(Math.max(0, here + by), rows.length - 1)]?.focus();
}

const keysButton = h("button", { class: "quiet keys", onclick: () => help.showModal() }, "Keys");
const brand = h("a", { class: "brand", href: link("") }, h("img", { src: "icon.svg", alt: "" }), "RAGEN");
fill(document.getElementById("top"), brand, nav, keysButton, themeButton(), help);
onKeys({
  "?": () => help.showModal(),
  "/": () => main.querySelector("[type=search]")?.focus(),
  g: goToSection,
  j: () => moveInTable(1),
  k: () => moveInTable(-1),
});
watchPlaces();
addEventListener("hashchange", show);
show();
