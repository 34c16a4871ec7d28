// One visit to a page: it draws, keeps itself fresh, and falls silent when the reader leaves.

import { ApiError } from "./api.js";
import { h, show } from "./dom.js";
import { card, empty, link, toast } from "./parts.js";

const offline = document.getElementById("offline");

export class Page {
  #left = false;
  #wake = () => {};
  #isStale = false;

  constructor(root, query, askForToken) {
    Object.assign(this, { root, query, askForToken });
    offline.hidden = true;
  }

  leave() {
    this.#left = true;
    this.#wake();
  }

  show(...content) {
    if (!this.#left) show(this.root, content);
  }

  /** Call `draw` again and again. It may give the seconds until the next time. */
  async keepFresh(draw) {
    while (!this.#left) {
      this.#isStale = false;
      let seconds = 3;
      try {
        if (!document.hidden || !this.root.hasChildNodes()) seconds = (await draw()) ?? 2;
        if (!this.#left) offline.hidden = true;
      } catch (error) {
        this.#report(error);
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
      try {
        await work(event);
      } catch (error) {
        if (!(error instanceof ApiError)) throw error;
        if (error.status === 401) this.askForToken();
        else toast(error.message, "bad");
      }
      this.refresh();
    };
  }

  #report(error) {
    if (this.#left) return;
    if (!(error instanceof ApiError)) throw error;
    if (error.status === 401) {
      this.askForToken();
    } else if (error.status >= 400 && error.status < 500) {
      this.show(nothingHere(error.message));
      this.leave();
    } else {
      Object.assign(offline, { textContent: `${error.message} Trying again…`, hidden: false });
    }
  }
}

export function nothingHere(message) {
  return card(null, empty("Nothing to show", message, h("br"), link("#/jobs", "Back to the jobs")));
}
