// Builds elements. A string only ever becomes a text node, so nothing that a model wrote can become markup.

const SVG = "http://www.w3.org/2000/svg";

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

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value === false || value == null) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2).toLowerCase(), value);
    else if (name === "style") Object.entries(value).forEach(([key, css]) => element.style.setProperty(key, css));
    else element.setAttribute(name, value === true ? "" : value);
  }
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

/** Binds keys, by `event.key`, until `signal` aborts. They rest while the user types in a field. */
export function onKeys(actions, signal) {
  const listen = (event) => {
    const isTyping = event.target.matches?.("input:not([type=checkbox]), select, textarea");
    if (isTyping || event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    if (Object.hasOwn(actions, event.key)) {
      event.preventDefault();
      actions[event.key](event);
    }
  };
  document.addEventListener("keydown", listen, { signal });
}
