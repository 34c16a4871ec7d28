// A figure whose cost grows with a job. A page does not wait long for it, and asks the less often the longer it takes.

import { ApiError } from "./api.js";

const WAIT_SECONDS = 0.2;
const REST_FACTOR = 50;

export class Background {
  value = null;
  #load;
  #state = null;
  #loading = null;
  #restsUntil = 0;

  constructor(load) {
    this.#load = load;
  }

  /** Loads it again if `state` has changed. `arrived` is called if it comes too late to be waited for. */
  async update(state, isFinal, arrived) {
    if (this.#loading || state === this.#state || (!isFinal && performance.now() < this.#restsUntil)) return;
    const waited = new Promise((resolve) => setTimeout(resolve, WAIT_SECONDS * 1000, "late"));
    const loading = (this.#loading = this.#fetch(state));
    if ((await Promise.race([loading, waited])) === "late") loading.then((hasCome) => hasCome && arrived());
  }

  async #fetch(state) {
    const began = performance.now();
    try {
      [this.value, this.#state] = [await this.#load(), state];
      this.#restsUntil = performance.now() + REST_FACTOR * (performance.now() - began);
      return true;
    } catch (error) {
      // The page's own requests tell of trouble, and the next drawing asks again.
      if (!(error instanceof ApiError)) throw error;
      return false;
    } finally {
      this.#loading = null;
    }
  }
}
