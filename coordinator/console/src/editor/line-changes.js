import { html } from "../html.js";

/** @typedef {[" " | "-" | "+", string]} Line */

const CONTEXT_LINES = 2;
/** Beyond this many pairs of lines, all between the first and the last change counts as replaced. */
const MAX_PAIRS = 4_000_000;

/**
 * By their longest common subsequence.
 * @param {string[]} before
 * @param {string[]} after
 * @returns {Line[]}
 */
function compareLines(before, after) {
  let [head, tail] = [0, 0];
  const shorter = Math.min(before.length, after.length);
  while (head < shorter && before[head] === after[head]) head += 1;
  while (head + tail < shorter && before.at(-1 - tail) === after.at(-1 - tail)) tail += 1;
  const [old, now] = [before, after].map((lines) => lines.slice(head, lines.length - tail));
  const width = now.length + 1;
  const isSmall = old.length * now.length <= MAX_PAIRS;
  const common = new Uint32Array(isSmall ? (old.length + 1) * width : 0);
  for (let i = old.length - 1; isSmall && i >= 0; i -= 1) {
    for (let j = now.length - 1; j >= 0; j -= 1) {
      const at = i * width + j;
      common[at] = old[i] === now[j] ? common[at + width + 1] + 1 : Math.max(common[at + width], common[at + 1]);
    }
  }
  /** @type {Line[]} */
  const lines = before.slice(0, head).map((line) => [" ", line]);
  for (let [i, j] = [0, 0]; i < old.length || j < now.length;) {
    const at = i * width + j;
    if (old[i] === now[j]) {
      lines.push([" ", old[i++]]);
      j += 1;
    } else if (i < old.length && (j === now.length || !(common[at + width] < common[at + 1])))
      lines.push(["-", old[i++]]);
    else lines.push(["+", now[j++]]);
  }
  return lines.concat(before.slice(before.length - tail).map((line) => [" ", line]));
}

/** @param {{label: string, before: string, after: string}} props */
export function LineChanges({ label, before, after }) {
  const lines = compareLines(before.trimEnd().split("\n"), after.trimEnd().split("\n"));
  const isShown = (/** @type {number} */ index) =>
    lines.slice(Math.max(0, index - CONTEXT_LINES), index + CONTEXT_LINES + 1).some(([sign]) => sign !== " ");
  const row = (/** @type {Line} */ [sign, text], /** @type {number} */ index) => {
    if (!isShown(index)) return index > 0 && isShown(index - 1) && html`<div class="gap">⋯</div>`;
    return html`<${{ " ": "div", "-": "del", "+": "ins" }[sign]}>${sign} ${text}<//>`;
  };
  if (lines.every(([sign]) => sign === " ")) return html`<p class="muted">The text is the same.</p>`;
  return html`<pre class="line-changes" tabindex="0" role="group" aria-label=${label}>${lines.map(row)}</pre>`;
}
