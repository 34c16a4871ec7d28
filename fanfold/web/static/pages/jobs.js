import { get } from "../api.js";
import { h } from "../dom.js";
import { compact, count, money, plural } from "../format.js";
import { card, code, empty, heading, jobPill, link, nameOf, notice, progress, step, table, tiles, when } from "../parts.js";

const PAGE_JOBS = 25;

const address = (job) => `#/jobs/${job.id}`;

function rowsCell(job) {
  const { total, ok, failed } = job.rows;
  const failures = failed > 0 && h("span.bad-text", null, `${count(failed)} failed`);
  return [progress(job), h("small.spread", null, h("span", null, `${count(ok + failed)} of ${count(total)}`), failures)];
}

const COLUMNS = [
  ["Job", (job) => [link(address(job), nameOf(job)), h("small.mono", null, job.id)], "name"],
  ["Status", jobPill],
  ["Rows", rowsCell, "progress"],
  ["Model", (job) => Object.keys(job.usageByModel).join(", "), "muted widest model"],
  ["Tokens", (job) => compact(job.consumedUsage.totalTokens), "number wide"],
  ["Cost", (job) => money(job.cost), "number"],
  ["Created", (job) => when(job.metadata.createdAt), "number muted wide"],
];

export function jobsPage(page) {
  const offset = Number(page.query.get("offset")) || 0;
  page.keepFresh(async () => {
    const [now, { jobs, next }] = await Promise.all([
      get("v1/overview"),
      get(`v1/jobs?offset=${offset}&limit=${PAGE_JOBS}`),
    ]);
    const paging = h(
      "footer",
      null,
      h("span.muted", null, `Jobs ${count(offset + 1)} to ${count(offset + jobs.length)}`),
      step("Newer", offset && `#/jobs?offset=${Math.max(0, offset - PAGE_JOBS)}`),
      step("Older", next && `#/jobs?offset=${next}`),
    );
    const none = offset
      ? empty("No older jobs", link("#/jobs", "Back to the newest"))
      : empty("No jobs yet", link("#/new", "Ask a question of your files"), ", or start a job with ", code("fanfold run"), ".");
    const capacity = now.onCluster ? `${plural(now.slots, "slot")} on ${plural(now.workers, "worker")}` : "on this machine";
    page.show(
      heading("Jobs"),
      now.onCluster && now.runningJobs > 0 && !now.workers && notice("warn", "No worker is running, so no job moves. Start one with ", code("fanfold worker"), "."),
      tiles(
        ["Running", count(now.runningJobs), now.runningJobs === 1 ? "job" : "jobs"],
        ["Backlog", count(now.backlogRows), "rows ready or at work"],
        ["Calls in flight", count(now.inFlight), capacity],
        ["Spent", money(now.cost), "by the running jobs"],
      ),
      card(null, jobs.length ? [table(COLUMNS, jobs, { key: (job) => job.id, link: address }), (offset > 0 || next !== null) && paging] : none),
    );
    return now.runningJobs ? 1 : 3;
  });
}
