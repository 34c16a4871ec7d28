// What the form for a new job holds. It is kept for this tab, so it outlasts a refusal, a reload and Back.

import { ApiError } from "../api.js";

const KEPT = "fanfold-draft";
const NAME_LETTERS = 60;

const blank = () => ({
  ...{ question: "", fields: [], many: false, model: "", otherModel: "" },
  ...{ pasted: "", pastedAs: "", fileNames: [], sheet: "", encoding: "", idColumn: "", columns: [] },
  ...{ name: "", budget: "", limit: "", longest: "", savings: {} },
  // The job file, once it has been edited by hand, and the model that replaces those in it.
  ...{ written: null, override: "" },
});

export const draft = { ...blank(), ...JSON.parse(sessionStorage.getItem(KEPT)) };
/** A browser gives no page its files back after a reload, so only their names are kept. */
export const files = new Map();

export function keepDraft() {
  try {
    sessionStorage.setItem(KEPT, JSON.stringify(draft));
    window.onbeforeunload = null;
  } catch (error) {
    if (error.name !== "QuotaExceededError") throw error;
    window.onbeforeunload = (event) => event.preventDefault();
  }
}

export function forgetDraft() {
  Object.assign(draft, blank());
  files.clear();
  keepDraft();
}

export function modelName() {
  const chosen = draft.written === null ? draft.model : draft.override;
  // A choice that ends in a slash is a provider, whose model is typed. A slash alone is any provider.
  return chosen.endsWith("/") ? (chosen + draft.otherModel.trim()).replace(/^\//, "").replace(/^([^/]+\/)\1/, "$1") : chosen;
}

const WORDS_OF_YAML = /^(true|false|null|yes|no|on|off|y|n)$/i;
const UNPRINTABLE = /[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]/g;
const escaped = (letter) => `\\u${letter.charCodeAt(0).toString(16).padStart(4, "0")}`;

function scalar(text) {
  const isPlain = /^[a-z][\w./-]*( [\w./-]+)*$/i.test(text) && !WORDS_OF_YAML.test(text);
  return isPlain ? text : JSON.stringify(text).replace(UNPRINTABLE, escaped);
}

const block = (text) => (text.search(UNPRINTABLE) < 0 ? `|-\n${text.replace(/^(?=.)/gm, "  ")}` : scalar(text));

function fieldLine({ name, type, choices, optional }) {
  const listed = [...new Set(choices.split(",").map((choice) => choice.trim()).filter(Boolean))];
  const kind = type === "choice" ? `[${listed.map(scalar).join(", ")}]` : type;
  return `    ${scalar(name.trim())}: ${optional ? `{type: ${kind}, optional: true}` : kind}`;
}

export function jobFile() {
  if (draft.written !== null) return draft.written;
  const columns = draft.columns.map((name) => `${name.replaceAll("${", "$ {")}: \${:row.${name}}`);
  const [model, question] = [modelName(), [draft.question.trim(), columns.join("\n")].filter(Boolean).join("\n\n")];
  const fields = draft.fields.filter((field) => field.name.trim());
  const output = fields.length ? ["output:", draft.many && "  many: true", "  fields:", ...fields.map(fieldLine)] : [];
  const query = Number(draft.longest) > 0 && `query: {maxTokens: ${Number(draft.longest)}}`;
  const lines = [model && `model: ${scalar(model)}`, `prompt: ${question ? block(question) : '""'}`, query, ...output];
  return `${lines.filter(Boolean).join("\n")}\n`;
}

/** Only plain signs make it a table, since a header is not sent to the model. */
export function pastedKind() {
  if (draft.pastedAs) return draft.pastedAs;
  const lines = draft.pasted.trim().split("\n", 3);
  if (lines.every((line) => /^\s*\{.*\}\s*$/.test(line))) return "jsonl";
  const hasUsualName = /(^|[,;\t])"?(id|text)"?([,;\t]|$)/i.test(lines[0]);
  return lines.length > 1 && (hasUsualName || lines.every((line) => line.includes("\t"))) ? "table" : "lines";
}

function pastedFile() {
  const [text, kind] = [draft.pasted, pastedKind()];
  if (kind === "table") return new File([text], text.trimStart().split("\n", 1)[0].includes("\t") ? "pasted.tsv" : "pasted.csv");
  const texts = kind === "whole" ? [text] : text.split("\n").filter((line) => line.trim());
  const lines = kind === "jsonl" ? text : texts.map((each, index) => JSON.stringify({ id: index + 1, text: each })).join("\n");
  return new File([lines], "pasted.jsonl");
}

export const hasInput = () => draft.fileNames.length > 0 || draft.pasted.trim() !== "";

export function jobName() {
  if (draft.name.trim()) return draft.name.trim();
  if (draft.written !== null) return /^name:/m.test(draft.written) ? "" : (draft.fileNames[0] ?? "").slice(0, NAME_LETTERS);
  const letters = [...draft.question.trim().replace(/\s+/g, " ")];
  return letters.slice(0, NAME_LETTERS).join("") + (letters.length > NAME_LETTERS ? "…" : "");
}

/** Chromium refuses to read a file that was saved after it was chosen, and then fails the request with no cause. */
async function checked(name) {
  const again = "Choose it again under “Files”.";
  if (!files.has(name)) throw new ApiError(400, `The browser has not kept ${name} over the reload. ${again}`);
  await files.get(name).slice(0, 1).arrayBuffer().catch(() => {
    throw new ApiError(400, `${name} has been changed or moved since you chose it. ${again}`);
  });
  return files.get(name);
}

function checkFields() {
  const names = draft.fields.map((field) => field.name.trim());
  const twice = names.find((name, index) => name && names.indexOf(name) < index);
  if (twice) throw new ApiError(400, `Two of the “Fields to extract” are named ${twice}. Rename or remove one.`);
}

export async function request(changes = {}) {
  if (draft.written === null) checkFields();
  const { sheet, encoding, idColumn, budget, limit } = draft;
  const model = draft.written !== null && modelName();
  const form = new FormData();
  const reading = { idColumn, ...(draft.fileNames.length > 0 && { sheet, encoding }) };
  for (const [name, value] of Object.entries({ job: jobFile(), name: jobName(), model, budget, limit, ...reading, ...draft.savings, ...changes })) {
    if (value) form.append(name, value);
  }
  for (const file of await Promise.all(draft.fileNames.map(checked))) form.append("files", file);
  if (!draft.fileNames.length && hasInput()) form.append("files", pastedFile());
  return form;
}
