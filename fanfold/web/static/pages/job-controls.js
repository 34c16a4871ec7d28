// What a reader can do to a job.

import { download, getJob, post, remove, withQuery } from "../api.js";
import { h } from "../dom.js";
import { compact, money, plural } from "../format.js";
import { ask, field, isActive, nameOf, toast } from "../parts.js";
import { reworded } from "../wording.js";

const FORMATS = { xlsx: "Excel", csv: "CSV", jsonl: "JSON Lines", parquet: "Parquet", json: "JSON", tsv: "TSV" };

const number = (name, attributes) => h("input", { name, type: "number", min: 0, step: "any", ...attributes });
const given = (text) => (text ? Number(text) : undefined);

async function control(job, verb, body) {
  const { notes } = await post(`v1/jobs/${job.id}/${verb}`, body);
  if (notes.length) toast(notes.map(reworded).join(" "));
}

const rowsLeft = ({ rows }) => rows.total - rows.ok - rows.failed;

/** What running `rows` more rows will spend, going by those that have been answered. */
function spending(job, rows) {
  const { budget } = job.metadata;
  const cap = budget === null ? "The job has no budget." : `It pauses at its budget of ${money(budget)}, of which ${money(job.cost)} is spent.`;
  const later = job.steps.length > 1 && (rowsLeft(job) > 0 || !rows ? " Steps that have not run yet come on top." : " Groups that gain records are asked again.");
  const share = rows / job.rows.ok;
  const tokens = `${compact(Math.ceil(share * job.consumedUsage.totalTokens))} tokens`;
  const amount = job.cost === null ? `${tokens}, at a price that is not known` : `${money(share * job.cost)} (${tokens})`;
  const isKnown = rows > 0 && job.rows.ok > 0 && job.consumedUsage.totalTokens > 0;
  const cost = isKnown ? `Going by the rows so far, that will spend about ${amount}.` : "What that will spend cannot be told from the rows so far.";
  return h("p", null, h("strong", null, cost), later, ` ${cap}`);
}

const goingOn = (job) => h("p", null, rowsLeft(job) ? `${plural(rowsLeft(job), "row")} will be sent to the model.` : "The steps that are left will run.");

async function raiseBudget(job) {
  const total = number("budget", { required: true, min: job.metadata.budget });
  const body = [goingOn(job), spending(job, rowsLeft(job)), field("New total, in US dollars", total)];
  const form = await ask("Raise the budget", body, isActive(job) ? "Raise it" : "Resume");
  if (form) await control(job, "resume", { budget: given(form.budget) });
}

async function resume(job) {
  if (job.status === "paused" && job.waitingFor.includes("budget")) return raiseBudget(job);
  const isFailing = job.waitingFor.includes("failures");
  const warning = isFailing && h("p", null, "Most of the latest rows failed. The job will no longer pause for that.");
  const body = [warning, goingOn(job), spending(job, rowsLeft(job))];
  if (await ask(isFailing ? "Go on regardless?" : "Resume this job?", body, "Resume")) {
    await control(job, "resume", isFailing ? { maxFailureRate: 1 } : {});
  }
}

async function retry({ id }) {
  // A dialog about money must not rest on figures that are some seconds old.
  const job = await getJob(id);
  const [{ failed }, left, resumes] = [job.rows, rowsLeft(job), job.status === "paused"];
  const body = [
    h("p", null, "Every good answer is kept. Only the queries that have none are sent again."),
    resumes && h("p", null, h("strong", null, "This also resumes the job"), left ? `, and sends the ${plural(left, "row")} not yet run.` : "."),
    spending(job, failed + left),
    job.errors.some((cause) => cause.kind === "cut-off") &&
      field("Longest answer", number("maxTokens", { step: 1 }), "In tokens. Some replies were cut off. Leave it empty to keep the limit."),
  ];
  const title = `Retry ${failed ? plural(failed, "failed row") : "what failed"}${resumes ? ` and run ${left ? `${plural(left, "more row")}` : "the rest"}` : ""}?`;
  const form = await ask(title, body, resumes ? "Retry and resume" : "Retry");
  if (form) await control(job, "retry", { query: { maxTokens: given(form.maxTokens) } });
}

async function cancel(job) {
  const warning = h("p", null, "It cannot be resumed. Its results so far stay available.");
  if (await ask("Cancel this job?", warning, "Cancel the job", "danger")) await control(job, "cancel");
}

async function erase(job) {
  const warning = h("p", null, "Its rows, results, usage and cached answers are removed for good.");
  if (!(await ask("Delete this job?", warning, "Delete the job", "danger"))) return;
  await remove(`v1/jobs/${job.id}`);
  location.hash = "#/jobs";
}

async function save(job, step) {
  const options = Object.entries(FORMATS).map(([value, name]) => h("option", { value }, name));
  const ended = job.rows.ok + job.rows.failed;
  const body = [
    ended < job.rows.total && h("p", null, `So far ${plural(ended, "row")} can be downloaded.`),
    step && h("p", null, `These are the records after the step “${step}”.`),
    field("Format", h("select", { name: "format" }, options)),
    h("label.check", null, h("input", { type: "checkbox", name: "keep" }), "Include the input's columns"),
  ];
  const form = await ask("Download the results", body, "Download");
  if (!form) return;
  toast("Preparing the download…");
  const path = withQuery(`v1/jobs/${job.id}/results`, { format: form.format, keep: form.keep && "*", step });
  await download(path, `${nameOf(job)}-${job.id}.${form.format}`);
  toast("The results are downloaded.");
}

export function budgetButton(page, job) {
  return h("button", { onclick: page.action(() => raiseBudget(job)) }, "Raise the budget");
}

export function retryButton(page, job) {
  const isPossible = (job.errors.length > 0 || job.status === "failed") && job.status !== "cancelled";
  const attributes = { key: "retry", disabled: isActive(job), title: isActive(job) && "Wait for the job, or pause it first." };
  return isPossible && h("button", { ...attributes, onclick: page.action(() => retry(job)) }, "Retry failed rows");
}

export function jobControls(page, job, onCluster, step) {
  const isInterrupted = job.status === "running" && !onCluster && job.waitingFor.includes("no workers");
  const button = (text, work, style = "") => h(`button${style}`, { key: text, onclick: page.action(() => work(job)) }, text);
  const hasResults = job.rows.ok + job.rows.failed > 0 || job.steps[0].out > 0;
  return [
    hasResults && h("a.button", { key: "Compare", href: `#/compare?first=${job.id}` }, "Compare"),
    isActive(job) || job.status === "paused" ? button("Cancel", cancel) : button("Delete", erase),
    isActive(job) && button("Pause", () => control(job, "pause")),
    (job.status === "paused" || isInterrupted) && button("Resume", resume),
    hasResults && button("Download results", () => save(job, step), ".strong"),
  ];
}
