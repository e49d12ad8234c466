// Light or dark: the system's choice, until the user makes one.

import { h } from "./dom.js";

const root = document.documentElement;

/** A setting that outlives the page, where the browser allows that. */
export function remembered(name, value) {
  try {
    if (value !== undefined) localStorage.setItem(`ragen.${name}`, JSON.stringify(value));
    return JSON.parse(localStorage.getItem(`ragen.${name}`));
  } catch {
    return value ?? null;
  }
}

export function themeButton() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const apply = (theme) => (root.dataset.theme = theme ?? (system.matches ? "dark" : "light"));
  apply(remembered("theme"));
  system.addEventListener("change", () => apply(remembered("theme")));
  const toggle = () => apply(remembered("theme", root.dataset.theme === "dark" ? "light" : "dark"));
  const label = "Switch between light and dark";
  return h(
    "button",
    { class: "quiet", onclick: toggle, title: label, "aria-label": label },
    h("span", { class: "moon" }),
  );
}
