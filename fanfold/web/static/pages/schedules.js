import { get, post, remove } from "../api.js";
import { h } from "../dom.js";
import { count, money, plural } from "../format.js";
import { ask, card, code, empty, heading, jobPill, notice, pill, table, toast, when } from "../parts.js";

const path = (schedule) => `v1/schedules/${encodeURIComponent(schedule.name)}`;

function timing({ cron, every, timezone, onlyNew }) {
  const details = [cron && timezone, onlyNew && "only new rows"].filter(Boolean).join(", ");
  return [cron ? code(cron) : `every ${every}`, h("small", null, details)];
}

function nextRun({ heldBack, triggered, runs, nextTimes }) {
  if (heldBack) return h("span.muted", null, "on hold");
  if (triggered) return runs.length ? "after this run" : "now";
  return nextTimes.length > 0 && when(nextTimes[0]);
}

function rowCounts({ total, ok, failed }) {
  const ended = ok + failed < total ? `${count(ok + failed)} of ` : "";
  return `${ended}${plural(total, "row")}${failed ? `, ${count(failed)} failed` : ""}`;
}

function latestRun({ runs, lastResult }) {
  const run = runs[0] ?? lastResult;
  if (!run) return h("span.muted", null, "None yet");
  const state = run.rows ? jobPill(run) : pill(run.status);
  const givenUp = run.givenUp > 0 && `${plural(run.givenUp, "row")} left out after failing in three runs`;
  const facts = [run.rows && rowCounts(run.rows), run.cost > 0 && money(run.cost), givenUp, run.reason];
  const details = h("small", null, when(run.slot), facts.filter(Boolean).map((fact) => ` · ${fact}`));
  return [run.job ? h("a", { href: `#/jobs/${run.job}` }, state) : state, details];
}

async function trigger(schedule) {
  if (!(await ask(`Run ${schedule.name} now?`, h("p", null, "This starts one job besides the usual ones."), "Run now"))) return;
  await post(`${path(schedule)}/trigger`);
  toast("The scheduler is asked for one run.");
}

async function erase(schedule) {
  const warning = h("p", null, "It forgets which rows it has seen. Its jobs stay.");
  if (await ask(`Remove ${schedule.name}?`, warning, "Remove", "danger")) await remove(path(schedule));
}

function controls(page, schedule) {
  const button = (text, work) => h("button", { onclick: page.action(() => work(schedule)) }, text);
  const toggle = schedule.paused ? ["Resume", "resume"] : ["Pause", "pause"];
  const turn = () => post(`${path(schedule)}/${toggle[1]}`);
  return h("div.actions", null, button("Run now", trigger), button(toggle[0], turn), button("Remove", erase));
}

export function schedulesPage(page) {
  const columns = [
    ["Schedule", (each) => [each.name, h("small", null, each.job?.split("/").at(-1))], "name"],
    ["Status", (each) => pill(each.status)],
    ["When", timing, "whole timing"],
    ["Next", nextRun, "whole"],
    ["Latest run", latestRun, "fills run"],
    ["", (each) => controls(page, each), "controls"],
  ];
  page.keepFresh(async () => {
    const { schedules, hasScheduler } = await get("v1/schedules");
    const isStranded = schedules.length > 0 && !hasScheduler;
    const advice = ["A schedule names files on the server, so it is added there, with ", code("fanfold schedule add"), "."];
    page.show(
      heading("Schedules"),
      h("div", null, isStranded && notice("warn", "No scheduler is running. Start one with ", code("fanfold schedule run"), ".")),
      card(null, schedules.length ? table(columns, schedules) : empty("No schedules", advice)),
    );
  });
}
