// What a reader can do to a job.

import { download, post, remove } from "../api.js";
import { h } from "../dom.js";
import { money, plural } from "../format.js";
import { ask, field, toast } from "../parts.js";

const FORMATS = { jsonl: "JSON Lines", csv: "CSV", xlsx: "Excel", parquet: "Parquet", json: "JSON", tsv: "TSV" };

const number = (name, attributes) => h("input", { name, type: "number", min: 0, step: "any", ...attributes });
const given = (text) => (text ? Number(text) : undefined);

async function control(job, verb, body) {
  const { notes } = await post(`v1/jobs/${job.id}/${verb}`, body);
  if (notes.length) toast(notes.join(" "));
}

async function resume(job) {
  if (job.status === "paused" && job.waitingFor.includes("budget")) {
    const hint = `It is ${money(job.metadata.budget)} now, and ${money(job.cost)} is spent.`;
    const total = number("budget", { required: true, min: job.metadata.budget });
    const form = await ask("Raise the budget", field("New total, in US dollars", total, hint), "Resume");
    if (form) await control(job, "resume", { budget: given(form.budget) });
  } else if (job.waitingFor.includes("failures")) {
    const warning = h("p", null, "Most of the latest rows failed. The job will no longer pause for that.");
    if (await ask("Go on regardless?", warning, "Resume")) await control(job, "resume", { maxFailureRate: 1 });
  } else {
    await control(job, "resume");
  }
}

async function retry(job) {
  const body = [
    h("p", null, "Every good answer is kept. Only the queries that have none are sent again."),
    job.errors.some((cause) => cause.kind === "cut-off") &&
      field("Most tokens in a reply", number("maxTokens", { step: 1 }), "Some replies were cut off. Leave it empty to keep the limit."),
  ];
  const form = await ask(job.rows.failed ? `Retry ${plural(job.rows.failed, "failed row")}?` : "Retry?", body, "Retry");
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

async function save(job) {
  const options = Object.entries(FORMATS).map(([value, name]) => h("option", { value }, name));
  const ended = job.rows.ok + job.rows.failed;
  const body = [
    ended < job.rows.total && h("p", null, `So far ${plural(ended, "row")} can be downloaded.`),
    field("Format", h("select", { name: "format" }, options)),
    h("label.check", null, h("input", { type: "checkbox", name: "keep" }), "Include the input's columns"),
  ];
  const form = await ask("Download the results", body, "Download");
  if (!form) return;
  toast("Preparing the download…");
  const path = `v1/jobs/${job.id}/results?format=${form.format}${form.keep ? "&keep=*" : ""}`;
  await download(path, `${job.metadata.name}-${job.id}.${form.format}`);
  toast("The results are downloaded.");
}

export function retryButton(page, job) {
  const isPossible = (job.rows.failed > 0 || job.status === "failed") && job.status !== "cancelled";
  const mustWait = job.status === "running" || job.status === "queued";
  const attributes = { disabled: mustWait, title: mustWait && "Wait for the job, or pause it first." };
  return isPossible && h("button", { ...attributes, onclick: page.action(() => retry(job)) }, "Retry failed rows");
}

export function jobControls(page, job, onCluster) {
  const isRunning = job.status === "running" || job.status === "queued";
  const isInterrupted = isRunning && !onCluster && job.waitingFor.includes("no workers");
  // With an id, a button is replaced when the job's state changes, and cannot take on another's meaning mid-click.
  const button = (id, text, work, style = "") => h(`button${style}`, { id, onclick: page.action(() => work(job)) }, text);
  return [
    isRunning || job.status === "paused" ? button("cancel", "Cancel", cancel) : button("delete", "Delete", erase),
    isRunning && button("pause", "Pause", () => control(job, "pause")),
    (job.status === "paused" || isInterrupted) && button("resume", "Resume", resume),
    job.rows.ok + job.rows.failed > 0 && button("download", "Download results", save, ".strong"),
  ];
}
