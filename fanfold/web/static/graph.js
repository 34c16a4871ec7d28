// A graph's picture, with each child graph in a box around its parent node.

import { h, svg } from "./dom.js";
import { count, plural } from "./format.js";

// The layout takes seconds beyond this, and nobody could read it.
const MOST_NODES = 300;
const LINE_LETTERS = 30;
const LINE_HEIGHT = 16;
const PADDING = 12;

const ruler = document.createElement("canvas").getContext("2d");

function widthOf(text) {
  ruler.font = `600 12px ${getComputedStyle(document.documentElement).getPropertyValue("--mono")}`;
  return ruler.measureText(text).width;
}

const wrapped = (text) => text.match(new RegExp(`.{1,${LINE_LETTERS}}`, "gsu")) ?? [" "];

function linesOf(node, failures) {
  const caption = [typeof node.agent === "string" ? node.agent : node.kind, node.loop].filter(Boolean).join(", ");
  const lines = [...wrapped(node.name).map((text) => ["name", text]), ...wrapped(caption).map((text) => ["caption", text])];
  return failures ? [...lines, ["failures", `${count(failures)} failed`]] : lines;
}

/** By node id. A cause names its place from the outside in, as "node 'each', node 'ask'". */
function failuresOf(nodes, causes) {
  const failures = new Map();
  for (const { place, count } of causes) {
    let found = null;
    for (const [, name] of place?.matchAll(/node '([^']*)'/g) ?? []) {
      found = nodes.find((node) => node.name === name && node.parent === (found?.id ?? null)) ?? found;
    }
    if (found) failures.set(found.id, (failures.get(found.id) ?? 0) + count);
  }
  return failures;
}

function layOut(dagre, { nodes, edges }, failures, rankdir) {
  const graph = new dagre.Graph({ compound: true, multigraph: true });
  graph.setGraph({ rankdir, nodesep: 22, edgesep: 14, ranksep: 40, marginx: 4, marginy: 4 });
  const parents = new Set(nodes.map((node) => node.parent));
  for (const node of nodes) {
    const lines = linesOf(node, failures.get(node.id));
    const width = Math.max(...lines.map(([, text]) => widthOf(text))) + 2 * PADDING;
    graph.setNode(node.id, { width, height: lines.length * LINE_HEIGHT + PADDING + 2 });
    const around = node.parent && `box ${node.parent}`;
    // An edge cannot end at a box, so the node that owns one stands inside it.
    if (parents.has(node.id)) graph.setNode(`box ${node.id}`, {}).setParent(node.id, `box ${node.id}`);
    if (around) graph.setParent(parents.has(node.id) ? `box ${node.id}` : node.id, around);
  }
  edges.forEach((edge, index) => {
    const size = edge.label ? { width: widthOf(edge.label), height: LINE_HEIGHT, labelpos: "c" } : {};
    graph.setEdge(edge.from, edge.to, size, String(index));
  });
  // These are not drawn. They put a child graph after the node that owns it.
  for (const node of nodes) if (node.parent) graph.setEdge(node.parent, node.id, { weight: 1 }, "owns");
  dagre.layout(graph);
  return graph;
}

const frame = ({ x, y, width, height }) => ({ x: x - width / 2, y: y - height / 2, width, height, rx: 9 });

function pathOf([first, ...rest]) {
  const bends = rest.slice(0, -1).map(({ x, y }, index) => `Q${x},${y} ${(x + rest[index + 1].x) / 2},${(y + rest[index + 1].y) / 2}`);
  return `M${first.x},${first.y} ${bends.join(" ")} L${rest.at(-1).x},${rest.at(-1).y}`;
}

function draw(graph, { nodes, edges }, failures) {
  const names = new Map(nodes.map((node) => [node.id, node.name]));
  const drawEdge = (edge, index) => {
    const { points, x, y } = graph.edge(edge.from, edge.to, String(index));
    return svg(
      "g",
      { class: `edge ${edge.kind}`, "data-from": edge.from, "data-to": edge.to },
      svg("title", null, `${names.get(edge.from)} to ${names.get(edge.to)}`),
      svg("path", { d: pathOf(points), "marker-end": "url(#arrow)" }),
      edge.label && svg("text", { x, y: y + 4 }, edge.label),
    );
  };
  const drawNode = (node) => {
    const [box, failed] = [frame(graph.node(node.id)), failures.get(node.id)];
    const sources = edges.filter((edge) => edge.to === node.id).map((edge) => names.get(edge.from));
    const told = [node.name, failed && `${count(failed)} failed`, sources.length > 0 && `reads ${sources.join(", ")}`];
    const classes = ["node", node.kind, node.isResult && "result", failed && "failing"].filter(Boolean).join(" ");
    const line = ([kind, text], index) => svg("text", { class: kind, x: box.x + PADDING, y: box.y + 19 + index * LINE_HEIGHT }, text);
    const attributes = { class: classes, "data-node": node.id, tabindex: 0, role: "img", "aria-label": told.filter(Boolean).join(", ") };
    return svg("g", attributes, svg("rect", box), linesOf(node, failed).map(line));
  };
  const head = { id: "arrow", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 8, markerHeight: 8, orient: "auto" };
  const { width, height } = graph.graph();
  return svg(
    "svg",
    { width, height, role: "group", "aria-label": "The graph's nodes and edges" },
    svg("marker", { ...head, markerUnits: "userSpaceOnUse" }, svg("path", { d: "M0,0 L8,4 L0,8 Z" })),
    nodes.map((node) => graph.hasNode(`box ${node.id}`) && svg("rect", { class: "box", ...frame(graph.node(`box ${node.id}`)) })),
    edges.map(drawEdge),
    nodes.map(drawNode),
  );
}

function trace({ currentTarget: picture, target, type }) {
  const id = type.endsWith("out") ? null : target.closest("[data-node]")?.dataset.node;
  picture.classList.toggle("tracing", Boolean(id));
  for (const edge of picture.querySelectorAll(".edge")) edge.classList.toggle("traced", [edge.dataset.from, edge.dataset.to].includes(id));
}

/** On a narrow screen the node that matters may lie beyond the edge. A reader who has scrolled is left there. */
function showFailing(picture) {
  const [node, box] = [picture.querySelector(".failing"), picture.parentElement];
  if (!node || !picture.isConnected || box.scrollLeft) return;
  box.scrollLeft = node.getBoundingClientRect().right + PADDING - box.getBoundingClientRect().right;
}

/** Resolves to a function that draws the picture for a job's causes of failure. */
export async function graphPainter(picture) {
  const { nodes, loop } = picture;
  if (nodes.length > MOST_NODES) {
    return () => h("p.padded.muted", null, `It has ${plural(nodes.length, "node")}. Up to ${MOST_NODES} are drawn.`);
  }
  const dagre = await import("./vendor/dagre.esm.js");
  let graph, laidOutFor;
  return (causes, room) => {
    const failures = failuresOf(nodes, causes);
    const failing = [...failures.keys()].sort().join();
    if (laidOutFor !== failing) {
      const layouts = ["LR", "TB"].map((direction) => layOut(dagre, picture, failures, direction));
      graph = layouts.find((each) => each.graph().width <= room) ?? layouts.sort((a, b) => a.graph().width - b.graph().width)[0];
      laidOutFor = failing;
    }
    const drawn = draw(graph, picture, failures);
    requestAnimationFrame(() => showFailing(drawn));
    Object.assign(drawn.dataset, { still: "", key: [...failures].join() });
    for (const type of ["pointerover", "pointerout", "focusin", "focusout"]) drawn.addEventListener(type, trace);
    const key = [
      loop && `Loops: ${loop}. `,
      "Point at a node to trace its edges. A heavy border marks a result, and dashes a condition or an update.",
      failures.size > 0 && " A row that fails at several nodes counts at the first.",
    ];
    return [h("div.graph.scrolls", null, drawn), h("p.footnote", null, key)];
  };
}
