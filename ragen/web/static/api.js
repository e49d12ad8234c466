// Talks to the server. A report has none, and carries its answers in the page.

import { queryOf } from "./dom.js";

const carried = document.getElementById("answers");
const answers = carried && JSON.parse(carried.textContent);
export const isReport = answers !== null;

export async function get(path, params) {
  if (!isReport) return call(`${path}?${queryOf(params)}`);
  if (!(path in answers)) throw new Error("This is not in the report.");
  return answers[path];
}

export function post(path, body = {}) {
  return call(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
}

export function remove(path) {
  return call(path, { method: "DELETE" });
}

async function call(path, options) {
  const response = await fetch(`.${path}`, options).catch(() => {
    throw new Error("The server does not answer. Is `ragen ui` still running?");
  });
  const text = await response.text();
  const body = text && response.headers.get("Content-Type")?.includes("json") ? JSON.parse(text) : null;
  if (!response.ok) throw Object.assign(new Error(body?.error ?? text), { status: response.status });
  return body;
}
