// A job's answers as a table, with the search that fills it.

import { get, withQuery } from "../api.js";
import { h } from "../dom.js";
import { asText, count, inWords, isRecord, money } from "../format.js";
import { card, empty, isActive, link, pill, select, step, table } from "../parts.js";
import { reworded } from "../wording.js";

const PAGE_ROWS = 20;
const MOST_FIELDS = 12;
const STATUSES = { "": "All", ok: "Answered", failed: "Failed", pending: "Not yet" };

/** A text's words that were searched for are marked. */
function marked(text, search) {
  const words = search.split(/\s+/).filter(Boolean).map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  if (!words.length) return text;
  return text.split(new RegExp(`(${words.join("|")})`, "iu")).map((piece, index) => (index % 2 ? h("mark", null, piece) : piece));
}

export function inputText(input, name) {
  const document = input?.$document;
  if (document && !input.text) return `${document.format} file, ${count(Math.ceil(document.bytes / 1024))} KB`;
  return inWords(name ? input?.[name] : (input?.text ?? Object.fromEntries(Object.entries(input ?? {}).filter(([key]) => key !== "id"))));
}

/** The step is always named, since an empty one stands for the input rows. */
export function listAddress(jobId, { step, status, search, start, trail }) {
  const query = withQuery("", { status, search, start: start || "", trail: trail?.join() });
  return `#/jobs/${jobId}?step=${encodeURIComponent(step)}${query.replace("?", "&")}`;
}

export function rowAddress(jobId, row, view = {}) {
  const record = view.step && typeof row.id === "string" && row.id.includes("#") && row.id;
  return withQuery(`#/jobs/${jobId}/rows/${row.position}`, { step: view.step, record, status: view.status, search: view.search });
}

export function answerTable(jobId, rows, view = { search: "" }) {
  const text = (value) => value !== "" && h("div.text", { dir: "auto" }, marked(value, view.search));
  const address = (row) => rowAddress(jobId, row, view);
  const names = [...new Set(rows.flatMap((row) => (isRecord(row.data) ? Object.keys(row.data) : [])))];
  const longest = (cell) => Math.max(...rows.map((row) => cell(row).length));
  const answer = (row) => (isRecord(row.data) ? "" : Array.isArray(row.data) ? inWords(row.data) : (row.output ?? ""));
  const error = (row) => (row.error ? `${row.step ? `${row.step}: ` : ""}${reworded(row.error)}` : "");
  // An error goes under the first text, where it has room and needs no column of its own.
  const hasInput = rows.some((row) => row.input);
  const column = (title, cell, { tone = "", hasErrors = false } = {}) => [
    title,
    (row) => [text(cell(row)), hasErrors && row.error && h("div.bad-text", null, text(error(row)))],
    `${longest(cell) > 40 || (hasErrors && rows.some(error)) ? "prose" : "brief"} ${tone}`,
  ];
  const identity = (row) => [
    link(address(row), marked(row.id === null ? `No. ${count(row.position + 1)}` : asText(row.id), view.search)),
    row.status !== "ok" && h("div", null, pill(row.status)),
    row.unread.length > 0 && h("div", null, pill("partly unread", "warn")),
    row.missingQuotes > 0 && h("div", null, pill("quote not found", "warn")),
  ];
  const columns = [
    ["Id", identity, "name id"],
    hasInput && column("Input", (row) => inputText(row.input), { tone: "muted", hasErrors: true }),
    ...names.slice(0, MOST_FIELDS).map((name) => column(name, (row) => inWords(isRecord(row.data) ? row.data[name] : null))),
    (rows.some(answer) || !names.length || (!hasInput && rows.some(error))) && column("Answer", answer, { hasErrors: !hasInput }),
    ["Cost", (row) => row.status !== "pending" && [money(row.cost), row.reused && h("small", null, row.reused)], "number muted widest"],
  ];
  const more = names.length > MOST_FIELDS && h("p.footnote", null, `Open a row, or download the results, for the fields after the first ${MOST_FIELDS}.`);
  return [table(columns.filter(Boolean), rows, { key: (row) => `${row.position} ${asText(row.id)}`, link: address, labelled: true }), more];
}

export class Answers {
  #rows = [];
  #withId = [];
  #next = null;
  #positions = 0;
  #isSearching = false;
  #wasLong = false;
  #foundAt = null;
  #hasDrawn = false;

  constructor(page, jobId) {
    Object.assign(this, { page, jobId });
    const given = (name) => page.query.get(name) ?? "";
    const status = given("status") in STATUSES ? given("status") : "";
    this.view = { step: page.query.get("step"), status, search: given("search"), start: Number(given("start")) || 0 };
    // Rows can only be found forwards, so the way back is carried in the address.
    this.trail = given("trail").match(/\d+/g) ?? [];
  }

  /** While this holds, `load` should be called again at once. */
  get isSearching() {
    return this.#isSearching;
  }

  /** Takes one more part of a search, or starts anew if the job has moved on. */
  async load(job, hasSteps) {
    // With no step in the address it is the last, and with an empty one the input rows.
    this.view.step ??= hasSteps ? job.steps.at(-1).name : "";
    const state = JSON.stringify([job.status, job.rows, job.steps]);
    if (!this.#isSearching && (this.#foundAt === state || this.#isWorthKeeping(job))) return;
    const [kept, start] = this.#isSearching ? [this.#rows, this.#next] : [[], this.view.start];
    const found = await get(`v1/jobs/${this.jobId}/rows`, { ...this.view, start, limit: PAGE_ROWS - kept.length });
    if (!this.#isSearching) [this.#foundAt, this.#withId] = [state, found.withId];
    this.#wasLong = this.#isSearching;
    [this.#rows, this.#next, this.#positions] = [[...kept, ...found.rows], found.next, found.positions];
    this.#isSearching = found.next !== null && this.#rows.length < PAGE_ROWS;
  }

  /** A long search of a running job would otherwise never end. */
  #isWorthKeeping(job) {
    return this.#wasLong && isActive(job);
  }

  address(changes) {
    return listAddress(this.jobId, { ...this.view, start: 0, ...changes });
  }

  #tools(job, hasSteps) {
    const go = (changes) => (location.hash = this.address(changes));
    const onsubmit = (event) => {
      event.preventDefault();
      [this.#foundAt, this.#wasLong] = [null, false];
      go({ search: event.target.elements.search.value.trim() });
      this.page.refresh();
    };
    const box = { name: "search", type: "search", maxlength: 500, placeholder: "An id, or words", "aria-label": "Search" };
    const steps = [["", "Input rows"], ...job.steps.map(({ name }) => [name, `After ${name}`])];
    const tab = ([status, text]) => h("a", { href: this.address({ status }), "aria-current": status === this.view.status && "true" }, text);
    return h(
      "div.tools",
      null,
      h("form", { role: "search", onsubmit }, h("input", box), h("button", null, "Search")),
      hasSteps && select(steps, this.view.step, (step) => go({ step }), { "aria-label": "Records to show" }),
      h("div.tabs", null, Object.entries(STATUSES).map(tab)),
    );
  }

  #nothing(job) {
    const { search, status, step, start } = this.view;
    if (this.#isSearching) return empty("Searching…");
    if (search) return empty("Nothing matches", "Every word must occur in a row's id, input, answer or error.");
    if (status === "failed" && step && job.rows.failed) {
      return empty("None failed at this step", link(this.address({ step: "" }), "Show the rows that failed before it"));
    }
    if (status || start) return empty("No such rows", start > 0 && "There are none from here on.");
    if (step && !this.#positions && job.status !== "succeeded") return empty("Nothing yet", "This step begins when those before it have ended.");
    return step ? empty("No records", "None came through this step.") : empty("No rows", "The input had none.");
  }

  /** Call it after drawing. The first time, it brings into view what the address asks for. */
  reveal() {
    const box = this.page.root.querySelector("input[name=search]");
    if (this.#hasDrawn || this.page.left) return;
    this.#hasDrawn = true;
    // What is typed outlasts the drawings, but not a step back to another search.
    box.value = this.view.search;
    const card = box.closest(".card");
    const { top } = card.getBoundingClientRect();
    if (this.page.query.size && (top < 0 || top > innerHeight * 0.6)) card.scrollIntoView();
  }

  draw(job, hasSteps) {
    const { start } = this.view;
    const isPlain = !this.view.search && !this.view.status;
    const earlier = this.trail.at(-1) ?? (isPlain ? Math.max(0, start - PAGE_ROWS) : 0);
    const reached = this.#next ?? this.#positions;
    const extent = this.#isSearching
      ? `Searched ${count(reached)} of ${count(this.#positions)}…`
      : `${isPlain ? "Rows" : "Among rows"} ${count(Math.min(start + 1, reached))} to ${count(reached)} of ${count(this.#positions)}`;
    const paging = h(
      "footer",
      null,
      h("span.muted", { role: "status" }, extent),
      step("Previous", start && this.address({ start: Number(earlier), trail: this.trail.slice(0, -1) })),
      step("Next", !this.#isSearching && this.#next && this.address({ start: this.#next, trail: [...this.trail, start].slice(-50) })),
    );
    const isNamed = (row) => asText(row.id) === this.view.search;
    const ahead = this.#withId.filter(({ position }) => position >= reached);
    const rows = [...ahead, ...this.#rows.filter(isNamed), ...this.#rows.filter((row) => !isNamed(row))];
    const body = rows.length ? answerTable(this.jobId, rows, this.view) : this.#nothing(job);
    return card("Answers", [this.#tools(job, hasSteps), body, (start > 0 || this.#next !== null) && paging]);
  }
}
