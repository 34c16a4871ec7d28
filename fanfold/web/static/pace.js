// How fast a job's rows are ending now. Time in which it could not run is left out.

import { isActive } from "./parts.js";

const LEAST_SECONDS = 3;
const WINDOW_SECONDS = 30;

export class Pace {
  /** The looks at which more rows had ended than at the one before. */
  #gains = [];
  #last = null;

  /** Rows a second, or 0 if that cannot be told yet. */
  see(job, time = performance.now() / 1000) {
    const ended = job.rows.ok + job.rows.failed;
    const canRun = isActive(job) && !job.waitingFor.includes("no workers");
    // Nothing is known of a time in which the page was hidden, or the server away.
    if (!canRun || !this.#last || ended < this.#last.ended || time - this.#last.time > WINDOW_SECONDS / 3) this.#gains = [];
    else if (ended > this.#last.ended) this.#gains.push({ time, ended });
    this.#last = { time, ended };
    const gains = this.#gains;
    while (gains.length > 3 && time - gains[0].time > WINDOW_SECONDS) gains.shift();
    const seconds = gains.length > 1 ? gains.at(-1).time - gains[0].time : 0;
    const hasStalled = seconds > 0 && time - gains.at(-1).time > Math.max(seconds, WINDOW_SECONDS / 3);
    if (hasStalled) this.#gains = [];
    return seconds < LEAST_SECONDS || hasStalled ? 0 : (ended - gains[0].ended) / seconds;
  }
}
