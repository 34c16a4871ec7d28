import { get, getJob } from "../api.js";
import { Background } from "../background.js";
import { spendChart, throughputChart } from "../charts.js";
import { h } from "../dom.js";
import { asText, compact, count, dateTime, duration, money, plural } from "../format.js";
import { graphPainter } from "../graph.js";
import { Pace } from "../pace.js";
import * as parts from "../parts.js";
import { reworded } from "../wording.js";
import { Answers, rowAddress } from "./answers.js";
import { budgetButton, jobControls, retryButton } from "./job-controls.js";

const { card, code, heading, isActive, jobPill, link, nameOf, notice, pill, progress, table, textBlock, tiles } = parts;

const MOST_CAUSES = 8;
const WAITS = {
  "no workers": "a worker",
  budget: "room in the budget",
  "rate limit": "the rate limit",
  "concurrency limit": "the limit on calls in flight",
  backoff: "the time to try again",
  "provider batch": "the provider's batch",
};

// Kept while the reader searches and pages, each of which is a new visit.
let known = {};

function summary(job, pace) {
  const { total, ok, failed } = job.rows;
  const { startedAt, finishedAt, budget, attempts, cacheHits, inFlight } = job.metadata;
  const usage = job.consumedUsage;
  const left = total - ok - failed;
  const state = isActive(job) ? `Waiting for ${job.waitingFor.map((cause) => WAITS[cause] ?? cause).join(", ")}` : "";
  const elapsed = startedAt && duration(((finishedAt ? new Date(finishedAt) : Date.now()) - new Date(startedAt)) / 1000);
  const unknown = job.unknownAttempts > 0 && `plus ${plural(job.unknownAttempts, "unknown attempt")}`;
  const line = [
    h("strong", null, `${count(ok + failed)} of ${plural(total, "row")}`),
    failed > 0 && h("span.bad-text", null, `${count(failed)} failed`),
    h("span.muted.last", null, pace && left ? `${compact(60 * pace)} rows a minute, about ${duration(left / pace)} left` : state),
  ];
  return h(
    "section.card.summary",
    { key: "summary" },
    h("div.padded", null, h("p.line", null, line), progress(job)),
    tiles(
      ["Cost", money(job.cost), unknown || (budget === null ? "no budget" : `of a ${money(budget)} budget`)],
      ["Tokens", compact(usage.totalTokens), `${compact(usage.promptTokens)} in, ${compact(usage.completionTokens)} out`],
      ["Attempts", count(attempts), inFlight ? `${count(inFlight)} in flight` : plural(cacheHits, "cached answer")],
      [finishedAt ? "Took" : "Since it started", elapsed || "Not yet", dateTime(startedAt ?? job.metadata.createdAt)],
    ),
  );
}

function warning(page, job, onCluster) {
  if (job.reason) return notice({ paused: "warn", failed: "bad" }[job.status] ?? "plain", reworded(job.reason));
  if (job.waitingFor.includes("no workers")) {
    if (onCluster) return notice("warn", "No worker is running. Start one with ", code("fanfold worker"), ".");
    return job.status !== "queued" && notice("warn", "Nothing is running this job. Resume it to run it on this server.");
  }
  const note = job.metadata.note && reworded(job.metadata.note);
  if (!job.waitingFor.includes("budget")) return isActive(job) && note && notice("warn", note);
  const cause = "The budget slows this job: a call is sent only when the most that it could cost still fits.";
  return notice("warn", h("div.spread", null, h("span", null, note ?? cause), budgetButton(page, job)));
}

function unread({ rows, parts }) {
  const listed = Object.entries(parts).map(([kind, number]) => `${kind} (${count(number)})`);
  return notice("warn", `In ${plural(rows, "document")}, the model was not given: ${listed.join(", ")}. Each is marked below.`);
}

function missingQuotes({ exact = 0, close = 0, missing }) {
  return notice("warn", `Quotes that do not stand in their text: ${count(missing)} of ${count(exact + close + missing)}. Their rows are marked below.`);
}

function cascadeOf({ name, cascade: { model, records, answered, saved, warnings } }, hasSteps) {
  const gain = saved !== null && (saved < 0 ? `, which cost ${money(-saved)} more` : `, which saved about ${money(saved)}`);
  const told = [hasSteps && `${name}: `, `${model} answered ${count(answered.cheap)} of ${plural(records, "record")}`, gain, ". "];
  return notice(warnings.length ? "warn" : "plain", told, warnings.join(" "));
}

function stepList(job, answers) {
  const address = ({ name }, status = "") => answers.address({ step: name, status, search: "" });
  const number = (title, key) => [title, (step) => count(step[key]), "number"];
  const columns = [
    ["Step", (step) => h("a", { href: address(step), "aria-current": step.name === answers.view.step && "true" }, step.name), "name id"],
    number("In", "in"),
    number("Out", "out"),
    number("Dropped", "dropped"),
    ["Failed", (step) => (step.failed ? h("a.bad-text", { href: address(step, "failed") }, count(step.failed)) : "0"), "number"],
    ["Tokens", (step) => compact(step.consumedUsage.totalTokens), "number"],
    ["Cost", (step) => money(step.cost), "number"],
  ];
  return card("Steps", table(columns, job.steps, { key: (step) => step.name, link: address, labelled: true }));
}

function failures(page, job, answers) {
  const address = ({ position, row, place }) => {
    if (position !== undefined) return rowAddress(job.id, { position }, { status: "failed" });
    const step = job.steps.find(({ name }) => name === place?.split(", ")[0])?.name;
    return answers.address({ status: "failed", search: asText(row), step: (known.spec.steps && step) || "" });
  };
  const example = (cause) => [reworded(cause.message), cause.row !== null && h("small", null, link(address(cause), `Open row ${asText(cause.row)}`))];
  const columns = [
    ["Cause", (cause) => pill(cause.kind, "bad")],
    ["Example", example, "fills"],
    ["Count", (cause) => count(cause.count), "number"],
  ];
  const more = job.errors.length - MOST_CAUSES;
  const rest = more > 0 && h("p.footnote", null, `And ${plural(more, "rarer cause")}.`);
  const causes = table(columns, job.errors.slice(0, MOST_CAUSES), { key: (cause) => cause.message });
  return card("Failures", [causes, rest], retryButton(page, job));
}

function toolCalls(job) {
  const columns = [
    ["Tool", (call) => [call.name, h("small.mono", null, call.id)]],
    ["Arguments", (call) => code(JSON.stringify(call.arguments)), "fills"],
    ["Row", (call) => asText(call.row)],
  ];
  const advice = h("p.footnote", null, "Send the results as ", code("toolResults"), " to ", code(`POST /v1/jobs/${job.id}/resume`));
  return card("Tool calls that wait for a result", [table(columns, job.pendingToolCalls, { key: (call) => call.id }), advice]);
}

function usageByModel(job) {
  const columns = [
    ["Model", ([model]) => model, "fills"],
    ["Tokens in", ([, usage]) => count(usage.promptTokens), "number"],
    ["Tokens out", ([, usage]) => count(usage.completionTokens), "number"],
    ["Cost", ([, usage]) => money(usage.cost), "number"],
  ];
  return card("Usage by model", table(columns, Object.entries(job.usageByModel), { key: ([model]) => model }));
}

async function learn(id) {
  const [{ spec, picture }, { onCluster }] = await Promise.all([get(`v1/jobs/${id}/definition`), get("v1/overview")]);
  const timeline = new Background(() => get(`v1/jobs/${id}/timeline`));
  const whole = new Background(() => get(`v1/jobs/${id}`, {}, 300));
  return { id, spec, onCluster, timeline, whole, paint: picture && (await graphPainter(picture)), pace: new Pace() };
}

export function jobPage(page, id) {
  const answers = new Answers(page, id);
  page.keepFresh(async () => {
    const [job, facts] = await Promise.all([getJob(id), known.id === id ? known : learn(id)]);
    const { spec, onCluster, timeline, whole, paint, pace } = (known = facts);
    const hasSteps = Boolean(spec.steps);
    const state = JSON.stringify([job.status, job.rows, job.metadata.attempts]);
    await Promise.all([answers.load(job, hasSteps), ...[timeline, whole].map((each) => each.update(state, !isActive(job), () => page.refresh()))]);
    const models = Object.keys(job.usageByModel);
    const source = h("details", null, h("summary", null, "The job as it was submitted"), textBlock(spec));
    const notices = [
      warning(page, job, onCluster),
      whole.value?.unread && unread(whole.value.unread),
      job.quotes?.missing > 0 && missingQuotes(job.quotes),
      job.steps.filter((step) => step.cascade).map((step) => cascadeOf(step, hasSteps)),
    ];
    page.show(
      heading(nameOf(job), {
        above: [link("#/jobs", "Jobs"), h("span.mono", null, id)],
        beside: jobPill(job),
        below: models.join(" · "),
        actions: jobControls(page, job, onCluster, hasSteps && answers.view.step),
      }),
      h("div.stack", { key: "notices" }, notices),
      summary(job, pace.see(job)),
      hasSteps && stepList(job, answers),
      job.output !== null && (!hasSteps || job.steps.at(-1).out === 1) && card("Output", h("div.reading", null, textBlock(job.output))),
      job.errors.length > 0 && failures(page, job, answers),
      job.pendingToolCalls.length > 0 && toolCalls(job),
      answers.draw(job, hasSteps),
      paint && card("Graph", paint(job.errors, page.root.clientWidth - 40)),
      timeline.value && h("div.pair", { key: "charts" }, card("Attempts a minute", throughputChart(timeline.value)), card("Spend", spendChart(timeline.value))),
      models.length > 1 && usageByModel(job),
      card(null, source),
    );
    answers.reveal();
    return answers.isSearching ? 0 : isActive(job) || job.metadata.inFlight ? 1 : 4;
  });
}
