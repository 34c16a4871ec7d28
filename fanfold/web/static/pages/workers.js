import { get } from "../api.js";
import { h } from "../dom.js";
import { count, plural } from "../format.js";
import { bar, card, code, empty, heading, pill, table, tiles, when } from "../parts.js";

function load({ inFlight, slots }) {
  return [bar([["busy", inFlight]], slots, "Slots in use"), h("small", null, `${count(inFlight)} of ${plural(slots, "slot")}`)];
}

const COLUMNS = [
  ["Host", (worker) => [worker.host, h("small.mono", null, `${worker.id}, pid ${worker.pid}`)], "name"],
  ["State", (worker) => pill(worker.stopping ? "stopping" : worker.rows ? "working" : "idle")],
  ["Calls in flight", load, "progress"],
  ["Rows held", (worker) => count(worker.rows), "number wide"],
  ["Started", (worker) => when(worker.started * 1000), "number muted wide"],
];

export function workersPage(page) {
  page.keepFresh(async () => {
    const [now, { workers }] = await Promise.all([get("v1/overview"), get("v1/workers")]);
    const none = now.onCluster
      ? empty("No worker is running", "Jobs wait until you start one with ", code("fanfold worker"), ".")
      : empty("Nothing is running", "To spread jobs over workers, set ", code("FANFOLD_REDIS_URL"), ".");
    page.show(
      heading("Workers", { below: !now.onCluster && "Jobs run on this machine. Each one that is running counts as a worker." }),
      tiles(
        ["Workers", count(now.workers), `on ${plural(new Set(workers.map((worker) => worker.host)).size, "host")}`],
        ["Slots", count(now.slots), "calls that can be in flight"],
        ["In use", `${now.slots ? Math.round((100 * now.inFlight) / now.slots) : 0}%`, plural(now.inFlight, "call")],
        ["Backlog", count(now.backlogRows), "rows ready or at work"],
      ),
      card(null, workers.length ? table(COLUMNS, workers, { key: (worker) => worker.id }) : none),
    );
  });
}
