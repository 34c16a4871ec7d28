// Chooses the page from the address's fragment.

import { token } from "./api.js";
import { h } from "./dom.js";
import { nothingHere, Page } from "./page.js";
import { apiPage } from "./pages/api.js";
import { comparePage } from "./pages/compare.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { forgetDraft } from "./pages/draft.js";
import { newJobPage } from "./pages/new-job.js";
import { rowPage } from "./pages/row.js";
import { schedulePage, schedulesPage } from "./pages/schedules.js";
import { signInPage } from "./pages/sign-in.js";
import { workersPage } from "./pages/workers.js";

const ROUTES = [
  [/^\/jobs$/, jobsPage],
  [/^\/jobs\/(\w+)$/, jobPage],
  [/^\/jobs\/(\w+)\/rows\/(\d+)$/, rowPage],
  [/^\/new$/, newJobPage],
  [/^\/compare$/, comparePage],
  [/^\/workers$/, workersPage],
  [/^\/schedules$/, schedulesPage],
  [/^\/schedules\/([^/]+)$/, schedulePage],
  [/^\/api$/, apiPage],
  [/^/, (page) => page.show(nothingHere("There is no such page."))],
];
const HOME = location.pathname.endsWith("/docs") ? "/api" : "/jobs";

const main = document.querySelector("main");
const signOut = document.getElementById("sign-out");
let page;
let shownPath;

function visit(path, query) {
  page?.leave();
  // When only the query changes, as in paging, the page is updated in place and stays where it is scrolled to.
  if (path !== shownPath) {
    main.replaceChildren(h("div.page"));
    // A keyboard goes on from the top of the new page, as it would after a real one had loaded.
    if (shownPath) main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  shownPath = path;
  signOut.hidden = !token.get();
  return (page = new Page(main.firstChild, new URLSearchParams(query), askForToken));
}

function askForToken() {
  token.forget();
  signInPage(visit("sign-in"), route);
}

function route() {
  const [given, query] = location.hash.slice(1).split("?");
  const path = given.length > 1 ? given : HOME;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = path.startsWith(link.hash.slice(1)) ? "page" : null;
  }
  const [pattern, draw] = ROUTES.find(([pattern]) => pattern.test(path));
  draw(visit(path, query), ...path.match(pattern).slice(1));
}

signOut.onclick = () => {
  forgetDraft();
  askForToken();
};
addEventListener("hashchange", route);
document.addEventListener("visibilitychange", () => page.refresh());
route();
