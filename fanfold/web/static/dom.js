// Building and updating elements. A string only ever becomes a text node, so no text can turn into markup.

const SVG = "http://www.w3.org/2000/svg";
const HANDLERS = ["onclick", "onchange", "oninput", "onsubmit"];

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (name === "style") element.style.cssText = value;
    else if (name === "key") element.dataset.key = value;
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child !== false && child != null && child !== "") element.append(child);
  return element;
}

/** `tag` may name classes, as in "td.number". A `key` says what the element stands for among its siblings. */
export function h(tag, attributes, ...children) {
  const [name, ...classes] = tag.split(".");
  return fill(document.createElement(name), { class: classes.join(" ") || null, ...attributes }, children);
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS(SVG, tag), attributes, children);
}

/** Make `parent` show `children`, changing only what differs, so that focus, selection and scrolling survive. */
export function show(parent, ...children) {
  patchChildren(parent, h("div", null, children));
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

/** An element is never reused for another key, so what has the focus, or is being clicked, keeps its meaning. */
function patchChildren(old, fresh) {
  const unused = new Map();
  for (const node of [...old.childNodes].reverse()) {
    if (!unused.has(identity(node))) unused.set(identity(node), []);
    unused.get(identity(node)).push(node);
  }
  const pairs = [...fresh.childNodes].map((node) => [unused.get(identity(node))?.pop(), node]);
  for (const node of [...unused.values()].flat()) node.remove();
  let place = old.firstChild;
  for (const [present, node] of pairs) {
    if (present && present === place) place = place.nextSibling;
    else old.insertBefore(present ?? node, place);
    if (!present) continue;
    if (node.nodeType !== Node.TEXT_NODE) patch(present, node);
    else if (present.data !== node.data) present.data = node.data;
  }
}

function patch(old, fresh) {
  // Such an element keeps a state of its own, and is replaced under a new key when its content changes.
  if (fresh.hasAttribute("data-still")) return;
  const value = fresh.value;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    // Whether a <details> is open is the reader's choice.
    if (name === "open" || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (name === "style") old.style.cssText = fresh.style.cssText;
    else if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  patchChildren(old, fresh);
  if (fresh.hasAttribute("data-bound") && old.value !== value) old.value = value;
}

/** A control that shows `value` at every drawing. Its handler must therefore note each change at once. */
export function bound(control, value) {
  control.toggleAttribute("data-bound", true);
  control.value = value;
  return control;
}
