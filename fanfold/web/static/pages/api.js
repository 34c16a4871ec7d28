// The API's reference, drawn from its OpenAPI document.

import { get } from "../api.js";
import { h } from "../dom.js";
import { card, code, heading, labelled, link, pill, table } from "../parts.js";

const TONES = { get: "good", post: "busy", delete: "bad" };

const MAIN_TYPES = ["Job", "ResultLine"];
const BY_NAME = { key: ([name]) => name };

const prose = (text = "") => text.split("`").map((piece, index) => (index % 2 ? code(piece) : piece));
const nameOf = (reference) => reference.split("/").at(-1);

function typeOf(schema) {
  if (schema.$ref) return nameOf(schema.$ref);
  if (schema.anyOf) return schema.anyOf.map(typeOf).join(" or ");
  if (schema.enum) return schema.enum.join(" | ");
  if (schema.type === "array") return `list of ${typeOf(schema.items ?? {})}`;
  return schema.format === "binary" ? "file" : (schema.type ?? "any");
}

function fields(title, entries) {
  const columns = [
    [title, ([name]) => code(name), "key"],
    ["Type", ([, schema]) => typeOf(schema), "muted type"],
    ["Meaning", ([, schema]) => prose(schema.description), "fills"],
  ];
  return entries.length > 0 && table(columns, entries, BY_NAME);
}

function describe([method, path, operation]) {
  const parameters = operation.parameters ?? [];
  const bodies = Object.entries(operation.requestBody?.content ?? {});
  const shapeOf = ({ content }) => content?.["application/json"]?.schema;
  const answers = [
    ["Status", ([status]) => code(status), "key"],
    ["Type", ([, answer]) => shapeOf(answer) && typeOf(shapeOf(answer)), "muted type"],
    ["Meaning", ([, answer]) => answer.description, "fills"],
  ];
  const purpose = h("span.muted.last", null, operation.summary.replace(/(?<= )\w/g, (letter) => letter.toLowerCase()));
  return h(
    "details.route",
    null,
    h("summary", null, pill(method.toUpperCase(), TONES[method]), h("span.mono", null, path), purpose),
    h("p.padded", null, prose(operation.description)),
    fields("Parameter", parameters.map(({ name, schema, description }) => [name, { ...schema, description }])),
    bodies.map(([kind, { schema }]) => {
      const entries = Object.entries(schema.properties);
      const isRequired = ([name]) => Number(schema.required?.includes(name) ?? false);
      return fields(kind.includes("json") ? "JSON field" : "Form field", entries.sort((a, b) => isRequired(b) - isRequired(a)));
    }),
    table(answers, Object.entries(operation.responses), BY_NAME),
  );
}

function examples() {
  const jobs = new URL("v1/jobs", location.href);
  return [
    [
      "Start it. The answer is a Job, with its id. The model echo is free, and repeats the text",
      'auth="Authorization: Bearer $FANFOLD_API_TOKEN"',
      `curl ${jobs} -H "$auth" \\`,
      `  -d '{"job": {"model": "echo", "prompt": "Summarise this."}, "rows": [{"text": "Hello."}]}'`,
    ],
    ["Or upload a job file and its input", `curl ${jobs} -H "$auth" -F job=@job.yaml -F files=@tickets.csv`],
    ["Wait up to a minute for it to end or pause", `curl "${jobs}/ID?wait=60" -H "$auth"`],
    ["Fetch its results, a ResultLine on each line", `curl ${jobs}/ID/results -H "$auth"`],
    ["Find rows by a word", `curl "${jobs}/ID/rows?search=hello" -H "$auth"`],
  ];
}

export function apiPage(page) {
  page.keepFresh(async () => {
    const { info, paths, components } = await get("openapi.json");
    const routes = Object.entries(paths).flatMap(([path, methods]) =>
      Object.entries(methods).map(([method, operation]) => [method, path, operation]),
    );
    const tags = new Set(routes.map(([, , operation]) => operation.tags[0]));
    const shape = ([name, { properties }]) =>
      h("details.route", { open: MAIN_TYPES.includes(name) }, h("summary", null, h("span.mono", null, name)), fields("Field", Object.entries(properties)));
    page.show(
      heading("HTTP API", { below: [`Version ${info.version} · `, link("openapi.json", "openapi.json")] }),
      card("A job with curl", examples().map(([title, ...lines]) => labelled(title, lines.join("\n")))),
      [...tags].map((tag) => card(tag, routes.filter(([, , operation]) => operation.tags[0] === tag).map(describe))),
      card("Types", Object.entries(components.schemas).sort(([a], [b]) => MAIN_TYPES.includes(b) - MAIN_TYPES.includes(a)).map(shape)),
    );
    return 600;
  });
}
