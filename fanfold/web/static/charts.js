// A job's throughput and spend over time.

import { h, svg } from "./dom.js";
import { compact, money, plural } from "./format.js";

// A short job's few periods would otherwise fill the chart with slabs.
const LEAST_PERIODS = 18;
const HEIGHT = 100;

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value) * power;
}

function clock(time, span) {
  const day = span > 43_200 ? { month: "short", day: "numeric" } : {};
  const second = span < 600 ? "2-digit" : undefined;
  return new Date(time * 1000).toLocaleString([], { ...day, hour: "numeric", minute: "2-digit", second });
}

function chart({ seconds, periods }, { label, values, format, describe, marks }) {
  const most = Math.max(0, ...values);
  if (!most) return h("div.chart.blank", null, periods.length ? "No priced usage." : "No query has ended yet.");
  const [top, width] = [roundUp(most), Math.max(periods.length, LEAST_PERIODS)];
  const [start, span] = [periods[0].time, width * seconds];
  const heights = values.map((value) => (HEIGHT * value) / top);
  const rules = [0, HEIGHT / 2, HEIGHT].map((y) => svg("line", { class: "rule", x1: 0, x2: width, y1: y, y2: y }));
  const tips = periods.map((period, x) => {
    const tip = svg("title", null, `${clock(period.time, span)}: ${describe(period, values[x])}`);
    return svg("rect", { class: "tip", x, y: 0, width: 1, height: HEIGHT }, tip);
  });
  const frame = { viewBox: `0 0 ${width} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": label };
  return h(
    "div.chart",
    null,
    h("div.y", null, [top, top / 2, 0].map((value) => h("span", null, format(value)))),
    svg("svg", frame, rules, marks(heights), tips),
    h("div.x", null, [0, 0.5, 1].map((share) => h("span", null, clock(start + share * span, span)))),
  );
}

export function throughputChart(timeline) {
  return chart(timeline, {
    label: "Attempts a minute",
    values: timeline.periods.map((period) => (period.attempts * 60) / timeline.seconds),
    format: compact,
    describe: (period) => `${plural(period.attempts, "attempt")}, ${plural(period.tokens, "token")}`,
    marks: (heights) =>
      heights.map((height, x) => svg("rect", { class: "column", x: x + 0.14, y: HEIGHT - height, width: 0.72, height })),
  });
}

export function spendChart(timeline) {
  let spent = 0;
  return chart(timeline, {
    label: "Dollars spent so far",
    values: timeline.periods.map((period) => (spent += period.cost)),
    format: money,
    describe: (_, sum) => `${money(sum)} so far`,
    marks(heights) {
      const line = `M0,${HEIGHT} ${heights.map((height, x) => `L${x + 1},${HEIGHT - height}`).join(" ")}`;
      return [svg("path", { class: "area", d: `${line} V${HEIGHT} Z` }), svg("path", { class: "line", d: line })];
    },
  });
}
