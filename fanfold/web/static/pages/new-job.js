import { ApiError, get, post } from "../api.js";
import { h, show } from "../dom.js";
import { card, field, heading, notice, toast } from "../parts.js";

const EXAMPLE = `model: echo
prompt: Summarise this in two sentences.
`;

function formData(form) {
  const data = new FormData();
  for (const [name, value] of new FormData(form)) {
    if (name !== "pasted" && (value instanceof File ? value.name : value.trim())) data.append(name, value);
  }
  const pasted = form.elements.pasted.value;
  const kind = pasted.trimStart().startsWith("{") ? "jsonl" : pasted.split("\n")[0].includes("\t") ? "tsv" : "csv";
  if (pasted.trim()) data.append("files", new File([pasted], `pasted.${kind}`));
  return data;
}

const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

function jobForm(page) {
  const problem = h("div", { role: "alert" });
  const text = h("textarea", { name: "job", rows: 13, required: true, spellcheck: "false" }, EXAMPLE);
  const submit = h("button.primary", null, "Start the job");
  // Sending the same form again, after an answer was lost on its way, must not pay twice.
  let key = newKey();

  async function loadFile(event) {
    const [file] = event.target.files;
    if (!file) return;
    try {
      text.value = new TextDecoder("utf-8", { fatal: true }).decode(await file.arrayBuffer());
      text.form.elements.name.value ||= file.name.replace(/\.[^.]*$/, "");
    } catch {
      toast(`${file.name} is not text in the UTF-8 encoding. Save it as UTF-8.`, "bad");
    }
  }

  async function onsubmit(event) {
    event.preventDefault();
    Object.assign(submit, { disabled: true, textContent: "Checking the rows…" });
    show(problem);
    try {
      const job = await post("v1/jobs", formData(event.target), { "idempotency-key": key });
      if (job.notes.length) toast(job.notes.join(" "));
      location.hash = `#/jobs/${job.id}`;
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      if (error.status === 401) return page.askForToken();
      show(problem, notice("bad", error.message));
      problem.scrollIntoView({ block: "nearest" });
    } finally {
      Object.assign(submit, { disabled: false, textContent: "Start the job" });
    }
  }

  const input = (name, attributes) => h("input", { name, ...attributes });
  const whole = { type: "number", min: 1 };
  const job = [
    field("Name", input("name", { maxlength: 200, placeholder: "As in the job" })),
    field("Job file or graph", text, "YAML or JSON. The model echo costs nothing."),
    field("Or load it from a file", h("input", { type: "file", accept: ".yaml,.yml,.json", onchange: loadFile })),
  ];
  const rows = [
    field("Files", input("files", { type: "file", multiple: true }), "Tables (CSV, Excel, JSONL, Parquet) or documents."),
    field(
      "Or paste a table",
      h("textarea", { name: "pasted", rows: 4, spellcheck: "false", placeholder: "id,text\na,The bridge reopens in May." }),
      "CSV or spreadsheet cells with a header line, or JSON Lines.",
    ),
  ];
  const options = [
    field("Model", input("model", { placeholder: "As in the job" })),
    field("Budget, in US dollars", input("budget", { type: "number", min: 0, step: "any", placeholder: "None" })),
    field("Only the first rows", input("limit", { ...whole, placeholder: "All" })),
    field("Id column", input("idColumn", { placeholder: "id" })),
  ];
  return h(
    "form.stack",
    { onsubmit, onchange: () => (key = newKey()) },
    h(
      "div.pair",
      null,
      card("What to do", h("div.stack.padded", null, job)),
      h("div.stack", null, card("Input", h("div.stack.padded", null, rows)), card("Options", h("div.fields.padded", null, options))),
    ),
    problem,
    h("div.actions", null, submit),
  );
}

export function newJobPage(page) {
  page.keepFresh(async () => {
    // A missing token should come to light before the form is filled in.
    await get("v1/overview");
    if (page.root.hasChildNodes()) return 60;
    page.show(heading("New job", { below: "The job and all its rows are checked before anything is sent." }), jobForm(page));
    return 60;
  });
}
