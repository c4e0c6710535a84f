// TOML's values, and how they are written on one line.

/**
 * @typedef {string | boolean | Literal | List | Table} Value
 * @typedef {Array<Value>} List
 * @typedef {Map<string, Value>} Table
 */

const NUMBER = /^[+-]?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;
/** @type {Record<string, string>} */
const ESCAPES = { '"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t", "\r": "\\r" };

/** A number or a date, kept as it was written, so that `1.0` stays a float and no integer is rounded. */
export class Literal {
  /** @param {string} text */
  constructor(text) {
    this.text = text;
  }
}

/** @param {string} typed it stays text if it is no number, for the check to say so */
export function numberOrText(typed) {
  return NUMBER.test(typed.trim()) ? new Literal(typed.trim()) : typed;
}

/**
 * @param {Value | undefined} value
 * @returns {Value[]} a lone value stands for a list of one
 */
export function listOf(value) {
  return value === undefined ? [] : Array.isArray(value) ? value : [value];
}

/**
 * @param {Value | undefined} value
 * @param {string[]} path
 */
export function valueAt(value, path) {
  return path.reduce((found, key) => (found instanceof Map ? found.get(key) : undefined), value);
}

/**
 * @param {Value} value
 * @returns {string}
 */
export function writeValue(value) {
  if (typeof value === "string") return writeText(value);
  if (typeof value === "boolean") return String(value);
  if (value instanceof Literal) return value.text;
  if (Array.isArray(value)) return `[${value.map(writeValue).join(", ")}]`;
  return value.size ? `{ ${writeEntries(value).join(", ")} }` : "{}";
}

/** @param {Table} table */
export function writeEntries(table) {
  return [...table].map(([key, value]) => `${writePath([key])} = ${writeValue(value)}`);
}

/** @param {string[]} path */
export function writePath(path) {
  return path.map((key) => (/^[\w-]+$/.test(key) ? key : writeText(key))).join(".");
}

/** @param {string} text */
function writeText(text) {
  if (/["\\]/.test(text) && !/['\p{Cc}]/u.test(text)) return `'${text}'`;
  const escape = (/** @type {string} */ sign) =>
    ESCAPES[sign] ?? `\\u${sign.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return `"${text.replace(/["\\\p{Cc}]/gu, escape)}"`;
}
