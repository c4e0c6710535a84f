// Changes to a TOML text that leave the rest of it as it was, byte for byte. Each takes a text without a fault.
import { readDocument } from "./document.js";
import { valueAt, writeEntries, writePath, writeValue } from "./values.js";

/**
 * @typedef {import("./values.js").Value} Value
 * @typedef {import("./document.js").Entry} Entry
 * @typedef {import("./document.js").Span} Span
 * @typedef {import("./document.js").Document} Document
 */

/**
 * @param {string} text
 * @param {string[]} path
 * @param {Value} value
 * @returns {string}
 */
export function setKey(text, path, value) {
  const document = readDocument(text);
  // The innermost value that is written whole, and that is or holds the path.
  const holder = allEntries(document).findLast((entry) => startsWith(path, entry.path));
  if (holder && (holder.path.length === path.length || !holder.node.entries)) {
    return replace(text, holder.node, writeValue(nested(path.slice(holder.path.length), value)));
  }
  if (valueAt(document.root, path) !== undefined) return setKey(removeKey(text, path), path, value);

  let depth = path.length - 1;
  while (!(valueAt(document.root, path.slice(0, depth)) instanceof Map)) depth -= 1;
  const [table, key] = [path.slice(0, depth), path.slice(0, depth + 1)];
  if (valueAt(document.root, key) !== undefined) return setKey(removeKey(text, key), path, value);
  const written = (/** @type {number} */ from) =>
    `${writePath(key.slice(from))} = ${writeValue(nested(path.slice(depth + 1), value))}`;

  if (holder) {
    const [last, entry] = [holder.node.entries?.at(-1), written(holder.path.length)];
    return last ? insert(text, last.end, `, ${entry}`) : replace(text, holder.node, `{ ${entry} }`);
  }
  for (const section of document.sections.filter((section) => startsWith(table, section.path))) {
    const last = section.entries.findLast((entry) => startsWith(entry.path, table));
    if (last) return insertLines(text, last.end, `${indentAt(text, last.start)}${written(section.path.length)}\n`);
    if (section.path.length === depth) return insertLines(text, section.end, `${written(depth)}\n`);
  }
  // Only the headings of the tables within it have made this one so far.
  return insertSection(text, text.length, `[${writePath(table)}]\n${written(depth)}\n`);
}

/**
 * Adds a table under a heading of its own, unless what holds it is inline.
 * @param {string} text
 * @param {string[]} path
 * @param {import("./values.js").Table} table
 * @param {string[]} [later] it goes before the first heading that starts with one of these, if that follows its like
 */
export function addSection(text, path, table, later = []) {
  const document = readDocument(text);
  if (allEntries(document).some((entry) => startsWith(path, entry.path))) return setKey(text, path, table);
  const { sections } = document;
  const like = sections.findLastIndex((section) => section.path[0] === path[0]);
  const next = sections.findIndex((section, index) => index > like && later.includes(section.path[0]));
  const at = next < 0 ? text.length : introOf(text, sections, next);
  return insertSection(text, at, [`[${writePath(path)}]`, ...writeEntries(table), ""].join("\n"));
}

/**
 * @param {string} text
 * @param {string[]} path
 * @returns {string}
 */
export function removeKey(text, path) {
  const { sections } = readDocument(text);
  const isWithin = (/** @type {{path: string[]}} */ part) => startsWith(part.path, path);
  const index = sections.findLastIndex(isWithin);
  if (index > 0) {
    const end = (sections[index].entries.at(-1) ?? sections[index]).end;
    const [before, after] = [text.slice(0, introOf(text, sections, index)), text.slice(end)];
    return removeKey(after.trim() ? before + after.replace(/^\n/, "") : before.replace(/\n\n$/, "\n"), path);
  }
  const line = sections.flatMap((section) => section.entries).find(isWithin);
  if (line) return removeKey(replace(text, line, ""), path);

  const holder = allEntries({ sections }).find((entry) => entry.node.entries?.some(isWithin));
  if (!holder?.node.entries) return text;
  const { entries } = holder.node;
  const at = entries.findIndex(isWithin);
  if (entries.length === 1) return replace(text, holder.node, "{}");
  const { start, end } = entries[at];
  const [comma] = /^[ \t]*,[ \t]*/.exec(text.slice(end)) ?? [];
  if (comma) return removeKey(replace(text, { start, end: end + comma.length }, ""), path);
  const span = at > 0 ? { start: entries[at - 1].end, end } : { start, end: entries[1].start };
  return removeKey(replace(text, span, ""), path);
}

/**
 * @param {string} text
 * @param {string[]} path
 * @param {string} name for its last part; its table has no key of that name
 */
export function renameKey(text, path, name) {
  const document = readDocument(text);
  const spans = [...document.sections, ...allEntries(document)]
    .filter((part) => startsWith(part.path, path))
    .flatMap((part) => part.names[path.length - 1 - (part.path.length - part.names.length)] ?? []);
  return spans.sort((a, b) => b.start - a.start).reduce((text, span) => replace(text, span, writePath([name])), text);
}

/**
 * @param {string[]} path
 * @param {string[]} start
 */
export function startsWith(path, start) {
  return start.every((key, index) => path[index] === key);
}

/**
 * Each comes before those within it.
 * @param {Pick<Document, "sections">} document
 */
function allEntries({ sections }) {
  /** @type {(entry: Entry) => Entry[]} */
  const within = (entry) => [entry, ...(entry.node.entries ?? []).flatMap(within)];
  return sections.flatMap((section) => section.entries).flatMap(within);
}

/**
 * Where the comments begin that stand right above a heading, and apart from what is before.
 * @param {string} text
 * @param {Document["sections"]} sections
 * @param {number} index
 */
function introOf(text, sections, index) {
  const [before, { start }] = [sections[index - 1], sections[index]];
  const gap = text.slice((before.entries.at(-1) ?? before).end, start);
  const comments = gap.split(/^[ \t]*\n/m);
  return comments.length > 1 ? start - comments[comments.length - 1].length : start;
}

/**
 * @param {string[]} path
 * @param {Value} value
 */
function nested(path, value) {
  return path.reduceRight((inner, key) => new Map([[key, inner]]), value);
}

/**
 * @param {string} text
 * @param {number} at the start of a line
 */
function indentAt(text, at) {
  return /^[ \t]*/.exec(text.slice(at))?.[0] ?? "";
}

/**
 * @param {string} text
 * @param {Span} span
 * @param {string} written
 */
function replace(text, { start, end }, written) {
  return text.slice(0, start) + written + text.slice(end);
}

/** @typedef {(text: string, at: number, written: string) => string} Insertion */

/** @type {Insertion} */
function insert(text, at, written) {
  return replace(text, { start: at, end: at }, written);
}

/** @type {Insertion} */
function insertLines(text, at, lines) {
  return insert(text, at, at === 0 || text[at - 1] === "\n" ? lines : `\n${lines}`);
}

/** @type {Insertion} */
function insertSection(text, at, lines) {
  const above = at === 0 || text.slice(0, at).endsWith("\n\n") ? "" : "\n";
  return insertLines(text, at, above + lines + (at < text.length ? "\n" : ""));
}
