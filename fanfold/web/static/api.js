// Calls to the server. The token is kept for this tab only, and travels in a header, never in a URL or a cookie.

const TOKEN = "fanfold-token";

export class ApiError extends Error {
  /** `status` is 0 if the server gave no answer. */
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

async function call(path, { headers = {}, ...options } = {}) {
  if (token.get()) headers.authorization = `Bearer ${token.get()}`;
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new ApiError(0, "The server does not answer.");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new ApiError(response.status, error ?? `The server answered with status ${response.status}.`);
}

/** An id past 2^53 would be shown rounded, so its digits are kept as they came. */
function keepDigits(_, value, context) {
  return Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value;
}

export async function get(path) {
  return JSON.parse(await (await call(path)).text(), keepDigits);
}

export async function post(path, body = {}, headers = {}) {
  const sent = body instanceof FormData ? body : JSON.stringify(body);
  const response = await call(path, { method: "POST", body: sent, headers });
  return response.status === 204 ? null : response.json();
}

export async function remove(path) {
  await call(path, { method: "DELETE" });
}

export async function download(path, name) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await (await call(path)).blob());
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
