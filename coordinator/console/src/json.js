// A double holds integers only up to 2^53, and records have 64-bit ones. Those become BigInts.

const TOKENS = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const INTEGER = /^-?\d+$/;
/** Stands before an integer's digits while it travels as a string. No text can be made to contain it. */
const MARK = `${crypto.getRandomValues(new Uint32Array(4)).join("-")}:`;

/**
 * @param {string} text
 * @returns {any}
 */
export function parseJson(text) {
  if (!/[^\d.]\d{16}|^\d{16}/.test(text)) return JSON.parse(text);
  const marked = text.replace(TOKENS, (token) =>
    INTEGER.test(token) && !Number.isSafeInteger(Number(token)) ? `"${MARK}${token}"` : token,
  );
  return JSON.parse(marked, (_, value) =>
    typeof value === "string" && value.startsWith(MARK) ? BigInt(value.slice(MARK.length)) : value,
  );
}

/**
 * @param {unknown} value
 * @param {number} [indent]
 * @returns {string}
 */
export function writeJson(value, indent) {
  const marked = JSON.stringify(value, (_, part) => (typeof part === "bigint" ? MARK + part : part), indent);
  return marked.replace(new RegExp(`"${MARK}(-?\\d+)"`, "g"), "$1");
}
