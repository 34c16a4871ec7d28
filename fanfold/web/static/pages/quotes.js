// A row's quotes, marked in the text that they come from.

import { h } from "../dom.js";
import { count } from "../format.js";
import { pill } from "../parts.js";

// Of a longer stretch between two quotes, only this much at each end is shown.
const MOST_AROUND = 20_000;
const MATCHES = { exact: ["in the text", "good"], close: ["nearly so in the text", "warn"], missing: ["not in the text", "bad"] };

function stretch(letters) {
  const cut = letters.length - 2 * MOST_AROUND;
  if (cut <= 0) return letters.join("");
  return [letters.slice(0, MOST_AROUND).join(""), h("em.muted", null, `\n… ${count(cut)} characters …\n`), letters.slice(-MOST_AROUND).join("")];
}

/** Places count characters, not JavaScript's halves of them. Quotes may overlap. */
export function withQuotes(text, quotes) {
  const letters = [...text];
  const edges = [...new Set([0, ...quotes.flatMap(({ start, end }) => [start, end]), letters.length])].sort((a, b) => a - b);
  const pieces = edges.slice(1).map((end, index) => {
    const start = edges[index];
    const isQuoted = quotes.some((quote) => quote.start <= start && end <= quote.end);
    return isQuoted ? h("mark", { "data-start": start }, letters.slice(start, end).join("")) : stretch(letters.slice(start, end));
  });
  return h("pre", { tabindex: 0, dir: "auto" }, pieces);
}

function markOf({ start, field }) {
  return [...document.querySelectorAll(`mark[data-start="${start}"]`)].find((mark) => !field || mark.closest(".labelled").dataset.key === field);
}

/** Scrolls the text's own box, and leaves the page where it is. */
export function reveal(quote) {
  const mark = markOf(quote);
  if (mark) mark.parentElement.scrollTop = mark.offsetTop - 60;
  return mark;
}

export function quoteList(quotes) {
  const one = (quote) =>
    h(
      "li",
      null,
      h("span", null, quote.path, quote.page != null && h("span.muted", null, `, page ${quote.page}`)),
      pill(...MATCHES[quote.match]),
      quote.match !== "missing" && h("button.quiet", { onclick: () => reveal(quote)?.scrollIntoView({ block: "nearest" }) }, "Show it"),
    );
  return h("div.labelled", { key: "$quotes" }, h("h3", null, "Quotes"), h("ul.quotes", null, quotes.map(one)));
}
