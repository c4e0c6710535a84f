// Where each key and value stands in a TOML text. The library decides what is valid; it tells no positions.
import { parse, TomlError } from "../../../vendor/toml.js";
import { Literal } from "./values.js";

/**
 * @typedef {import("./values.js").Value} Value
 * @typedef {import("./values.js").Table} Table
 * @typedef {{start: number, end: number}} Span
 * @typedef {Span & {name: string}} Name one part of a dotted key
 * @typedef {Span & {value: Value, entries?: Entry[]}} Node `entries` are those of an inline table
 * @typedef {Span & {path: string[], names: Name[], node: Node}} Entry it spans whole lines, unless it is in an inline table
 * @typedef {Span & {path: string[], names: Name[], entries: Entry[]}} Section it spans its heading; the first has none
 * @typedef {{root: Table, sections: Section[]}} Document
 * @typedef {{line: number, cause: string}} Fault
 */

const SPACES = /[ \t]*/y;
const REST_OF_LINE = /[^\n]*\n?/y;
const COMMENT_OR_SPACE = /\s+|#[^\n]*/y;
const TEXT = /"""(?:[^\\]|\\[^])*?"{3,5}|'''[^]*?'{3,5}|"[^"\\]*(?:\\.[^"\\]*)*"|'[^']*'/y;
const BARE_KEY = /[\w-]+/y;
const WORD = /\d{4}-\d\d-\d\d \d\d[\w:.+-]*|[\w:.+-]+/y;

/**
 * @param {string} text
 * @returns {Fault | undefined} why it is not TOML
 */
export function faultIn(text) {
  try {
    parse(text, { integersAsBigInt: true, maxDepth: 32 });
    return undefined;
  } catch (error) {
    if (!(error instanceof TomlError)) throw error;
    return { line: error.line, cause: error.message.split("\n")[0].replace("Invalid TOML document", "invalid TOML") };
  }
}

/**
 * @param {string} text it has no fault
 * @returns {Document}
 */
export function readDocument(text) {
  const scanner = new Scanner(text);
  /** @type {Document} */
  const document = { root: new Map(), sections: [{ start: 0, end: 0, path: [], names: [], entries: [] }] };
  let [table, section] = [document.root, document.sections[0]];
  while (scanner.skipBlank() < text.length) {
    const start = text.lastIndexOf("\n", scanner.at) + 1;
    const brackets = scanner.take(/\[{0,2}/y);
    if (brackets) {
      const names = scanner.names();
      scanner.take(REST_OF_LINE);
      section = { start, end: scanner.at, path: names.map(({ name }) => name), names, entries: [] };
      document.sections.push(section);
      table = brackets === "[" ? tableAt(document.root, section.path) : append(document.root, section.path);
    } else {
      const entry = scanner.entry(table, section.path);
      scanner.take(REST_OF_LINE);
      section.entries.push({ ...entry, start, end: scanner.at });
    }
  }
  return document;
}

/**
 * @param {string} text
 * @returns {Value | undefined} undefined unless the text is one value
 */
export function readValue(text) {
  const line = `value = ${text}`;
  const root = faultIn(line) ? undefined : readDocument(line).root;
  return root?.size === 1 ? root.get("value") : undefined;
}

/**
 * Makes it if need be. Of an array of tables, it takes the last.
 * @param {Table} root
 * @param {string[]} path
 * @returns {Table}
 */
function tableAt(root, path) {
  return path.reduce((table, key) => {
    if (!table.has(key)) table.set(key, new Map());
    const found = table.get(key);
    return /** @type {Table} */ (Array.isArray(found) ? found.at(-1) : found);
  }, root);
}

/**
 * @param {Table} root
 * @param {string[]} path of an array of tables
 */
function append(root, path) {
  const [parent, key, table] = [tableAt(root, path.slice(0, -1)), path[path.length - 1], new Map()];
  parent.set(key, [.../** @type {Value[]} */ (parent.get(key) ?? []), table]);
  return table;
}

class Scanner {
  at = 0;

  /** @param {string} text */
  constructor(text) {
    this.text = text;
  }

  /** @param {RegExp} pattern a sticky one */
  take(pattern) {
    pattern.lastIndex = this.at;
    const found = pattern.exec(this.text)?.[0] ?? "";
    this.at += found.length;
    return found;
  }

  skipBlank() {
    while (this.take(COMMENT_OR_SPACE));
    return this.at;
  }

  names() {
    /** @type {Name[]} */
    const names = [];
    do {
      this.take(SPACES);
      const start = this.at;
      const name = this.take(BARE_KEY) || unquoted(this.take(TEXT));
      names.push({ name, start, end: this.at });
      this.take(SPACES);
    } while (this.take(/\./y));
    return names;
  }

  /**
   * @param {Table} table it gets the entry
   * @param {string[]} tablePath
   * @returns {Entry}
   */
  entry(table, tablePath) {
    const [start, names] = [this.at, this.names()];
    const keys = names.map(({ name }) => name);
    this.take(/=[ \t]*/y);
    const node = this.node([...tablePath, ...keys]);
    tableAt(table, keys.slice(0, -1)).set(keys[keys.length - 1], node.value);
    return { start, end: this.at, path: [...tablePath, ...keys], names, node };
  }

  /**
   * @param {string[]} path
   * @returns {Node}
   */
  node(path) {
    const start = this.at;
    if (this.take(/\[/y)) {
      const value = this.items(/\]/y, () => this.node(path).value);
      return { start, end: this.at, value };
    }
    if (this.take(/\{/y)) {
      const value = new Map();
      const entries = this.items(/\}/y, () => this.entry(value, path));
      return { start, end: this.at, value, entries };
    }
    const [text, word] = [this.take(TEXT), this.take(WORD)];
    if (this.at === start) throw new Error("The editor cannot read this TOML.");
    const value = text ? unquoted(text) : word === "true" || word === "false" ? word === "true" : new Literal(word);
    return { start, end: this.at, value };
  }

  /**
   * @template T
   * @param {RegExp} closer
   * @param {() => T} read
   */
  items(closer, read) {
    const items = [];
    for (this.skipBlank(); !this.take(closer); this.skipBlank()) {
      if (!this.take(/,/y)) items.push(read());
    }
    return items;
  }
}

/** @param {string} quoted */
function unquoted(quoted) {
  return /^"[^"\\]*"$/.test(quoted) ? quoted.slice(1, -1) : String(parse(`value = ${quoted}`).value);
}
