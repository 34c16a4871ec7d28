// Numbers, money and times as people read them.

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const cents = new Intl.NumberFormat("en", { style: "currency", currency: "USD" });
const twoDigits = { minimumSignificantDigits: 2, maximumSignificantDigits: 2 };
const fractions = new Intl.NumberFormat("en", { style: "currency", currency: "USD", ...twoDigits });
const relative = new Intl.RelativeTimeFormat("en", { style: "long" });
const UNITS = [["day", 86_400], ["hour", 3600], ["minute", 60], ["second", 1]];

export const count = (number) => whole.format(number);
export const compact = (number) => short.format(number);
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
export const dateTime = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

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
  if (seconds <= 0 && seconds > -60) return "just now";
  const [unit, length] = UNITS.find(([, length]) => Math.abs(seconds) >= length) ?? UNITS.at(-1);
  return relative.format(Math.trunc(seconds / length), unit);
}
