// Numbers, money and times as people read them.

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const cents = new Intl.NumberFormat("en", { style: "currency", currency: "USD" });
const twoDigits = { minimumSignificantDigits: 2, maximumSignificantDigits: 2 };
const fractions = new Intl.NumberFormat("en", { style: "currency", currency: "USD", ...twoDigits });
const relative = new Intl.RelativeTimeFormat("en", { style: "long" });
// Each unit with its seconds, and how many of it there must be. Rounding then misleads by a sixth at most.
const UNITS = [["day", 86_400, 3], ["hour", 3600, 3], ["minute", 60, 2], ["second", 1, 0]];

export const count = (number) => whole.format(number);
export const compact = (number) => short.format(number);
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
export const dateTime = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export const percent = (share) => `${(100 * share).toFixed(1)}%`;

/** With the day, and the zone: the reader's own unless one is named. */
export function zonedTime(time, timeZone) {
  const day = { weekday: "short", day: "numeric", month: "short", year: "numeric" };
  const clock = { hour: "numeric", minute: "2-digit", timeZoneName: "short" };
  try {
    return new Date(time).toLocaleString([], { ...day, ...clock, timeZone: timeZone ?? undefined });
  } catch (error) {
    // The server may know a zone that this browser does not.
    if (!(error instanceof RangeError && timeZone)) throw error;
    return zonedTime(time);
  }
}

/** With no JSON to read. */
export function inWords(value) {
  if (value == null) return "";
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (!isStructured(value)) return asText(value);
  if (Array.isArray(value)) return value.map(inWords).join(value.some(isStructured) ? "\n" : ", ");
  return Object.entries(value).map(([name, each]) => `${name}: ${inWords(each)}`).join("; ");
}

export const isStructured = (value) => typeof value === "object" && value !== null && !JSON.isRawJSON?.(value);
export const isRecord = (value) => isStructured(value) && !Array.isArray(value);

export function money(dollars) {
  if (dollars === null) return "unpriced";
  return (dollars > 0 && dollars < 0.1 && dollars !== Number(dollars.toFixed(2)) ? fractions : cents).format(dollars);
}

export function duration(seconds) {
  if (seconds < 59.5) return `${seconds < 10 ? Math.max(seconds, 0).toFixed(1) : Math.round(seconds)} s`;
  const minutes = Math.floor(Math.round(seconds) / 60);
  if (minutes < 60) return minutes < 10 ? `${minutes} min ${Math.round(seconds) % 60} s` : `${minutes} min`;
  const hours = Math.floor(minutes / 60);
  return hours < 48 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} days`;
}

export function fromNow(time) {
  const seconds = (new Date(time) - Date.now()) / 1000;
  if (seconds <= 0 && seconds > -120) return "just now";
  const [unit, length] = UNITS.find(([, length, least]) => Math.abs(seconds) >= least * length);
  return relative.format(Math.round(seconds / length), unit);
}
