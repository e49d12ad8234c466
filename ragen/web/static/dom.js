// Builds elements. A string only ever becomes a text node, so nothing that a model wrote can become markup.

const SVG = "http://www.w3.org/2000/svg";
const listeners = new WeakMap();

/** `on...` attributes are listeners, `style` is an object, and false, null or undefined leaves an attribute out. */
export function h(tag, attributes, ...children) {
  return build(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes, ...children) {
  return build(document.createElementNS(SVG, tag), attributes, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
  return element;
}

/**
 * As `fill`, but it changes the nodes that are there to match, so that focus, scrolling and a selection stay. Nodes are
 * paired by their tag, `id` and first class. A new node may thus be dropped, and its listeners must not refer to it.
 * An element that draws its own content has a method `takeOver(fresh)`.
 */
export function patch(element, ...children) {
  const keyOf = (node) => [node.nodeName, node.id, node.classList?.[0]].join(" ");
  const spare = Map.groupBy(element.childNodes, keyOf);
  const nodes = present(children).map((child) => {
    const fresh = child instanceof Node ? child : new Text(child);
    const old = spare.get(keyOf(fresh))?.shift();
    return old ? update(old, fresh) : fresh;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let next = element.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else element.insertBefore(node, next);
  }
  return element;
}

function update(old, fresh) {
  if (old === fresh) return old;
  if (old.takeOver) return old.takeOver(fresh);
  if (old instanceof Text) return old.data === fresh.data ? old : Object.assign(old, { data: fresh.data });
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue; // folding is the reader's choice
    if (name === "style") old.style.cssText = fresh.style.cssText;
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  if (old.type === "checkbox") old.checked = fresh.checked;
  listen(old, listeners.get(fresh) ?? {});
  return patch(old, [...fresh.childNodes]);
}

/** They are looked up at each event, so that `patch` can replace them. */
function listen(element, byType) {
  listeners.set(element, byType);
  for (const type of Object.keys(byType)) element.addEventListener(type, dispatch);
}

function dispatch(event) {
  listeners.get(this)[event.type]?.call(this, event);
}

function build(element, attributes, children) {
  const byType = {};
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value === false || value == null) continue;
    if (name.startsWith("on")) byType[name.slice(2).toLowerCase()] = value;
    else if (name === "style") Object.entries(value).forEach(([key, css]) => element.style.setProperty(key, css));
    else element.setAttribute(name, value === true ? "" : value);
  }
  listen(element, byType);
  return fill(element, children);
}

function present(children) {
  return children.flat(Infinity).filter((child) => child !== false && child != null);
}

/** The address of a page. A list gives its parameter several times. */
export function link(page, params) {
  const query = String(queryOf(params));
  return `#/${page}${query && "?"}${query}`;
}

export function queryOf(params = {}) {
  if (params instanceof URLSearchParams) return params;
  const pairs = Object.entries(params).flatMap(([name, value]) => [value].flat().map((one) => [name, one]));
  return new URLSearchParams(pairs.filter(([, value]) => value != null && value !== ""));
}

/** Binds keys, by `event.key`, until `signal` aborts. They rest while the user types in a field, or a dialog is open. */
export function onKeys(actions, signal) {
  const onKey = (event) => {
    const isTyping = event.target.matches?.("input:not([type=checkbox]), select, textarea");
    const isCovered = document.querySelector("dialog[open]");
    if (isTyping || isCovered || event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    if (Object.hasOwn(actions, event.key)) {
      event.preventDefault();
      actions[event.key](event);
    }
  };
  document.addEventListener("keydown", onKey, { signal });
}
