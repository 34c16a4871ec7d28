// Building and updating elements. A string only ever becomes a text node, so no text can turn into markup.

const SVG = "http://www.w3.org/2000/svg";
const HANDLERS = ["onclick", "onchange", "onsubmit"];

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (name === "style") element.style.cssText = value;
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child !== false && child != null && child !== ""));
  return element;
}

/** `tag` may name classes, as in "td.number". */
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

function patchChildren(old, fresh) {
  const wanted = [...fresh.childNodes];
  wanted.forEach((node, index) => {
    const present = old.childNodes[index];
    if (!present) old.append(node);
    else if (present.nodeName !== node.nodeName || present.id !== node.id) present.replaceWith(node);
    else if (node.nodeType !== Node.TEXT_NODE) patch(present, node);
    else if (present.data !== node.data) present.data = node.data;
  });
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
}

function patch(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    // Whether a <details> is open is the reader's choice.
    if (name === "open" || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (name === "style") old.style.cssText = fresh.style.cssText;
    else if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  patchChildren(old, fresh);
}
