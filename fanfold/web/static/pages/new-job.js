// A new job: the form, then what it would read, send and cost, then a trial, and only then the job.

import { ApiError, get, post } from "../api.js";
import { h } from "../dom.js";
import { asText, compact, count, duration, money, plural } from "../format.js";
import { card, empty, heading, isActive, jobPill, link, notice, pill, promptList, table, tiles, toast } from "../parts.js";
import { reworded } from "../wording.js";
import { answerTable, inputText } from "./answers.js";
import { draft, hasInput, jobName, keepDraft, pastedKind, request } from "./draft.js";
import { formCards, readingControls } from "./job-form.js";

const TRIAL_ROWS = 5;
const MOST_COLUMNS = 12;

const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
const costRange = (cost) => (!cost ? "Not known" : cost.high ? `${money(cost.low)} to ${money(cost.high)}` : "Free");

function firstRows({ columns, rows }) {
  const text = (name) => (row) => h("div.text", { dir: "auto" }, inputText(row.input, name));
  const named = columns.filter((name) => name !== (draft.idColumn || "id")).slice(0, MOST_COLUMNS);
  const cells = named.length ? named.map((name) => [name, text(name), name === "text" ? "prose" : "brief"]) : [["Content", text(), "prose"]];
  return table([["Id", (row) => asText(row.id), "name id"], ...cells], rows, { key: (row) => asText(row.id), labelled: true });
}

function cautions({ columns, estimate, notes, prompts }) {
  const isPastedTable = !draft.fileNames.length && hasInput() && pastedKind() === "table";
  const said = [
    !hasInput() && "There are no files and no pasted text, so the question is asked once, of nothing.",
    estimate.rows === 0 && "The input has no rows, so there is nothing to start.",
    isPastedTable && `The first pasted line is taken as the names of the columns${columns.length ? ` (${columns.join(", ")})` : ""}, and is not sent as a row. If it is one, change “The pasted text is”.`,
    prompts.some((prompt) => prompt.model === "echo") && "No model is asked: each answer will only repeat your text.",
  ];
  const remarks = [...new Set([...estimate.notes, ...notes])].map((note) => h("li", null, reworded(note)));
  return [said.filter(Boolean).map((text) => notice("warn", text)), remarks.length > 0 && notice("plain", h("ul", null, remarks))];
}

function estimateOf({ rows, queries, totalTokens, cost, seconds }) {
  return tiles(
    ["Rows", count(rows), plural(queries, "call") + " to a model"],
    ["Estimated cost", h("span.range", null, costRange(cost)), cost ? "by the length of the answers" : "the model has no price"],
    ["Tokens", compact(totalTokens), "about"],
    ["Time", seconds ? duration(seconds) : "Not known", seconds ? "at least, by the rate limits" : "no rate limit is set"],
  );
}

const SAVINGS = {
  dedupe: () => "Ask once for rows that are the same",
  pack: (rows) => `Put ${rows} rows in one prompt, which may make answers worse`,
  batch: () => "Wait up to a day, for the provider's batch price",
};

const optionsOf = (flags) => Object.fromEntries([...flags.matchAll(/--(\w+)(?: (\d+))?/g)].map(([, name, value]) => [name, value ?? "true"]));
const described = (options) => Object.entries(options).map(([name, value]) => h("div", null, SAVINGS[name]?.(value) ?? name));

function savingsOf({ alternatives, cachedAnswers, cost, totalTokens }, choose) {
  const isCheaper = (other) => (cost ? other.cost?.high < cost.high && other.cost.low <= cost.low : other.totalTokens < totalTokens);
  const offers = alternatives.filter(isCheaper).map((each) => ({ ...each, options: optionsOf(each.flags) }));
  const taken = Object.keys(draft.savings).length > 0 && { flags: "taken", options: draft.savings, cost, totalTokens };
  const button = (each) =>
    each === taken
      ? h("button", { onclick: () => choose({}) }, "Stop using")
      : h("button", { onclick: () => choose({ ...draft.savings, ...each.options }) }, "Use");
  const columns = [
    ["Way", (each) => [described(each.options), each === taken && pill("in use", "good")], "prose"],
    ["Cost then", (each) => costRange(each.cost), "number"],
    ["Tokens", (each) => compact(each.totalTokens), "number"],
    ["", button, "controls number"],
  ];
  const lines = [taken, ...offers].filter(Boolean);
  return [
    cachedAnswers > 0 && notice("good", `Earlier jobs have about ${plural(cachedAnswers, "answer")} already, which are not paid for again.`),
    lines.length > 0 && card("Ways to pay less", table(columns, lines, { key: (each) => each.flags, labelled: true })),
  ];
}

function trialOf({ job, rows, step }, total) {
  const scale = total / job.rows.total;
  const isMeasured = job.status === "succeeded" && job.cost > 0 && !job.cachedUsage.totalTokens;
  const spent = job.cost === null ? `It used ${plural(job.consumedUsage.totalTokens, "token")}.` : `It cost ${money(job.cost)}.`;
  const whole = isMeasured && ` At that rate, all ${plural(total, "row")} cost about ${money(job.cost * scale)}.`;
  const body = [
    job.waitingFor.includes("no workers") && job.status !== "queued" && h("p.padded", null, "No worker is running, so the trial waits."),
    job.reason && h("p.padded.bad-text", null, reworded(job.reason)),
    rows.length ? answerTable(job.id, rows, { search: "", step }) : empty(isActive(job) ? "Asking…" : "No records came through"),
    !isActive(job) && h("p.footnote", null, spent, whole, " The job reuses these answers."),
  ];
  return card("Trial", body, [jobPill(job), link(`#/jobs/${job.id}`, "Open it")]);
}

/** What has been found out about the draft as it is now. It outlasts a look at a trial's row. */
let seen = {};
const known = { sheets: [], columns: [] };

export function newJobPage(page) {
  let models, modelsAt;

  function change(changes) {
    Object.assign(draft, changes);
    // A way to pay less may not suit the next job, and only its estimate has the control that takes it back.
    if (!("savings" in changes)) draft.savings = {};
    keepDraft();
    if ("fileNames" in changes || "pasted" in changes || "pastedAs" in changes) Object.assign(known, { sheets: [], columns: [] });
    seen = {};
    draw();
  }

  /** What comes back is dropped if the form has changed meanwhile. */
  async function attempt(what, work) {
    if (seen.busy) return;
    const now = Object.assign(seen, { busy: what, problem: null });
    draw();
    try {
      await work(now);
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      if (error.status === 401) return page.askForToken();
      now.problem = error.message;
    } finally {
      now.busy = "";
      draw();
    }
    page.root.querySelector("[role=alert] .notice")?.scrollIntoView({ block: "nearest" });
  }

  const look = () =>
    attempt("Reading…", async (now) => {
      const found = await post("v1/previews", await request());
      if (now !== seen) return;
      for (const name of ["sheets", "columns"]) if (found[name].length) known[name] = found[name];
      // Sending the same form again, after an answer was lost on its way, must not pay twice.
      Object.assign(now, { preview: found, problem: found.problem && reworded(found.problem), key: newKey() });
      draw();
      page.root.querySelector("#preview")?.scrollIntoView({ block: "start" });
    });

  const tryOut = () =>
    attempt("Starting the trial…", async (now) => {
      const limit = Math.min(TRIAL_ROWS, now.preview.estimate.rows);
      const form = await request({ limit, batch: false, name: `Trial: ${jobName() || "a job file"}` });
      now.trial = { job: await post("v1/jobs", form, { "idempotency-key": `${now.key}-trial` }), rows: [] };
      page.refresh();
    });

  const start = () =>
    attempt("Starting…", async (now) => {
      const job = await post("v1/jobs", await request(), { "idempotency-key": now.key });
      const told = [...now.preview.notes, ...now.preview.estimate.notes];
      const news = job.notes.filter((note) => !told.includes(note));
      if (news.length) toast(news.map(reworded).join(" "));
      // The form stays filled in, since the next job is often this one with a change.
      seen = {};
      location.hash = `#/jobs/${job.id}`;
    });

  function decision({ rows, cost }) {
    // The second half of a double click on Preview may land here.
    const button = (tag, text, work) => h(tag, { key: tag, type: "button", "aria-disabled": Boolean(seen.busy) && "true", onclick: (event) => event.detail > 1 || work() }, text);
    const share = cost && { low: (cost.low * TRIAL_ROWS) / rows, high: (cost.high * TRIAL_ROWS) / rows };
    const price = (amount) => (amount ? costRange(amount).toLowerCase() : "at a price that is not known");
    const canTry = rows > TRIAL_ROWS && !seen.trial;
    return h(
      "div.actions",
      { key: "decision" },
      h("span.muted", null, canTry && `The trial: ${price(share)}. `, `The job: ${price(cost)}.`),
      canTry && button("button", `Try it on ${TRIAL_ROWS} rows`, tryOut),
      button("button.primary", hasInput() ? `Start the job on ${plural(rows, "row")}` : "Ask once, with no input", start),
    );
  }

  function outlook() {
    const { preview, problem, trial, busy } = seen;
    const lookWith = (changes) => {
      change(changes);
      look();
    };
    const reading = readingControls(known, lookWith);
    const isShown = preview || busy || known.sheets.length > 0 || known.columns.length > 0;
    const read = [reading.length > 0 && h("div.fields.three.padded", null, reading), preview?.rows.length > 0 && firstRows(preview)];
    const estimate = preview?.estimate;
    return [
      isShown && read.some(Boolean) && card("How the input is read", read),
      estimate && h("div.stack", { key: "cautions" }, cautions(preview)),
      preview?.prompts.length > 0 && card(hasInput() ? "The prompt for the first row" : "The prompt", promptList(preview.prompts)),
      estimate?.rows > 0 && estimateOf(estimate),
      estimate?.rows > 0 && savingsOf(estimate, (savings) => lookWith({ savings })),
      trial && trialOf(trial, estimate.rows),
      h("div", { key: "problem", role: "alert" }, problem && notice("bad", problem)),
      estimate?.rows > 0 && decision(estimate),
    ];
  }

  function draw() {
    const onsubmit = (event) => {
      event.preventDefault();
      look();
    };
    const button = h("button", { class: !seen.preview?.estimate && "primary", "aria-disabled": Boolean(seen.busy) && "true" }, "Preview");
    page.show(
      heading("New job", { below: "Ask one question of many rows or documents. Nothing is sent to a model before you have seen the cost." }),
      h("form.stack", { onsubmit }, formCards(models, change), h("div.actions", { id: "preview" }, h("span.muted", { role: "status" }, seen.busy), button)),
      h("div.stack", { key: "outlook" }, outlook()),
    );
  }

  async function followTrial(trial) {
    const job = await get(`v1/jobs/${trial.job.id}`);
    trial.step = job.steps.length > 1 && job.steps.at(-1).name !== "reduce" ? job.steps.at(-1).name : "";
    Object.assign(trial, { rows: (await get(`v1/jobs/${job.id}/rows`, { step: trial.step })).rows, job, isRead: !isActive(job) });
  }

  page.keepFresh(async () => {
    // This also brings a missing token to light before the form is filled in.
    if (!models || Date.now() - modelsAt > 10_000) [models, modelsAt] = [await get("v1/models"), Date.now()];
    const { trial } = seen;
    if (trial && !trial.isRead) {
      await followTrial(trial).catch((error) => {
        if (error.status !== 404) throw error;
        seen.trial = null;
      });
    }
    draw();
    return seen.trial && !seen.trial.isRead ? 0.5 : 10;
  });
}
