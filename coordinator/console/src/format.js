/** @typedef {number | bigint | null | undefined} Figure */

/** Stands for a figure that is not known. */
export const NONE = "–";

const WHOLE = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const ROUGH = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** Puts "node-2" before "node-10". */
export const NATURAL_ORDER = new Intl.Collator("en", { numeric: true });

/** @param {string} text */
export function capitalised(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** @param {Figure} value written in full */
export function count(value) {
  return value == null ? NONE : WHOLE.format(value);
}

/** @param {Figure} value written with three digits, as in "12.3K" */
export function short(value) {
  if (value == null) return NONE;
  return SHORT.format(Math.abs(Number(value)) < 1 ? Math.round(Number(value) * 100) / 100 : value);
}

/** @param {Figure} perSecond */
export function rate(perSecond) {
  return perSecond == null ? NONE : `${short(perSecond)}/s`;
}

/** @param {Figure} value */
export function bytes(value) {
  if (value == null) return NONE;
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  let scaled = Math.round(Number(value));
  while (scaled >= 999.5 && units.length > 1) {
    scaled /= 1000;
    units.shift();
  }
  return `${ROUGH.format(scaled)} ${units[0]}`;
}

/** @param {Figure} value */
export function bytesPerSecond(value) {
  return value == null ? NONE : `${bytes(value)}/s`;
}

/** @param {number | null | undefined} ms */
export function duration(ms) {
  if (ms == null) return NONE;
  if (ms < 999.5) return `${ROUGH.format(Math.round(ms * 100) / 100)} ms`;
  if (ms < 120_000) return `${ROUGH.format(ms / 1000)} s`;
  return ms < 7_200_000 ? `${Math.round(ms / 60_000)} min` : `${Math.round(ms / 3_600_000)} h`;
}

/** @param {number | null | undefined} share from 0 to 1 */
export function percent(share) {
  return share == null ? NONE : `${Math.round(share * 100)}%`;
}

/**
 * @param {number} amount
 * @param {string} noun
 */
export function plural(amount, noun) {
  return `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

/** @param {string | number | Date} time written in the browser's time zone, as in "14:03:07" */
export function clock(time) {
  return new Date(time).toTimeString().slice(0, 8);
}

/** @param {string | number | null | undefined} time written in the browser's time zone, as in "2026-03-01 14:03:07" */
export function dateTime(time) {
  if (time == null) return NONE;
  const date = new Date(time);
  const two = (/** @type {number} */ part) => String(part).padStart(2, "0");
  return `${date.getFullYear()}-${two(date.getMonth() + 1)}-${two(date.getDate())} ${clock(date)}`;
}
