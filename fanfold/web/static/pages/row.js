import { ApiError, get } from "../api.js";
import { h } from "../dom.js";
import { asText, count, money } from "../format.js";
import { card, empty, heading, link, notice, pill, step, textBlock, tiles } from "../parts.js";
import { retryButton } from "./job-controls.js";

const labelled = (label, value) => h("div.labelled", null, h("h3", null, label), textBlock(value));

function contentOf({ content, toolCalls }) {
  const part = ({ type, text, name, mimeType }) => text ?? `[${[type, name ?? mimeType].filter(Boolean).join(": ")}]`;
  const text = Array.isArray(content) ? content.map(part).join("\n") : content;
  return [text, toolCalls && asText(toolCalls)].filter(Boolean).join("\n");
}

function promptsOf({ prompts, problem }) {
  if (!prompts.length) return empty("No prompt to show", problem ?? "This row makes no query that can be rebuilt.");
  const one = ({ path, model, messages }, index) =>
    h(
      "details",
      { open: index === 0 },
      h("summary", null, model, h("span.muted.mono", null, prompts.length > 1 && path)),
      messages.map((message) => labelled(message.role, contentOf(message))),
    );
  return [prompts.map(one), h("p.footnote", null, "Rebuilt from the job and the row. A quoted reply appears as a stand-in.")];
}

function replyOf(row) {
  const shown = [["Output", row.output], ["Data", row.data], ["Partial output", row.partialOutput || null]];
  const blocks = shown.filter(([, value]) => value !== null).map(([label, value]) => labelled(label, value));
  if (blocks.length) return blocks;
  return row.error ? empty("No usable reply", "The attempts tell what happened.") : empty("No reply yet");
}

function inputOf({ input }) {
  if (!input) return empty("No input", "This job runs once, with no rows.");
  const fields = Object.entries(input).slice(0, 200);
  return fields.map(([name, value]) => labelled(name === "$document" ? "document" : name, value));
}

function attemptsOf(row) {
  if (row.attempts.length) return h("ol.attempts", null, row.attempts.map((line) => h("li", null, line)));
  return empty("No attempts", row.cachedUsage.totalTokens > 0 && "The cache had the answer.");
}

export function rowPage(page, id, positionText) {
  const position = Number(positionText);
  const path = `v1/jobs/${id}/rows/${position}`;
  let prompts = null;
  let promptsAreFor;

  async function loadPrompts() {
    prompts = await get(`${path}/prompts`).catch((error) => {
      if (!(error instanceof ApiError)) throw error;
      return { prompts: [], problem: error.message };
    });
    page.refresh();
  }

  page.keepFresh(async () => {
    const [job, row] = await Promise.all([get(`v1/jobs/${id}`), get(path)]);
    // Rebuilding may mean reading a whole document, so the rest of the page does not wait for it.
    if (promptsAreFor !== row.status) loadPrompts();
    promptsAreFor = row.status;
    const usage = row.consumedUsage;
    const neighbour = (other) => other >= 0 && other < job.rows.total && `#/jobs/${id}/rows/${other}`;
    page.show(
      heading(typeof row.id === "string" ? row.id : `Row ${asText(row.id)}`, {
        above: [link("#/jobs", "Jobs"), link(`#/jobs/${id}`, job.metadata.name), h("span", null, `Position ${count(position)}`)],
        beside: pill(row.status),
        actions: [
          step("Previous", neighbour(position - 1)),
          step("Next", neighbour(position + 1)),
          row.status === "failed" && retryButton(page, job),
        ],
      }),
      h("div", null, row.error && notice("bad", row.error)),
      tiles(
        ["Cost", money(row.cost), row.unknownAttempts ? `plus ${count(row.unknownAttempts)} unknown` : "over all attempts"],
        ["Tokens in", count(usage.promptTokens), `${count(usage.cacheReadTokens ?? 0)} from the prompt cache`],
        ["Tokens out", count(usage.completionTokens), `${count(usage.reasoningTokens ?? 0)} for reasoning`],
        ["Tokens saved", count(row.cachedUsage.totalTokens), "by cached answers"],
      ),
      h(
        "div.pair",
        null,
        h("div.stack", null, card("Prompt", prompts ? promptsOf(prompts) : empty("Rebuilding…"))),
        h("div.stack", null, card("Reply", replyOf(row)), card("Attempts", attemptsOf(row)), card("Input", inputOf(row))),
      ),
    );
    return row.status === "pending" ? 1 : 10;
  });
}
