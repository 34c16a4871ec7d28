// One visit to a page: it draws, keeps itself fresh, and falls silent when the reader leaves.

import { ApiError } from "./api.js";
import { h, show } from "./dom.js";
import { card, empty, link, toast } from "./parts.js";

const SLOW_SECONDS = 4;
const offline = document.getElementById("offline");

export class Page {
  left = false;
  #wake = () => {};
  #isStale = false;
  #isActing = false;
  #drawnAt = null;

  constructor(root, query, askForToken) {
    Object.assign(this, { root, query, askForToken });
    offline.hidden = true;
  }

  leave() {
    this.left = true;
    this.#wake();
  }

  show(...content) {
    if (!this.left) show(this.root, content);
  }

  /** Call `draw` again and again, whatever goes wrong. It may give the seconds until the next time. */
  async keepFresh(draw) {
    while (!this.left) {
      this.#isStale = false;
      let seconds = 3;
      if (!document.hidden || !this.#drawnAt) {
        const slow = setTimeout(() => this.#warn("The server is slow to answer."), SLOW_SECONDS * 1000);
        try {
          seconds = (await draw()) ?? 2;
          this.#drawnAt = new Date();
          if (!this.left) offline.hidden = true;
        } catch (error) {
          this.#report(error);
        }
        clearTimeout(slow);
      }
      if (!this.#isStale) await new Promise((wake) => setTimeout((this.#wake = wake), seconds * 1000));
    }
  }

  refresh() {
    this.#isStale = true;
    this.#wake();
  }

  /** A handler that runs `work`, tells of its failure, and then draws the page again. */
  action(work) {
    return async (event) => {
      event.preventDefault();
      // The second half of a double click may land on whatever the first has put in its place.
      if (this.#isActing || event.detail > 1) return;
      this.#isActing = true;
      const slow = setTimeout(() => (this.#isActing = false), SLOW_SECONDS * 1000);
      try {
        await work(event);
      } catch (error) {
        if (!(error instanceof ApiError)) throw error;
        if (error.status === 401) this.askForToken();
        else toast(error.message, "bad");
      } finally {
        clearTimeout(slow);
        this.#isActing = false;
      }
      this.refresh();
    };
  }

  #report(error) {
    if (this.left) return;
    if (!(error instanceof ApiError)) {
      reportError(error);
      this.#warn("This page could not be drawn.");
    } else if (error.status === 401) {
      this.askForToken();
    } else if (error.status === 400 || error.status === 404) {
      offline.hidden = true;
      this.show(nothingHere(error.message));
    } else {
      this.#warn(error.message);
    }
  }

  #warn(message) {
    const age = this.#drawnAt ? ` What you see is from ${this.#drawnAt.toLocaleTimeString()}.` : "";
    if (!this.left) Object.assign(offline, { textContent: `${message}${age} Trying again…`, hidden: false });
  }
}

export function nothingHere(message) {
  return card(null, empty("Nothing to show", message, h("br"), link("#/jobs", "Back to the jobs")));
}
