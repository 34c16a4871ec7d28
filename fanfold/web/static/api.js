// Calls to the server. The token is kept for this tab only, and travels in a header, never in a URL or a cookie.

import { reworded } from "./wording.js";

const TOKEN = "fanfold-token";
const PATIENCE_SECONDS = 15;
const PROXY_TROUBLES = {
  413: "The upload is too large for the proxy in front of the server. Split the input, or zip its files.",
  429: "The proxy in front of the server asks for fewer requests.",
};

export class ApiError extends Error {
  /** `status` is 0 unless fanfold itself refused: what a proxy says in its place is no verdict on the request. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (value) => sessionStorage.setItem(TOKEN, value),
  forget: () => sessionStorage.removeItem(TOKEN),
};

const orElse = (message) => () => {
  throw new ApiError(0, message);
};

async function call(path, read, { headers = {}, ...options } = {}) {
  if (token.get()) headers.authorization = `Bearer ${token.get()}`;
  const response = await fetch(path, { ...options, headers }).catch(orElse("The server does not answer."));
  if (response.ok) return read(response).catch(orElse("The server's answer was cut short."));
  const error = (await response.json().catch(() => null))?.error;
  if (typeof error === "string") throw new ApiError(response.status, reworded(error));
  throw new ApiError(0, PROXY_TROUBLES[response.status] ?? `The server does not answer (status ${response.status}).`);
}

/** An id past 2^53 would be shown rounded, so its digits are kept as they came. */
function keepDigits(_, value, context) {
  return Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value;
}

const json = async (response) => JSON.parse((await response.text()) || "null", keepDigits);

/** Leaves out what is empty. */
export function withQuery(path, query) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value || value === 0)).toString();
  return given ? `${path}?${given}` : path;
}

export function get(path, query = {}, seconds = PATIENCE_SECONDS) {
  return call(withQuery(path, query), json, { signal: AbortSignal.timeout(seconds * 1000) });
}

/** Without its count of what was not read, which takes longer the more documents there are. */
export const getJob = (id) => get(`v1/jobs/${encodeURIComponent(id)}`, { unread: "false" });

export function post(path, body = {}, headers = {}) {
  return call(path, json, { method: "POST", body: body instanceof FormData ? body : JSON.stringify(body), headers });
}

export const remove = (path) => call(path, json, { method: "DELETE" });

export function save(blob, name) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(blob);
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

export async function download(path, name) {
  save(await call(path, (response) => response.blob()), name);
}
