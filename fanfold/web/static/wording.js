// The server's messages are shared with the command line. Here they name the page's controls instead of flags.

const REWORDINGS = [
  [/To go on: fanfold resume \w+ --budget \w+/, "Resume it with a higher budget to go on."],
  [/To go on regardless: fanfold resume \w+ --max-failure-rate 1/, "Resume it to go on regardless."],
  [/To send them now: fanfold resume \w+ --budget (\S+)/, "A budget of $$$1 would send them now."],
  [/List them with `fanfold tools \w+`\. To go on: .*/, "They are listed on the job's page."],
  [/To go on: fanfold resume \w+$/, "Resume it to go on."],
  [/(then|first): fanfold resume \w+$/, "$1 resume it."],
  [/To try again: fanfold retry \w+/, "Retry it to try again."],
  [/ `fanfold (jobs|schedule list)` lists them\./, ""],
  [/name its encoding: --encoding .*/, "choose its “Encoding”. Excel's plain CSV is often Western European."],
  [/pass --encoding utf-16-le or utf-16-be/, "choose that as its “Encoding”"],
  [/Add `model: PROVIDER\/MODEL`, or pass --model .*/, "Choose one under “Model”."],
  [/ --dedupe pays for each request once\./, ""],
  [/Lower --concurrency/, "Have fewer calls in flight"],
  [/; --sample measures it/, "; a trial measures it"],
  [/With no maxTokens, the high cost assumes/, "The highest cost assumes"],
  [/, or use the model `echo` to try the job without one/, " on the server, or choose another model"],
  [/--keep copies the input's columns, and .*/, "After a reduce, a result has no input columns to include."],
  [/Say which field to score against which column, .*/, "Choose a second job, or a field and a column to score."],
  [/ Labels from a file go by .*/, ""],
  [/^--label: (.)/, (_, letter) => letter.toUpperCase()],
  [/, gzip its files, or raise --max-body-mb on the server/, ", or zip its files"],
  [/^(The )?job: /, "The job file: "],
  [/^job, line/, "The job file, line"],
  [/^The body: (\w+):/, (_, name) => `${CONTROLS[name] ?? name}:`],
  [/(?:with )?--(id|sheet|encoding|limit|model|budget)\b/g, (all, name) => (all[0] === "w" ? "under " : "") + CONTROLS[name]],
];
const CONTROLS = {
  id: "“Id column”",
  sheet: "“Sheet”",
  encoding: "“Encoding”",
  limit: "“Only the first rows”",
  model: "“Model”",
  budget: "“Budget”",
};

export const reworded = (message) => REWORDINGS.reduce((text, [old, better]) => text.replace(old, better), message);
