// GraphAI, on the very graph that fanfold's mapAgent is given.
const fs = require("node:fs");
const { GraphAI } = require("graphai");
const { mapAgent, nestedAgent } = require("@graphai/vanilla");
const { openAIAgent } = require("@graphai/openai_agent");

async function main() {
  const task = JSON.parse(fs.readFileSync(process.env.BENCHMARK_TASK, "utf8"));
  const rows = fs.readFileSync(task.rows, "utf8").trim().split("\n").map((line) => JSON.parse(line));
  const graph = new GraphAI(task.graph, { mapAgent, nestedAgent, openAIAgent });
  graph.injectValue("rows", rows);
  const answers = (await graph.run()).map.map((result) => result.llm);
  const lines = answers.map(({ text }, index) =>
    JSON.stringify({ id: rows[index].id, status: text == null ? "failed" : "ok", output: text ?? null }),
  );
  fs.writeFileSync(task.out, lines.join("\n") + "\n");
  const totalTokens = answers.reduce((sum, { tokens }) => sum + (tokens ?? 0), 0);
  console.log(JSON.stringify({ consumedUsage: { totalTokens } }));
}

main();
