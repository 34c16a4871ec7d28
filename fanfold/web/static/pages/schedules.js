import { get, post, remove } from "../api.js";
import { h } from "../dom.js";
import { count, fromNow, money, plural, zonedTime } from "../format.js";
import { ask, card, code, empty, heading, jobPill, link, notice, pill, table, toast, when } from "../parts.js";
import { reworded } from "../wording.js";

const path = (schedule) => `v1/schedules/${encodeURIComponent(schedule.name)}`;
const address = (schedule) => `#/schedules/${encodeURIComponent(schedule.name)}`;
const zoneOf = ({ cron, timezone }) => (cron ? timezone : null);

const DAYS = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

/** Only the commonest forms. Any other is shown as it was written. */
function cronInWords(cron) {
  const [, minute, hour, date, day] = cron.trim().match(/^(\d+) +(\d+) +(\*|\d+) +\* +(\*|[0-7]|1-5)$/) ?? [];
  if (!minute || (date !== "*" && day !== "*")) return null;
  const days = date !== "*" ? `on day ${date} of each month` : { "*": "every day", "1-5": "Monday to Friday" }[day] ?? `every ${DAYS[day]}`;
  return `${days} at ${hour.padStart(2, "0")}:${minute.padStart(2, "0")}`;
}

function timing({ cron, every, timezone, onlyNew }) {
  const details = [cron && timezone, onlyNew && "only new rows"].filter(Boolean).join(", ");
  return [cron ? (cronInWords(cron) ?? code(cron)) : `every ${every}`, h("small", null, details)];
}

const slot = (schedule, time) => [h("time", { datetime: time }, zonedTime(time, zoneOf(schedule))), h("small", null, fromNow(time))];

function nextRun(schedule, hasScheduler) {
  const { heldBack, triggered, runs, nextTimes } = schedule;
  const wait = heldBack || runs.length ? "after this run" : hasScheduler ? "about to start" : "when a scheduler runs";
  const asked = triggered && h("div", null, pill("one run asked for", "busy"), h("small", null, wait));
  return [asked, heldBack ? h("span.muted", null, "on hold") : nextTimes.length > 0 && slot(schedule, nextTimes[0])];
}

function rowCounts({ total, ok, failed }) {
  const ended = ok + failed < total ? `${count(ok + failed)} of ` : "";
  return `${ended}${plural(total, "row")}${failed ? `, ${count(failed)} failed` : ""}`;
}

function stateOf(run) {
  const state = run.rows ? jobPill(run) : pill(run.status);
  return run.job ? h("a", { key: run.job, href: `#/jobs/${run.job}` }, state) : state;
}

function factsOf(run) {
  const givenUp = run.givenUp > 0 && `${plural(run.givenUp, "row")} left out after failing in three runs`;
  return [run.rows && rowCounts(run.rows), run.cost > 0 && money(run.cost), givenUp, run.reason && reworded(run.reason)].filter(Boolean);
}

function latestRun({ runs, lastResult }) {
  const run = runs[0] ?? lastResult;
  if (!run) return h("span.muted", null, "None yet");
  return [stateOf(run), h("small", null, when(run.slot), factsOf(run).map((fact) => ` · ${fact}`))];
}

function spending({ recentResults, budget }) {
  const last = recentResults.find((run) => run.rows);
  const cost = last && (last.cost === null ? "had no known price" : `cost ${money(last.cost)}`);
  const past = last ? `Its latest job ${cost}, for ${plural(last.rows.total, "row")}.` : "It has not run yet, so its cost is not known.";
  return h("p", null, h("strong", null, past), budget == null ? " It has no budget." : ` A run may spend up to ${money(budget)}.`);
}

async function trigger(schedule) {
  const body = [h("p", null, "This starts one job besides the usual ones."), spending(schedule)];
  if (!(await ask(`Run ${schedule.name} now?`, body, "Run now"))) return;
  await post(`${path(schedule)}/trigger`);
  toast("The scheduler is asked for one run.");
}

async function resume(schedule) {
  const body = [h("p", null, "It starts jobs again, from its next time on."), spending(schedule)];
  if (await ask(`Resume ${schedule.name}?`, body, "Resume")) await post(`${path(schedule)}/resume`);
}

async function erase(schedule) {
  const warning = h("p", null, "It forgets which rows it has seen. Its jobs stay.");
  if (!(await ask(`Remove ${schedule.name}?`, warning, "Remove", "danger"))) return;
  await remove(path(schedule));
  location.hash = "#/schedules";
}

function controls(page, schedule) {
  const button = (text, work, disabled) => h("button", { key: text, disabled, onclick: page.action(() => work(schedule)) }, text);
  return [
    button("Run now", trigger, schedule.triggered),
    schedule.paused ? button("Resume", resume) : button("Pause", () => post(`${path(schedule)}/pause`)),
    button("Remove", erase),
  ];
}

const noScheduler = () => notice("warn", "No scheduler is running. Start one with ", code("fanfold schedule run"), ".");

export function schedulesPage(page) {
  page.keepFresh(async () => {
    const { schedules, hasScheduler } = await get("v1/schedules");
    const columns = [
      ["Schedule", (each) => [link(address(each), each.name), h("div", null, pill(each.status))], "name id"],
      ["When", timing, "brief"],
      ["Next", (each) => nextRun(each, hasScheduler), "brief"],
      ["Latest run", latestRun, "brief"],
      ["", (each) => h("div.actions", null, controls(page, each)), "controls"],
    ];
    const advice = ["A schedule names files on the server, so it is added there, with ", code("fanfold schedule add"), "."];
    page.show(
      heading("Schedules"),
      schedules.length > 0 && !hasScheduler && noScheduler(),
      card(null, schedules.length ? table(columns, schedules, { key: (each) => each.name, labelled: true }) : empty("No schedules", advice)),
    );
  });
}

export function schedulePage(page, name) {
  page.keepFresh(async () => {
    const [schedule, { hasScheduler }] = await Promise.all([get(`v1/schedules/${name}`), get("v1/schedules")]);
    const runs = [...schedule.runs, ...schedule.recentResults];
    const columns = [
      ["Time", (run) => slot(schedule, run.slot), "brief"],
      ["Outcome", stateOf, "brief"],
      ["Details", (run) => factsOf(run).join(" · "), "prose"],
      ["Output", (run) => [run.job && link(`#/jobs/${run.job}`, "Read the answers"), run.out && h("small.mono", null, run.out)], "prose"],
    ];
    const facts = [
      ["When", timing(schedule)],
      ["Next", nextRun(schedule, hasScheduler).some(Boolean) ? nextRun(schedule, hasScheduler) : "None while it is paused"],
      ["Job file", schedule.job],
      ["Input", schedule.input.join("\n") || "None"],
      ["Output", schedule.out ?? "Kept with each job"],
      ["Budget", schedule.budget === null ? "None" : `${money(schedule.budget)} a run`],
    ];
    page.show(
      heading(schedule.name, { above: link("#/schedules", "Schedules"), beside: pill(schedule.status), actions: controls(page, schedule) }),
      h("div.stack", { key: "notices" }, !hasScheduler && noScheduler(), schedule.heldBack && notice("warn", reworded(schedule.heldBack))),
      card(null, h("dl.facts.padded", null, facts.map(([label, value]) => h("div", null, h("dt", null, label), h("dd", null, value))))),
      card("Runs", runs.length ? table(columns, runs, { key: (run) => `${run.slot} ${run.job}`, labelled: true }) : empty("No runs yet")),
    );
  });
}
