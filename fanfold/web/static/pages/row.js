import { ApiError, get, getJob } from "../api.js";
import { h } from "../dom.js";
import { asText, count, inWords, isRecord, isStructured, money } from "../format.js";
import { card, empty, heading, isActive, labelled, link, nameOf, notice, pill, promptList, step, tiles, toast } from "../parts.js";
import { reworded } from "../wording.js";
import { inputText, listAddress, rowAddress } from "./answers.js";
import { retryButton } from "./job-controls.js";
import { quoteList, reveal, withQuotes } from "./quotes.js";

function promptsOf({ prompts, problem }) {
  if (!prompts.length) return empty("No prompt to show", problem ?? "This row makes no query that can be rebuilt.");
  return [promptList(prompts), h("p.footnote", null, "Rebuilt from the job and the row. An earlier reply appears as a stand-in.")];
}

function answerOf(row) {
  const whole = isStructured(row.data) ? inWords(row.data) : row.output;
  const shown = isRecord(row.data) ? Object.entries(row.data).map(([name, value]) => [name, inWords(value) || "(empty)"]) : [["Text", whole]];
  const blocks = [...shown, ["A reply that could not be used", row.partialOutput]].filter(([, text]) => text);
  if (blocks.length) return h("div.reading", null, blocks.map(([label, text]) => labelled(label, text)), row.quotes.length > 0 && quoteList(row.quotes));
  return row.error ? empty("No usable reply", "The attempts tell what happened.") : empty(row.status === "ok" ? "No answer" : "No reply yet");
}

const placed = ({ quotes }) => quotes.filter((quote) => quote.match !== "missing");

/** `read` is the text of a document, once it has come. */
function inputOf(row, read) {
  const field = ([name, value]) => {
    if (name === "$document") return labelled("document", [inputText({ [name]: value }), read?.problem, !read && "Reading it…"].filter(Boolean).join(". "));
    const quotes = placed(row).filter((quote) => (quote.field ? quote.field === name : name.trim().toLowerCase() === "text"));
    return quotes.length ? h("div.labelled", { key: name }, h("h3", null, name), withQuotes(asText(value), quotes)) : labelled(name, value);
  };
  const fields = Object.entries({ ...row.input, ...(read?.text && { text: read.text }) });
  return h("div.reading", null, fields.filter(([name]) => name !== "id" || fields.length === 1).slice(0, 200).map(field));
}

function unreadOf({ unread }) {
  const part = ({ what, page }) => h("li", null, what, page != null && ` (page ${page})`);
  return notice("warn", h("strong", null, "The model was not given these parts of the document:"), h("ul", null, unread.map(part)));
}

function attemptsOf(row) {
  if (row.attempts.length) return h("ol.attempts", null, row.attempts.map((line) => h("li", null, line)));
  return empty("No attempts", row.cachedUsage.totalTokens > 0 && "The cache had the answer.");
}

/** The rows that Next has left, so that Previous can go back along a search. */
let trail = [];

/** Previous and Next keep to the step, the status and the search by which the reader came. */
function neighbours(page, job, row, view) {
  const path = `v1/jobs/${job.id}/rows`;
  const isThis = (other) => other.position === row.position && asText(other.id) === asText(row.id);
  const go = (other) => (location.hash = rowAddress(job.id, other, view));

  async function next() {
    for (let start = row.position; start !== null && !page.left; ) {
      const found = await get(path, { ...view, start, limit: 2 });
      const after = found.rows.findIndex(isThis);
      const other = after < 0 ? found.rows.find(({ position }) => position > row.position) : found.rows[after + 1];
      if (other && !page.left) return trail.push({ row, to: go(other) });
      start = found.next;
    }
    toast("This is the last one.");
  }

  const cameFrom = trail.at(-1)?.to === location.hash && trail.at(-1).row;
  const isPlain = !view.status && !view.search && !view.step;
  const what = view.search ? " match" : view.status === "failed" ? " failed" : "";
  return [
    cameFrom
      ? h("button", { key: "back", onclick: () => go(trail.pop().row) }, "Previous")
      : step("Previous", isPlain && row.position > 0 && rowAddress(job.id, { position: row.position - 1 })),
    h("button", { key: "next", onclick: page.action(next) }, `Next${what}`),
  ];
}

export function rowPage(page, id, position) {
  const path = `v1/jobs/${id}/rows/${position}`;
  const view = Object.fromEntries(["step", "status", "search"].map((name) => [name, page.query.get(name) ?? ""]));
  const slow = {};
  let isRevealed = false;

  /** These may mean reading a whole document, so the rest of the page does not wait for them. */
  async function loadOnce(part, version) {
    if (slow[part]?.version === version) return;
    const entry = (slow[part] = { ...slow[part], version });
    try {
      entry.answer = await get(`${path}/${part}`, {}, 300);
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      entry.answer = { prompts: [], problem: error.message };
      if (error.status !== 400) return void (entry.version = null);
    }
    page.refresh();
  }

  page.keepFresh(async () => {
    const [job, row] = await Promise.all([getJob(id), get(path, { step: view.step, record: page.query.get("record") })]);
    const hasPrompts = Boolean(row.input) || !view.step;
    if (hasPrompts) loadOnce("prompts", row.status);
    if (row.input?.$document) loadOnce("text", "only");
    const prompts = slow.prompts?.answer;
    const usage = row.consumedUsage;
    page.show(
      heading(typeof row.id === "string" ? row.id : `Row ${asText(row.id ?? Number(position))}`, {
        above: [link("#/jobs", "Jobs"), link(listAddress(id, view), nameOf(job)), view.step && h("span", null, `After ${view.step}`)],
        beside: pill(row.status),
        below: row.model,
        actions: [neighbours(page, job, row, view), row.status === "failed" && retryButton(page, job)],
      }),
      h("div.stack", { key: "notices" }, row.error && notice("bad", row.step && `${row.step}: `, reworded(row.error)), row.unread.length > 0 && unreadOf(row)),
      h(row.input ? "div.pair" : "div", { key: "main" }, card("Answer", answerOf(row)), row.input && card("Input", inputOf(row, slow.text?.answer))),
      tiles(
        ["Cost", money(row.cost), row.unknownAttempts ? `plus ${count(row.unknownAttempts)} unknown` : "over all attempts"],
        ["Tokens in", count(usage.promptTokens), `${count(usage.cacheReadTokens ?? 0)} from the prompt cache`],
        ["Tokens out", count(usage.completionTokens), `${count(usage.reasoningTokens ?? 0)} for reasoning`],
        ["Tokens saved", count(row.cachedUsage.totalTokens), "by cached answers"],
      ),
      h(
        hasPrompts ? "div.pair" : "div",
        { key: "calls" },
        card("Attempts", attemptsOf(row)),
        hasPrompts && card("Prompt", prompts ? promptsOf(prompts) : empty("Rebuilding…")),
      ),
    );
    isRevealed ||= placed(row).length > 0 && Boolean(reveal(placed(row)[0]));
    return row.status === "pending" || isActive(job) ? 1 : 10;
  });
}
