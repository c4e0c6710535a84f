// The conditions that the query builder can show, from SQL and back.

/**
 * @typedef {{kind: "text" | "bare", text: string}} Constant a bare one is a number or a truth value
 * @typedef {{field: string, operator: string, values: Constant[]}} Rule
 * @typedef {{joiner: "AND" | "OR", items: (Rule | Group)[]}} Group
 */

/** By their SQL. `values` is how many each takes, and `isText` that those are text whatever the field. */
export const OPERATORS = new Map([
  ["=", { label: "=", values: 1 }],
  ["<>", { label: "≠", values: 1 }],
  [">", { label: ">", values: 1 }],
  [">=", { label: "≥", values: 1 }],
  ["<", { label: "<", values: 1 }],
  ["<=", { label: "≤", values: 1 }],
  ["BETWEEN", { label: "between", values: 2 }],
  ["IN", { label: "one of", values: Infinity }],
  ["NOT IN", { label: "none of", values: Infinity }],
  ["contains", { label: "contains", values: 1, isText: true }],
  ["starts_with", { label: "starts with", values: 1, isText: true }],
  ["ends_with", { label: "ends with", values: 1, isText: true }],
  ["LIKE", { label: "like", values: 1, isText: true }],
  ["NOT LIKE", { label: "not like", values: 1, isText: true }],
  ["IS NULL", { label: "is null", values: 0 }],
  ["IS NOT NULL", { label: "is not null", values: 0 }],
]);

const FUNCTIONS = ["contains", "starts_with", "ends_with"];
const NUMBER = /^-?\d+(\.\d+)?(e[+-]?\d+)?$/i;
const TRUTH = /^(true|false)$/i;
const WORD = /^[a-z_]\w*$/i;
/** Quoting a name never changes it, so this errs on the side of more words. */
const KEYWORD =
  /^(null|true|false|not|and|or|in|is|like|ilike|between|case|when|then|else|end|cast|interval|select|from|distinct|array|exists|all|any|some|current_\w+|local\w+|\w*user)$/i;
const TOKEN = /\s*('(?:[^']|'')*'|"(?:[^"]|"")+"|-?\d+(?:\.\d+)?(?:e[+-]?\d+)?(?![\w.])|[a-z_]\w*|[<>=!]+|[(),])\s*/giy;
const MAX_DEPTH = 8;

/**
 * What the user means by what they typed.
 * @param {string} typed
 * @param {string} operator
 * @param {string | undefined} fieldType
 * @returns {Constant}
 */
export function constantFor(typed, operator, fieldType) {
  const isText = OPERATORS.get(operator)?.isText || fieldType === "text" || fieldType === "timestamp";
  const bare = typed.trim();
  return !isText && (NUMBER.test(bare) || TRUTH.test(bare))
    ? { kind: "bare", text: bare }
    : { kind: "text", text: typed };
}

/**
 * Leaves out the rules that lack a field or a value.
 * @param {Group} group
 * @returns {string}
 */
export function writeCondition({ joiner, items }) {
  const written = items.map((item) => {
    if (!("items" in item)) return writeRule(item);
    const inner = writeCondition(item);
    return inner && `(${inner})`;
  });
  return written.filter(Boolean).join(` ${joiner} `);
}

/** @param {Rule} rule */
function writeRule({ field, operator, values }) {
  const needed = OPERATORS.get(operator)?.values ?? 0;
  const given = values.slice(0, needed).flatMap((it) => (it.kind === "text" ? quoted(it.text, "'") : it.text || []));
  if (!field || given.length < (needed === Infinity ? 1 : needed)) return "";
  const name = WORD.test(field) && !KEYWORD.test(field) ? field : quoted(field, '"');
  if (FUNCTIONS.includes(operator)) return `${operator}(${name}, ${given[0]})`;
  if (needed === Infinity) return `${name} ${operator} (${given.join(", ")})`;
  return `${name} ${operator} ${given.join(" AND ")}`.trimEnd();
}

/**
 * @param {string} text
 * @param {string} quote
 */
function quoted(text, quote) {
  return quote + text.replaceAll(quote, quote + quote) + quote;
}

/**
 * @param {string} sql
 * @returns {Group | undefined} undefined if rules cannot show it
 */
export function readCondition(sql) {
  if (!sql.trim()) return { joiner: "AND", items: [] };
  const matches = [...sql.matchAll(TOKEN)];
  if (matches.reduce((length, [whole]) => length + whole.length, 0) < sql.length) return undefined;
  const reader = new Reader(matches.map(([, token]) => token));
  try {
    const group = reader.group(0);
    return reader.tokens.length ? undefined : group;
  } catch (error) {
    if (error instanceof SyntaxError) return undefined;
    throw error;
  }
}

class Reader {
  /** @param {string[]} tokens */
  constructor(tokens) {
    this.tokens = tokens;
  }

  /** @param {string} words it takes all of them or none */
  take(words) {
    const wanted = words.toUpperCase().split(" ");
    const isNext = wanted.every((word, index) => this.tokens[index]?.toUpperCase() === word);
    if (isNext) this.tokens.splice(0, wanted.length);
    return isNext;
  }

  /** @param {string} words */
  expect(words) {
    if (!this.take(words)) throw new SyntaxError();
  }

  /**
   * @param {number} depth
   * @returns {Group}
   */
  group(depth) {
    if (depth > MAX_DEPTH) throw new SyntaxError();
    const chains = this.several("OR", () => this.several("AND", () => this.item(depth)));
    if (chains.length === 1) return { joiner: "AND", items: chains[0] };
    return { joiner: "OR", items: chains.map((items) => (items.length > 1 ? { joiner: "AND", items } : items[0])) };
  }

  /**
   * @template T
   * @param {string} separator
   * @param {() => T} read
   */
  several(separator, read) {
    const all = [read()];
    while (this.take(separator)) all.push(read());
    return all;
  }

  /**
   * @param {number} depth
   * @returns {Rule | Group}
   */
  item(depth) {
    if (this.take("(")) return this.closed(this.group(depth + 1));
    const called = FUNCTIONS.find((name) => this.take(`${name} (`));
    const field = this.field();
    if (called) {
      this.expect(",");
      return this.closed({ field, operator: called, values: [this.constant()] });
    }
    const infix = [...OPERATORS.keys()].filter((sql) => !FUNCTIONS.includes(sql));
    const operator = this.take("!=") ? "<>" : this.take("==") ? "=" : infix.find((sql) => this.take(sql));
    if (!operator) throw new SyntaxError();
    const needed = OPERATORS.get(operator)?.values;
    if (needed === Infinity) {
      this.expect("(");
      return this.closed({ field, operator, values: this.several(",", () => this.constant()) });
    }
    const values = needed ? [this.constant()] : [];
    if (needed === 2) {
      this.expect("AND");
      values.push(this.constant());
    }
    return { field, operator, values };
  }

  /**
   * @template T
   * @param {T} inner
   */
  closed(inner) {
    this.expect(")");
    return inner;
  }

  field() {
    const token = this.tokens.shift() ?? "";
    if (token.startsWith('"')) return token.slice(1, -1).replaceAll('""', '"');
    // Unquoted, these are no fields, and quoting them would change the meaning.
    if (!WORD.test(token) || /^(null|true|false|not|current_\w+)$/i.test(token)) throw new SyntaxError();
    return token;
  }

  /** @returns {Constant} */
  constant() {
    const token = this.tokens.shift() ?? "";
    if (token.startsWith("'")) return { kind: "text", text: token.slice(1, -1).replaceAll("''", "'") };
    if (!NUMBER.test(token) && !TRUTH.test(token)) throw new SyntaxError();
    return { kind: "bare", text: token };
  }
}
