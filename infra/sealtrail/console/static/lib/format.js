// Numbers and times in words. Every time is shown in UTC, as the commands show it.

/** @typedef {string | number} Time RFC 3339, or milliseconds since 1970 */

const WHOLE = new Intl.NumberFormat("en-US");
const SHORT = new Intl.NumberFormat("en-US", { notation: "compact", maximumFractionDigits: 1 });

/** @param {number} count */
export const number = (count) => WHOLE.format(count);

/** @param {number} count */
export const shortNumber = (count) => SHORT.format(count);

/** @param {number} count @param {string} noun */
export const counted = (count, noun, plural = `${noun}s`) =>
  `${number(count)} ${count === 1 ? noun : plural}`;

/** @param {number | null | undefined} amount */
export function dollars(amount) {
  if (typeof amount !== "number") return "";
  const size = Math.abs(amount);
  if (size >= 1e12 || (size > 0 && size < 0.0001)) return `$${amount.toPrecision(3)}`;
  const digits = size > 0 && size < 1 ? 4 : 2;
  return `$${amount.toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

/** @param {number | null | undefined} ms */
export function duration(ms) {
  if (typeof ms !== "number") return "";
  if (ms < 1000) return `${ms > 0 && ms < 1 ? "<1" : Math.round(ms)} ms`;
  if (ms < 60_000) return `${Number((ms / 1000).toFixed(ms < 10_000 ? 1 : 0))} s`;
  if (ms < 3_600_000) return `${Math.floor(ms / 60_000)} min`;
  if (ms < 172_800_000) return `${Number((ms / 3_600_000).toFixed(1))} h`;
  return `${shortNumber(Math.floor(ms / 86_400_000))} days`;
}

/** `2026-03-02 09:00:00` @param {Time} time */
export function dateTime(time) {
  const date = new Date(time);
  return Number.isNaN(date.getTime()) ? String(time) : date.toISOString().replace("T", " ").slice(0, -5);
}

/** `5 min ago`, or `in 2 h` @param {Time} time */
export function ago(time) {
  const ms = Date.now() - new Date(time).getTime();
  if (Number.isNaN(ms)) return String(time);
  if (Math.abs(ms) < 10_000) return "just now";
  return ms < 0 ? `in ${duration(-ms)}` : `${duration(ms)} ago`;
}

/** `false_positive` becomes `False positive`. @param {string} name */
export function label(name) {
  return name.charAt(0).toUpperCase() + name.slice(1).replace(/[_-]/g, " ");
}
