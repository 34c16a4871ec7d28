// The pieces that several pages use.

import { bound, h } from "./dom.js";
import { asText, dateTime, fromNow } from "./format.js";

const TONES = {
  ...{ succeeded: "good", ok: "good", working: "good", running: "busy" },
  ...{ paused: "warn", stopping: "warn", "held back": "warn", failed: "bad" },
};
const HINDRANCES = {
  "no workers": "no worker",
  "disk space": "disk full",
  budget: "slowed by its budget",
  "rate limit": "rate limited",
  "provider batch": "in a provider's batch",
};
const KINDS = ["default", "steps", "graph", "concat", "stream", "summarize"];
const LONGEST_SHOWN = 200_000;

export const pill = (word, tone = TONES[word] ?? "plain") => h(`span.pill.${tone}`, null, word);

export function jobPill(job) {
  const { status, rows, errors } = job;
  if (status === "succeeded" && rows.failed && !rows.ok) return pill("every row failed", "bad");
  if (status === "succeeded" && (rows.failed || errors?.length)) return pill("done, with failures", "warn");
  const hindrance = isActive(job) && job.waitingFor?.find((cause) => cause in HINDRANCES);
  return hindrance ? pill(HINDRANCES[hindrance], "warn") : pill(status);
}

export const isActive = (job) => job.status === "running" || job.status === "queued";

/** A job with no name of its own has that of its kind, which tells it from no other. */
export const nameOf = ({ id, metadata: { name } }) => (KINDS.includes(name) ? `Job ${id.slice(0, 6)}` : name);

export function bar(parts, total, label) {
  const done = parts.reduce((sum, [, size]) => sum + size, 0);
  const range = { "aria-valuemin": 0, "aria-valuemax": total, "aria-valuenow": done };
  const width = (size) => `width: ${size ? `max(3px, ${(100 * size) / total}%)` : 0}`;
  const spans = parts.map(([tone, size]) => h(`span.${tone}`, { style: width(size) }));
  return h("div.bar", { role: "progressbar", "aria-label": label, ...range }, spans);
}

export function progress({ status, rows }) {
  return bar([[status === "running" ? "busy" : "good", rows.ok], ["bad", rows.failed]], rows.total, "Rows ended");
}

export function heading(title, { above, beside, below, actions } = {}) {
  document.title = `${title} · fanfold`;
  const text = h("div", null, above && h("p.crumbs", null, above), h("div.title", null, h("h1", null, title), beside));
  if (below) text.append(h("p.muted", null, below));
  return h("div.heading", null, text, h("div.actions", null, actions));
}

export function card(title, body, actions) {
  const head = title && h("header", null, h("h2", null, title), h("div.actions", null, actions));
  return h("section.card", { key: title ?? "" }, head, body);
}

/** Each is [label, value, detail]. */
export function tiles(...all) {
  const tile = ([label, value, detail]) =>
    h("div", null, h("dt", null, label), h("dd", null, value), h("dd.detail", null, detail));
  return h("dl.tiles", null, all.map(tile));
}

/** Each column is [title, cell(item), classes]. With `link`, a click anywhere on a line follows it. */
export function table(columns, items, { key, link, labelled }) {
  const follow = (item) => (event) => {
    if (!event.target.closest("a, button") && getSelection().isCollapsed) location.hash = link(item);
  };
  const head = columns.map(([title, , classes]) => h("th", { class: classes, scope: "col" }, title));
  const line = (item) =>
    h(
      "tr",
      { key: key(item), ...(link && { class: "linked", onclick: follow(item) }) },
      columns.map(([title, cell, classes]) => h("td", { class: classes, "data-label": labelled && title }, cell(item))),
    );
  const body = h("tbody", null, items.map(line));
  return h("div.scrolls", null, h("table", { class: labelled && "labels" }, h("thead", null, h("tr", null, head)), body));
}

export const empty = (title, ...advice) => h("div.empty", null, h("h3", null, title), h("p", null, advice));
export const notice = (tone, ...content) => h(`div.notice.${tone}`, { key: "notice" }, content);
export const code = (text) => h("code", null, text);
export const when = (time) => h("time", { title: dateTime(time) }, fromNow(time));
export const link = (href, text) => h("a", { href }, text);
export const step = (text, href) => h("a.button", { key: text, href: href || null, "aria-disabled": !href && "true" }, text);

export function textBlock(value) {
  const text = asText(value);
  const cut = text.length > LONGEST_SHOWN && h("em.muted", null, "\n… Only the start of this text is shown.");
  return h("pre", { tabindex: 0, dir: "auto" }, text.slice(0, LONGEST_SHOWN), cut);
}

export function field(label, control, hint) {
  return h("label.field", { key: label }, h("span", null, label), control, hint && h("small", null, hint));
}

/** `choices` are [value, text]. */
export function select(choices, value, choose, attributes) {
  const options = choices.map(([value, text]) => h("option", { key: value, value }, text));
  return bound(h("select", { oninput: (event) => choose(event.target.value), ...attributes }, options), value);
}

export const labelled = (label, value) => h("div.labelled", { key: label }, h("h3", null, label), textBlock(value));

function contentOf({ content, toolCalls }) {
  const part = ({ type, text, name, mimeType }) => text ?? `[${[type, name ?? mimeType].filter(Boolean).join(": ")}]`;
  const text = Array.isArray(content) ? content.map(part).join("\n") : content;
  return [text, toolCalls && asText(toolCalls)].filter(Boolean).join("\n");
}

/** The first is open. */
export function promptList(prompts) {
  const one = ({ path, step, model, messages }, index) =>
    h(
      "details",
      { open: index === 0 },
      h("summary", null, model, h("span.muted", null, prompts.length > 1 && [step, path].filter(Boolean).join(", "))),
      messages.map((message) => labelled(message.role, contentOf(message))),
    );
  return prompts.map(one);
}

let toastTimer;

export function toast(message, tone = "plain") {
  const element = document.getElementById("toast");
  Object.assign(element, { textContent: message, className: `toast ${tone}`, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.hidden = true), 8000);
}

/** Resolves to the values of the named controls in `body`, or to null if the reader backs out. */
export function ask(title, body, verb, tone = "primary") {
  return new Promise((resolve) => {
    const buttons = [
      h("button", { type: "button", onclick: (event) => event.detail > 1 || dialog.close() }, "Go back"),
      h(`button.${tone}`, { value: "yes" }, verb),
    ];
    const form = h("form", { method: "dialog" }, h("h2", null, title), body, h("div.actions", null, buttons));
    const dialog = h("dialog", { "aria-label": title }, form);
    dialog.onclose = () => {
      resolve(dialog.returnValue ? Object.fromEntries(new FormData(form)) : null);
      dialog.remove();
    };
    // The second half of the double click that opened it must not answer it.
    dialog.addEventListener("click", (event) => event.detail > 1 && event.target.closest("button") && event.preventDefault());
    document.body.append(dialog);
    dialog.showModal();
  });
}
