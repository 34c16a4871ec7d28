// The controls of the form for a new job. `change` takes what has changed in the draft.

import { save } from "../api.js";
import { bound, h } from "../dom.js";
import { count } from "../format.js";
import { ask, card, field, notice, select, toast } from "../parts.js";
import { draft, files, jobFile, jobName, pastedKind } from "./draft.js";

const MOST_LISTED = 6;
const TYPES = {
  text: "Text",
  choice: "A choice",
  number: "Number",
  integer: "Whole number",
  boolean: "Yes or no",
  date: "Date",
  quote: "Exact quote",
};
const PASTED_KINDS = {
  lines: "One row on each line",
  whole: "One single text",
  table: "A table, with a line of column names",
  jsonl: "JSON Lines",
};
const ENCODINGS = {
  "": "UTF-8 (usual)",
  cp1252: "Western European (Excel's CSV)",
  "utf-16": "UTF-16 (Excel's Unicode text)",
  cp1250: "Central European",
  cp1251: "Cyrillic",
  cp932: "Japanese",
  gb18030: "Chinese, simplified",
  big5: "Chinese, traditional",
  cp949: "Korean",
};

const typed = (tag, value, note, attributes) => bound(h(tag, { oninput: (event) => note(event.target.value), ...attributes }), value);
const entry = (tag, name, change, attributes) => typed(tag, draft[name], (value) => change({ [name]: value }), attributes);
const plain = (text, onclick, attributes) => h("button", { type: "button", onclick, ...attributes }, text);
const tick = (text, checked, note, disabled) =>
  h("label.check", { key: text }, h("input", { type: "checkbox", checked, disabled, oninput: (event) => note(event.target.checked) }), text);

function modelMenu({ providers, models }, change) {
  const key = draft.written === null ? "model" : "override";
  const others = providers ? providers.map((name) => [`${name}/`, `A model of ${name} by name…`]) : [["/", "A model by name…"]];
  const choices = [
    ["", key === "model" ? "Choose a model…" : "As in the job file"],
    ...models.map((model) => [model, model]),
    ...others,
    ["echo", "No model: repeat my text, to try things for free"],
  ];
  const chosen = draft[key];
  if (!choices.some(([value]) => value === chosen)) choices.push([chosen, `${chosen} (not available now)`]);
  const noKey = "No provider's key is set up here. Ask whoever runs this server for one.";
  const hint = !providers ? "No worker is running, so it is not known which models can be used." : !providers.length && noKey;
  const naming = chosen === "/" ? "As PROVIDER/MODEL." : `As ${chosen.slice(0, -1)} spells it in its list of models.`;
  return [
    field("Model", select(choices, chosen, (value) => change({ [key]: value }), { required: key === "model" }), hint),
    chosen.endsWith("/") && field("Name of the model", entry("input", "otherModel", change, { required: true }), naming),
  ];
}

function fieldList(change) {
  const line = (each, index) => {
    const set = (name) => (value) => change({ fields: draft.fields.map((other) => (other.key === each.key ? { ...other, [name]: value } : other)) });
    const about = (what) => ({ "aria-label": `${what} of field ${index + 1}` });
    const drop = () => {
      change({ fields: draft.fields.filter((other) => other.key !== each.key) });
      document.getElementById("add-field").focus();
    };
    return h(
      "div.wanted",
      { key: each.key },
      typed("input", each.name, set("name"), { ...about("Name"), placeholder: "Name, such as topic", required: true }),
      select(Object.entries(TYPES), each.type, set("type"), about("Type")),
      each.type === "choice" &&
        typed("input.across", each.choices, set("choices"), { key: "choices", ...about("Choices"), placeholder: "The choices, with commas between", required: true }),
      tick("May be missing", each.optional, set("optional")),
      plain("Remove", drop, { class: "quiet", "aria-label": `Remove field ${index + 1}` }),
    );
  };
  const add = () => {
    const key = Math.max(0, ...draft.fields.map((each) => each.key)) + 1;
    change({ fields: [...draft.fields, { key, name: "", type: "text", choices: "", optional: false }] });
    document.querySelector(`.wanted[data-key="${key}"] input`).focus();
  };
  return h(
    "fieldset.field",
    null,
    h("legend", null, "Fields to extract"),
    h("small", null, "Optional. Each becomes a column, and a quote is checked against the text. With none, an answer is free text."),
    draft.fields.map(line),
    draft.fields.length > 0 && tick("A row may hold several of these: give a list", draft.many, (many) => change({ many })),
    h("div", { key: "add" }, plain("Add a field", add, { id: "add-field" })),
  );
}

function editedNotice(change) {
  const discard = async () => {
    const warning = h("p", null, "The job file is written anew from the question and its fields.");
    if (await ask("Discard your job file?", warning, "Discard it", "danger")) change({ written: null });
  };
  return notice("plain", h("div.spread", null, h("span", null, "Your own job file, below, says what to do."), plain("Back to the question", discard)));
}

function jobFileCard(change) {
  async function load({ target }) {
    const [file] = target.files;
    if (!file) return;
    try {
      const written = new TextDecoder("utf-8", { fatal: true }).decode(await file.arrayBuffer());
      change({ written, name: draft.name || file.name.replace(/\.[^.]*$/, "") });
    } catch {
      toast(`${file.name} cannot be read as text in the UTF-8 encoding. Save it as UTF-8.`, "bad");
    }
    target.value = "";
  }
  const text = typed("textarea.mono", jobFile(), (written) => change({ written }), { rows: 12, spellcheck: "false" });
  const body = h(
    "div.stack.padded",
    null,
    field("Job file", text, "YAML or JSON. Edit it to add steps, or to write a graph."),
    field("Load another", h("input", { type: "file", accept: ".yaml,.yml,.json", onchange: load })),
    h("div", null, plain("Download the job file", () => save(new Blob([jobFile()]), "job.yaml"))),
  );
  return card(null, h("details", { open: draft.written !== null }, h("summary", null, "The job file, for steps and graphs"), body));
}

function inputControls(change) {
  const anew = { sheet: "", idColumn: "", columns: [] };
  const choose = ({ target }) => {
    const isMore = [...target.files].some((file) => !draft.fileNames.includes(file.name));
    for (const file of target.files) files.set(file.name, file);
    // Emptied, so that choosing the same file again, once it is mended, counts as a change.
    target.value = "";
    change({ fileNames: [...new Set([...draft.fileNames, ...files.keys()])], ...(isMore && anew) });
  };
  const drop = (names) => () => {
    for (const name of names) files.delete(name);
    change({ fileNames: draft.fileNames.filter((name) => !names.includes(name)), ...anew, encoding: "" });
  };
  const line = (text, names) =>
    h(
      "li.spread",
      { key: text },
      h("span", null, text, !names.every((name) => files.has(name)) && h("small.bad-text", null, "Choose it again: a reload does not keep files.")),
      plain("Remove", drop(names), { class: "quiet", "aria-label": `Remove ${text}` }),
    );
  const names = draft.fileNames;
  const listed = names.length > MOST_LISTED ? line(`${count(names.length)} files`, names) : names.map((name) => line(name, [name]));
  const kinds = select(Object.entries(PASTED_KINDS), pastedKind(), (pastedAs) => change({ pastedAs, idColumn: "", columns: [] }));
  return [
    field("Files", h("input.picker", { type: "file", multiple: true, onchange: choose }), "Tables (Excel, CSV), or documents (PDF, Word, text)."),
    names.length > 0 && h("ul.files", null, listed),
    names.length > 0
      ? draft.pasted.trim() && h("small", null, "The text that you pasted is kept, and is not sent while files are chosen.")
      : [
          field("Or paste text", entry("textarea", "pasted", change, { rows: 4, placeholder: "Lines of text, or cells from a spreadsheet" })),
          draft.pasted.trim() && field("The pasted text is", kinds),
        ],
  ];
}

/** Until some are chosen, the server sends the column `text`, or else all. A question may also name its own. */
function columnChoice(known, change) {
  const names = [...new Set([...known.columns.filter((name) => name && name !== "id"), ...draft.columns])];
  if (draft.written !== null || !(draft.columns.length || (names.length > 1 && !draft.question.includes("${:row.")))) return false;
  const text = names.filter((name) => name.trim().toLowerCase() === "text");
  const sent = [draft.columns, text, names].find((each) => each.length);
  const one = (name) => {
    const toggle = (isSent) => change({ columns: names.filter((other) => (other === name ? isSent : sent.includes(other))) });
    return tick(name, sent.includes(name), toggle, sent.length === 1 && sent[0] === name);
  };
  return h("fieldset.field.whole", { key: "columns" }, h("legend", null, "Columns to send"), h("div.ticks", null, names.map(one)));
}

/** `known` has the sheets and columns that previews have shown. */
export function readingControls(known, change) {
  const menu = (name, none, names) => {
    const choices = [...new Set([...names, draft[name]])].filter(Boolean).map((each) => [each, each]);
    return select([["", none], ...choices], draft[name], (value) => change({ [name]: value, ...(name === "sheet" && { idColumn: "", columns: [] }) }));
  };
  const hasText = draft.fileNames.some((name) => !/\.(xls[xm]?|ods|parquet|pdf|docx?|pptx?)$/i.test(name));
  return [
    (known.sheets.length > 0 || draft.sheet) && field("Sheet", menu("sheet", "Choose a sheet…", known.sheets)),
    hasText && field("Encoding", select(Object.entries(ENCODINGS), draft.encoding, (encoding) => change({ encoding }))),
    (known.columns.length > 1 || draft.idColumn) && field("Id column", menu("idColumn", "“id”, or else the position", known.columns)),
    columnChoice(known, change),
  ].filter(Boolean);
}

export function formCards(models, change) {
  const question = entry("textarea", "question", change, { rows: 3, required: true, placeholder: "What is this customer complaining about?" });
  const asking = draft.written === null ? [field("Question", question, "It is asked of each row or document."), fieldList(change)] : editedNotice(change);
  const whole = { inputmode: "numeric", pattern: "0*[1-9]\\d*", title: "A whole number, from 1" };
  const longest = entry("input", "longest", change, { ...whole, placeholder: "Usual" });
  const options = [
    field("Name", entry("input", "name", change, { maxlength: 190, placeholder: jobName() || "From the question" })),
    field("Budget", entry("input", "budget", change, { inputmode: "decimal", pattern: "\\d*\\.?\\d+", title: "A number, such as 2.50", placeholder: "None" }), "In US dollars. The job pauses there."),
    field("Only the first rows", entry("input", "limit", change, { ...whole, placeholder: "All" })),
    draft.written === null && field("Longest answer", longest, "In tokens: 100 are about 75 words. A model's reasoning counts too."),
  ];
  return [
    h(
      "div.pair",
      null,
      card("1. What to ask", h("div.stack.padded", null, asking, modelMenu(models, change))),
      card("2. What to read", h("div.stack.padded", null, inputControls(change), h("div.fields", null, options))),
    ),
    jobFileCard(change),
  ];
}
