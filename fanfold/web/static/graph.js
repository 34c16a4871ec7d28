// A graph's picture: nodes in columns from left to right, with each child graph inside its parent's box.

import { h, svg } from "./dom.js";

const NODE_HEIGHT = 46;
const LETTER_WIDTH = 7.4;
const LONGEST_LABEL = 28;
const GAP = { x: 56, y: 22 };
const PADDING = 18;
const MARGIN = 26;

const cut = (text) => (text.length > LONGEST_LABEL ? `${text.slice(0, LONGEST_LABEL - 1)}…` : text);

function captionOf(node) {
  const agent = typeof node.agent === "string" ? node.agent : null;
  return [agent ?? node.kind, node.loop].filter(Boolean).join(", ");
}

/** Each of `siblings` goes one column past all that it reads, also through the nodes inside it. */
function columnsOf(siblings, edges, boxes) {
  const sources = new Map(siblings.map((box) => [box, []]));
  const among = (id) => (id == null ? null : sources.has(boxes.get(id)) ? boxes.get(id) : among(boxes.get(id).parent));
  for (const edge of edges) {
    const [from, to] = [among(edge.from), among(edge.to)];
    if (from && to && from !== to && edge.kind !== "update") sources.get(to).push(from);
  }
  const ranks = new Map();
  const rank = (box) => {
    if (!ranks.has(box)) ranks.set(box, 0).set(box, Math.max(-1, ...sources.get(box).map(rank)) + 1);
    return ranks.get(box);
  };
  const columns = [];
  for (const box of siblings) (columns[rank(box)] ??= []).push(box);
  return columns.filter(Boolean);
}

/** Sets each child's size, and its place within the group. Gives the group's size. */
function arrange(parent, edges, boxes) {
  const siblings = [...boxes.values()].filter((box) => box.parent === parent);
  for (const box of siblings) {
    const inner = box.isGroup && arrange(box.id, edges, boxes);
    const labelWidth = Math.max(8, cut(box.name).length, cut(captionOf(box)).length * 0.9) * LETTER_WIDTH + 28;
    box.width = inner ? Math.max(labelWidth, inner.width + 2 * PADDING) : labelWidth;
    box.height = inner ? NODE_HEIGHT + 6 + inner.height + PADDING : NODE_HEIGHT;
  }
  const columns = columnsOf(siblings, edges, boxes);
  const heightOf = (column) => column.reduce((sum, box) => sum + box.height + GAP.y, -GAP.y);
  const height = Math.max(0, ...columns.map(heightOf));
  let x = 0;
  for (const column of columns) {
    const width = Math.max(...column.map((box) => box.width));
    let y = (height - heightOf(column)) / 2;
    for (const box of column) {
      Object.assign(box, { x, y, width });
      y += box.height + GAP.y;
    }
    x += width + GAP.x;
  }
  return { width: Math.max(0, x - GAP.x), height };
}

/** An edge that would run behind other nodes dips below them. */
function pathOf(from, to, boxes) {
  const [x1, y1, x2, y2] = [from.x + from.width, from.y + from.height / 2, to.x, to.y + to.height / 2];
  const isBackward = x2 < x1;
  const [left, right] = isBackward ? [to.x - 1, x1 + 1] : [x1, x2];
  const between = boxes.filter((box) => box.x >= left && box.x + box.width <= right);
  const crosses = (box) => box.y < Math.max(y1, y2) + 4 && box.y + box.height > Math.min(y1, y2) - 4;
  const curve = (xa, ya, xb, yb) => `C${(xa + xb) / 2},${ya} ${(xa + xb) / 2},${yb} ${xb},${yb}`;
  if (!isBackward && !between.some(crosses)) return `M${x1},${y1} ${curve(x1, y1, x2, y2)}`;
  const floor = Math.max(y1, ...between.map((box) => box.y + box.height)) + (isBackward ? 24 : 11);
  if (!isBackward) {
    return `M${x1},${y1} ${curve(x1, y1, x1 + GAP.x, floor)} H${x2 - GAP.x} ${curve(x2 - GAP.x, floor, x2, y2)}`;
  }
  const down = `M${from.x + from.width / 2},${from.y + from.height} V${floor - 10} q0,10 -10,10`;
  return `${down} H${x2 - 14} q-10,0 -10,-10 V${y2 + 10} q0,-10 10,-10 H${x2}`;
}

function drawNode(box) {
  const { x, y, width, height } = box;
  const classes = ["node", box.kind, box.isGroup && "group", box.isResult && "result"].filter(Boolean).join(" ");
  return svg(
    "g",
    { class: classes },
    svg("title", null, `${box.name} (${captionOf(box)})`),
    svg("rect", { x, y, width, height, rx: 9 }),
    svg("text", { x: x + 14, y: y + 20 }, cut(box.name)),
    svg("text", { class: "caption", x: x + 14, y: y + 36 }, cut(captionOf(box))),
  );
}

export function graphPicture({ nodes, edges, loop }) {
  const parents = new Set(nodes.map((node) => node.parent));
  const boxes = new Map(nodes.map((node) => [node.id, { ...node, isGroup: parents.has(node.id) }]));
  const size = arrange(null, edges, boxes);
  const all = [...boxes.values()];
  // Parents come before their children, so each parent's place is already final.
  for (const box of all) {
    const parent = boxes.get(box.parent);
    box.x += parent ? parent.x + PADDING : MARGIN;
    box.y += parent ? parent.y + NODE_HEIGHT + 6 : 2;
  }
  const drawEdge = (edge) => {
    const d = pathOf(boxes.get(edge.from), boxes.get(edge.to), all);
    return svg("path", { class: `edge ${edge.kind}`, d, "marker-end": "url(#arrow)" }, svg("title", null, edge.label));
  };
  const head = { id: "arrow", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" };
  const picture = svg(
    "svg",
    { width: size.width + 2 * MARGIN, height: size.height + 30, role: "img", "aria-label": "The graph's nodes and edges" },
    svg("marker", head, svg("path", { d: "M0,0 L8,4 L0,8 Z" })),
    all.filter((box) => box.isGroup).map(drawNode),
    edges.map(drawEdge),
    all.filter((box) => !box.isGroup).map(drawNode),
  );
  const key = `${loop ? `Loops: ${loop}. ` : ""}Green nodes are results. Dashed edges are conditions and updates.`;
  return [h("div.graph.scrolls", { tabindex: 0 }, picture), h("p.footnote", null, key)];
}
