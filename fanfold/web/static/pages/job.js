import { get } from "../api.js";
import { spendChart, throughputChart } from "../charts.js";
import { h } from "../dom.js";
import { asText, compact, count, dateTime, duration, money, plural } from "../format.js";
import { graphPicture } from "../graph.js";
import * as parts from "../parts.js";
import { jobControls, retryButton } from "./job-controls.js";

const { card, code, empty, heading, jobPill, link, notice, pill, progress, step, table, textBlock, tiles } = parts;

const PAGE_ROWS = 20;
const MOST_CAUSES = 8;
const LEAST_PACE_SECONDS = 5;
const PACE_SECONDS = 30;

const isActive = (job) => job.status === "running" || job.status === "queued";

/** Rows a second, over the latest looks at the job. */
function paceOf(job, looks) {
  const now = { time: performance.now() / 1000, ended: job.rows.ok + job.rows.failed };
  if (!isActive(job) || now.ended < looks.at(-1)?.ended) looks.length = 0;
  looks.push(now);
  while (looks.length > 2 && now.time - looks[0].time > PACE_SECONDS) looks.shift();
  const seconds = now.time - looks[0].time;
  return seconds < LEAST_PACE_SECONDS ? 0 : (now.ended - looks[0].ended) / seconds;
}

function summary(job, pace) {
  const { total, ok, failed } = job.rows;
  const { startedAt, finishedAt, budget, attempts, cacheHits, inFlight } = job.metadata;
  const usage = job.consumedUsage;
  const left = total - ok - failed;
  const state = isActive(job) ? `Waiting for ${job.waitingFor.join(", ")}` : "";
  const elapsed = startedAt && duration(((finishedAt ? new Date(finishedAt) : Date.now()) - new Date(startedAt)) / 1000);
  const unknown = job.unknownAttempts > 0 && `plus ${plural(job.unknownAttempts, "unknown attempt")}`;
  const line = [
    h("strong", null, `${count(ok + failed)} of ${plural(total, "row")}`),
    failed > 0 && h("span.bad-text", null, `${count(failed)} failed`),
    h("span.muted.last", null, pace && left ? `${compact(pace)} rows a second, ${duration(left / pace)} left` : state),
  ];
  return h(
    "section.card.summary",
    null,
    h("div.padded", null, h("p.line", null, line), progress(job)),
    tiles(
      ["Cost", money(job.cost), unknown || (budget === null ? "no budget" : `of a ${money(budget)} budget`)],
      ["Tokens", compact(usage.totalTokens), `${compact(usage.promptTokens)} in, ${compact(usage.completionTokens)} out`],
      ["Attempts", count(attempts), inFlight ? `${count(inFlight)} in flight` : plural(cacheHits, "cached answer")],
      [finishedAt ? "Took" : "Since it started", elapsed || "Not yet", dateTime(startedAt ?? job.metadata.createdAt)],
    ),
  );
}

function warning(job, onCluster) {
  if (job.reason) return notice({ paused: "warn", failed: "bad" }[job.status] ?? "plain", job.reason);
  if (job.waitingFor.includes("budget") && job.metadata.note) return notice("warn", job.metadata.note);
  if (!job.waitingFor.includes("no workers") || (!onCluster && job.status === "queued")) return null;
  if (onCluster) return notice("warn", "No worker is running. Start one with ", code("fanfold worker"), ".");
  return notice("warn", "Nothing is running this job. Resume it to run it on this server.");
}

function failures(page, job) {
  const columns = [
    ["Cause", (cause) => pill(cause.kind, "bad")],
    ["Example", (cause) => [cause.message, cause.row !== null && h("small", null, `Row ${asText(cause.row)}`)], "fills"],
    ["Rows", (cause) => count(cause.count), "number"],
  ];
  const more = job.errors.length - MOST_CAUSES;
  const rest = more > 0 && h("p.footnote", null, `And ${plural(more, "rarer cause")}.`);
  return card("Failures", [table(columns, job.errors.slice(0, MOST_CAUSES)), rest], retryButton(page, job));
}

function toolCalls(job) {
  const columns = [
    ["Tool", (call) => [call.name, h("small.mono", null, call.id)]],
    ["Arguments", (call) => code(JSON.stringify(call.arguments)), "fills"],
    ["Row", (call) => asText(call.row)],
  ];
  const advice = h("p.footnote", null, "Send the results as ", code("toolResults"), " to ", code(`POST /v1/jobs/${job.id}/resume`));
  return card("Tool calls that wait for a result", [table(columns, job.pendingToolCalls), advice]);
}

function rowList(job, { rows, next }, { status, start, trail }) {
  const address = (row) => `#/jobs/${job.id}/rows/${row.position}`;
  const view = (query) => `#/jobs/${job.id}?${new URLSearchParams({ status, ...query })}`;
  const columns = [
    ["Row", (row) => link(address(row), row.id === null ? `Position ${count(row.position)}` : asText(row.id)), "name"],
    ["Status", (row) => pill(row.status)],
    ["Output", (row) => (row.error ? h("span.bad-text", null, row.error) : row.output), "fills clipped"],
    ["Tokens", (row) => count(row.consumedUsage.totalTokens), "number wide"],
    ["Cost", (row) => money(row.cost) + (row.reused ? ` (${row.reused})` : ""), "number widest"],
  ];
  const tab = (wanted, text) => h("a", { href: view({ status: wanted }), "aria-current": wanted === status && "true" }, text);
  const jump = (event) => {
    event.preventDefault();
    location.hash = view({ start: event.target.elements.start.value });
  };
  const position = { name: "start", type: "number", min: 0, max: job.rows.total - 1, required: true };
  // Failed rows can only be found forwards, so the way back is carried in the address.
  const earlier = trail.at(-1) ?? (status === "failed" ? 0 : Math.max(0, start - PAGE_ROWS));
  const onward = status === "failed" ? [...trail, start].slice(-50) : [];
  const paging = h(
    "footer",
    null,
    h("form", { onsubmit: jump }, h("input", { ...position, placeholder: "Go to position", "aria-label": "Go to position" })),
    step("Previous", start && view({ start: earlier, trail: trail.slice(0, -1) })),
    step("Next", next && view({ start: next, trail: onward })),
  );
  const none = empty(status === "failed" ? "No failed rows" : "No rows", start > 0 && "There are none from here on.");
  const body = [rows.length ? table(columns, rows, address) : none, (start > 0 || next !== null) && paging];
  return card("Rows", body, h("div.tabs", null, tab("any", "All"), tab("failed", "Failed")));
}

function usageByModel(job) {
  const columns = [
    ["Model", ([model]) => model, "fills"],
    ["Tokens in", ([, usage]) => count(usage.promptTokens), "number"],
    ["Tokens out", ([, usage]) => count(usage.completionTokens), "number"],
    ["Cost", ([, usage]) => money(usage.cost), "number"],
  ];
  return card("Usage by model", table(columns, Object.entries(job.usageByModel)));
}

export function jobPage(page, id) {
  const view = {
    status: page.query.get("status") === "failed" ? "failed" : "any",
    start: Number(page.query.get("start")) || 0,
    trail: page.query.get("trail")?.match(/\d+/g) ?? [],
  };
  const looks = [];
  let definition, overview;
  page.keepFresh(async () => {
    const [job, timeline, rows, ...unchanging] = await Promise.all([
      get(`v1/jobs/${id}`),
      get(`v1/jobs/${id}/timeline`),
      get(`v1/jobs/${id}/rows?status=${view.status}&start=${view.start}&limit=${PAGE_ROWS}`),
      definition ?? get(`v1/jobs/${id}/definition`),
      overview ?? get("v1/overview"),
    ]);
    [definition, overview] = unchanging;
    const models = Object.keys(job.usageByModel);
    const source = h("details", null, h("summary", null, "The job as it was submitted"), textBlock(definition.spec));
    // Each part keeps its place even when empty, so that one appearing does not redraw those after it.
    const sections = [
      heading(job.metadata.name, {
        above: [link("#/jobs", "Jobs"), h("span.mono", null, id)],
        beside: jobPill(job),
        below: [definition.picture ? "GraphAI graph" : `${definition.spec.workflow} workflow`, ...models].join(" · "),
        actions: jobControls(page, job, overview.onCluster),
      }),
      warning(job, overview.onCluster),
      summary(job, paceOf(job, looks)),
      job.output !== null && card("Output", textBlock(job.output)),
      h("div.pair", null, card("Attempts a minute", throughputChart(timeline)), card("Spend", spendChart(timeline))),
      job.errors.length > 0 && failures(page, job),
      job.pendingToolCalls.length > 0 && toolCalls(job),
      definition.picture && card("Graph", graphPicture(definition.picture)),
      rowList(job, rows, view),
      models.length > 1 && usageByModel(job),
      card(null, source),
    ];
    page.show(sections.map((section) => h("div", null, section)));
    return isActive(job) || job.metadata.inFlight ? 1 : 4;
  });
}
