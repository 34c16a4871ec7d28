// Two jobs' answers side by side, or one or two scored against a column of right answers.

import { ApiError, get, getJob, post, withQuery } from "../api.js";
import { h } from "../dom.js";
import { asText, compact, count, dateTime, inWords, isRecord, money, percent, plural } from "../format.js";
import { card, empty, field, heading, link, nameOf, notice, select, table } from "../parts.js";

const VERDICTS = { better: "good", worse: "bad", undecided: "plain" };

function verdictOf({ rows, changed, verdict, difference, rowsToDecide }) {
  const differ = changed !== null && `The answers differ on ${count(changed)} of ${plural(rows, "row")}. `;
  if (!verdict) return notice("plain", differ || `${plural(rows, "row")} scored.`);
  const points = (share) => `${share > 0 ? "+" : ""}${(100 * share).toFixed(1)}`;
  const size = `${Math.abs(100 * difference.value).toFixed(1)} points ${difference.value < 0 ? "lower" : "higher"}`;
  const range = `the difference is likely between ${points(difference.low)} and ${points(difference.high)}`;
  const said = verdict === "undecided" ? "These rows cannot tell which job is better" : `The second job is ${verdict}`;
  const more = rowsToDecide && ` About ${plural(rowsToDecide, "labelled row")} would decide.`;
  return notice(VERDICTS[verdict], h("strong", null, `${said}. `), differ, `The second's accuracy is ${difference.value ? size : "the same"}; ${range}.`, more);
}

function outcome(found, jobs) {
  const name = (id) => nameOf(jobs.find((job) => job.id === id));
  const accuracy = (job) => [percent(job.accuracy), h("small", null, `likely ${percent(job.low)} to ${percent(job.high)}`)];
  const scores = [
    ["Job", (job) => [link(`#/jobs/${job.id}`, name(job.id)), h("small", null, job.models.join(", "))], "name id"],
    found.jobs[0].accuracy !== null && ["Right answers", accuracy, "number"],
    ["Tokens", (job) => compact(job.totalTokens), "number"],
    ["Cost with no cache", (job) => money(job.cost), "number"],
  ];
  const titles = { text: "Input", label: "Right answer", answer: "Answer", first: "First job", second: "Second job" };
  const shown = Object.entries(titles).filter(([key]) => found.examples.some((row) => key in row));
  const search = (row) => withQuery(`#/jobs/${found.jobs.at(-1).id}`, { search: asText(row.id) });
  const differences = [
    ["Id", (row) => link(search(row), asText(row.id)), "name id"],
    ...shown.map(([key, title]) => [title, (row) => h("div.text", { dir: "auto" }, inWords(row[key])), key === "text" ? "prose muted" : "prose"]),
  ];
  return [
    verdictOf(found),
    found.notes.map((note) => notice("warn", note)),
    card("Scores", table(scores.filter(Boolean), found.jobs, { key: (job) => job.id, labelled: true })),
    found.examples.length > 0 && card("The first rows that differ", table(differences, found.examples, { key: (row) => asText(row.id), labelled: true })),
  ];
}

/** The fields of a job's answers, and the columns of its input. */
async function namesIn(job) {
  const step = job.steps.length > 1 && job.steps.at(-1).name !== "reduce" && job.steps.at(-1).name;
  const { rows } = await get(`v1/jobs/${job.id}/rows`, { status: "ok", limit: 5, step });
  const keys = (part) => [...new Set(rows.flatMap((row) => (isRecord(row[part]) ? Object.keys(row[part]) : [])))];
  return { fields: keys("data").length ? keys("data") : ["output"], columns: keys("input") };
}

export function comparePage(page) {
  const chosen = Object.fromEntries(["first", "second", "field", "column"].map((name) => [name, page.query.get(name) ?? ""]));
  let jobs, names;
  let result = null;

  async function compare(label) {
    try {
      const found = await post("v1/comparisons", { jobs: [chosen.first, chosen.second].filter(Boolean), label });
      result = () => outcome(found, jobs);
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      result = () => notice("bad", error.message);
    }
    page.refresh();
  }

  page.keepFresh(async () => {
    if (!jobs) {
      const recent = (await get("v1/jobs", { limit: 100 })).jobs;
      const older = [chosen.first, chosen.second].filter((id) => id && !recent.some((job) => job.id === id));
      jobs = [...recent, ...(await Promise.all(older.map(getJob)))];
    }
    names ??= chosen.first ? await namesIn(jobs.find((job) => job.id === chosen.first)) : { fields: [], columns: [] };
    const scored = names.fields.includes(chosen.field) ? chosen.field : names.fields[0];
    if (!result && chosen.first && (chosen.second || chosen.column)) {
      result = () => card(null, empty("Comparing…"));
      compare(chosen.column ? `${scored}=${chosen.column}` : null);
    }
    const menu = (name, choices, value = chosen[name]) =>
      select(choices, value, (choice) => location.replace(withQuery("#/compare", Object.assign(chosen, { [name]: choice }))), { disabled: choices.length < 2 });
    const listed = jobs.map((job) => [job.id, [nameOf(job), ...Object.keys(job.usageByModel), dateTime(job.metadata.createdAt)].join(" · ")]);
    const same = (list) => list.map((name) => [name, name]);
    const controls = [
      field("First job", menu("first", [["", "Choose a job…"], ...listed])),
      field("Second job", menu("second", [["", "None"], ...listed.filter(([id]) => id !== chosen.first)])),
      field("Column with the right answers", menu("column", [["", "None"], ...same(names.columns)]), "If the input has one."),
      chosen.column && field("Field to score", menu("field", same(names.fields), scored)),
    ];
    page.show(
      heading("Compare", { below: "See where two jobs on the same rows disagree, and which is right more often. It costs nothing." }),
      card(null, h("div.fields.padded", null, controls)),
      h("div.stack", { key: "result" }, result?.()),
    );
    return 600;
  });
}
