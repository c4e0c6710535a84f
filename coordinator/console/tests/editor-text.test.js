// Seeded property tests of how the editor changes TOML and writes conditions. They need no browser.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { test } from "node:test";
import { constantFor, OPERATORS, readCondition, writeCondition } from "../src/editor/conditions.js";
import { addStage, removeStage, renameStage, SECTIONS, stagesOf } from "../src/editor/stages.js";
import { faultIn, readDocument } from "../src/editor/toml/document.js";
import { removeKey, renameKey, setKey } from "../src/editor/toml/edits.js";
import { tomlFromJson } from "../src/editor/toml/from-json.js";
import { Literal, valueAt, writePath, writeValue } from "../src/editor/toml/values.js";
import { parse } from "../vendor/toml.js";

const ROOT = new URL("../../../", import.meta.url).pathname;
const BINARY = process.env.GARUA_TEST_BINARY ?? `${ROOT}target/debug/garua`;
const NAMES = ["a", "b", "c", "wind speed", "x.y", "constructor", 'q"', "é", "7"];
const TEXTS = [
  "",
  "it's",
  'say "hi"',
  "a\\b",
  "a\\",
  "# no comment",
  "[x]",
  "a\nb",
  "\t\u007f",
  "'''",
  "é😀",
  "}, {",
  "50%",
];
const NUMBERS = ["0", "-7", "1.0", "1e3", "9007199254740993", "-9223372036854775808", "1_000", "0x1F"];

function dice(seed) {
  const next = () => (seed = (Math.imul(seed, 1664525) + 1013904223) >>> 0) / 2 ** 32;
  for (let round = 0; round < 4; round += 1) next();
  const below = (count) => Math.floor(next() * count);
  return {
    below,
    pick: (all) => all[below(all.length)],
    some: (most, make) => Array.from({ length: below(most + 1) }, make),
  };
}

function randomValue(roll, depth) {
  const kind = roll.below(depth > 0 ? 6 : 3);
  if (kind < 3) return [roll.pick(TEXTS), new Literal(roll.pick(NUMBERS)), roll.pick([true, false])][kind];
  if (kind === 3) return roll.some(3, () => randomValue(roll, depth - 1));
  return new Map(roll.some(4, () => [roll.pick(NAMES), randomValue(roll, depth - 1)]));
}

/** Writes a table with headings, dotted keys and inline tables at random. Each comment names the path that it is about. */
function randomLayout(roll, table, path, notes) {
  const note = (about) => `# note ${notes.push(about) - 1}.`;
  const [lines, later] = [[], []];
  const put = (keys, value) => {
    const style = value instanceof Map && value.size ? roll.below(3) : 0;
    if (style === 1) value.forEach((inner, key) => put([...keys, key], inner));
    else if (style === 2)
      later.push(
        `\n[${writePath([...path, ...keys])}]  ${note([...path, ...keys])}\n${randomLayout(roll, value, [...path, ...keys], notes)}`,
      );
    else {
      const spread =
        Array.isArray(value) && roll.below(2)
          ? `[\n${value.map((it) => `  ${writeValue(it)}, # ]\n`).join("")}]`
          : writeValue(value);
      lines.push(
        `${roll.pick(["", "  "])}${writePath(keys)}${roll.pick([" = ", "=", "   = "])}${spread} ${note([...path, ...keys])}\n`,
      );
    }
  };
  table.forEach((value, key) => put([key], value));
  return [...lines, ...later].join("");
}

/** In an order of its own, and without empty tables, which dotted keys cannot keep. */
function plain(value) {
  if (!(value instanceof Map)) return writeValue(value);
  const entries = [...value].map(([key, inner]) => [key, plain(inner)]).filter(([, inner]) => inner !== "");
  return entries.length ? `{${entries.map(([key, inner]) => `${writePath([key])}=${inner}`).sort()}}` : "";
}

function withValue(table, [key, ...rest], value) {
  const next = new Map(table instanceof Map ? table : []);
  if (rest.length) return next.set(key, withValue(next.get(key), rest, value));
  if (value === undefined) next.delete(key);
  else next.set(key, value);
  return next;
}

function pathsOf(table) {
  return [...table].flatMap(([key, value]) => [
    [key],
    ...(value instanceof Map ? pathsOf(value).map((path) => [key, ...path]) : []),
  ]);
}

const overlap = (a, b) => a.every((key, index) => index >= b.length || key === b[index]);

test("an edit changes its key and no other, and keeps the other keys' lines byte for byte", () => {
  for (let seed = 1; seed <= 600; seed += 1) {
    const [roll, notes] = [dice(seed), []];
    let model = new Map(NAMES.slice(0, 4).map((name) => [name, randomValue(roll, 3)]));
    let text = `# top\n\n${randomLayout(roll, model, [], notes)}`.slice(0, roll.pick([Infinity, -1]));
    const original = text.split("\n");
    const touched = [];
    for (let step = 0; step < 6; step += 1) {
      const known = pathsOf(readDocument(text).root);
      const [action, before] = [known.length ? roll.below(4) : 0, text];
      let path = roll.pick(known) ?? [];
      if (action < 2) {
        path = [
          ...path.slice(0, action ? undefined : -1),
          ...roll.some(2, () => roll.pick(NAMES)),
          ...(action ? [] : [roll.pick(NAMES)]),
        ];
        const value = randomValue(roll, 2);
        [text, model] = [setKey(text, path, value), withValue(model, path, value)];
      } else if (action === 2) {
        [text, model] = [removeKey(text, path), withValue(model, path, undefined)];
      } else {
        const renamed = [...path.slice(0, -1), `new ${step}`];
        text = renameKey(text, path, renamed.at(-1));
        model = withValue(withValue(model, renamed, valueAt(model, path)), path, undefined);
      }
      touched.push(path);
      const story = `seed ${seed}, action ${action} at ${writePath(path)}:\n${before}\n--- became ---\n${text}`;
      assert.equal(faultIn(text), undefined, story);
      assert.equal(plain(readDocument(text).root), plain(model), story);
      const lines = new Set(text.split("\n"));
      const isSpared = (line) =>
        line === "# top" ||
        (/# note/.test(line) && !touched.some((it) => overlap(it, notes[/# note (\d+)/.exec(line)[1]])));
      assert.deepEqual(
        original.filter((line) => isSpared(line) && !lines.has(line)),
        [],
        story,
      );
    }
  }
});

test("it reads what the library reads, in every example and in rare forms", () => {
  const rare = `a = """x\\\n  y""""\n'b'."c" = '''\n#'''''\nd = 1979-05-27 07:32:00Z\n[[e.f]] # g\nh = +inf\n[[e.f]]\n[e.f.i]\nj = {\n k = 1, # }\n}\n[ e ]\nl = [ [], ]`;
  const files = readdirSync(`${ROOT}examples`, { recursive: true }).filter((name) => name.endsWith(".toml"));
  assert.ok(files.length > 10);
  for (const text of [rare, ...files.map((name) => readFileSync(`${ROOT}examples/${name}`, "utf8"))]) {
    assert.deepEqual(parse(`all = ${writeValue(readDocument(text).root)}`).all, parse(text));
  }
});

test("stages are added in their place, and inputs follow a renaming or a removal", () => {
  const plan = (middle, inputs) =>
    `# Mine.\nname = "p"\n\n[sources.in] # first\ntype = "generator"\n\n${middle}# The end.\n[sinks.out]\ninputs = ${inputs} # all\n`;
  const find = (text, name) => stagesOf(readDocument(text).root).find((stage) => stage.name === name);
  const inputs = (name) => `["in", { from = "${name}", grouping = "all" }, "${name}.rejected"]`;
  const filter = (name) => `[operators.${name}]\ntype = "filter"\ninputs = ["in"]\n\n`;
  const added = addStage(plan("", inputs("f")), "operator", "f", new Map([["type", "filter"]]), "in");
  assert.equal(added, plan(filter("f"), inputs("f")));
  const renamed = renameStage(added, find(added, "f"), "g");
  assert.equal(renamed, plan(filter("g"), inputs("g")));
  assert.equal(removeStage(renamed, find(renamed, "g")), plan("", '["in"]'));
});

test("a plan in JSON keeps its numbers and its order", () => {
  const json =
    '{"sources": {"in": {"set": {"2": 1.0, "1": 9007199254740993, "a]": ["\\u00e9\\"", true]}}}, "adapt": false}';
  assert.equal(
    tomlFromJson(json, SECTIONS),
    `adapt = false\n\n[sources.in]\nset = { 2 = 1.0, 1 = 9007199254740993, "a]" = ['é"', true] }\n`,
  );
});

const FIELDS = {
  n: "int",
  "wind speed": "int",
  not: "text",
  'a"b': "text",
  user: "text",
  end: "int",
  top: "text",
  "x.y": "text",
};
const INTEGERS = ["0", "-7", "9007199254740992", "9007199254740993"];
const WORDS = [...TEXTS, "7", "true", "x' OR 1=1 --"];
const MEANINGS = {
  "=": (x, [a]) => x === a,
  "<>": (x, [a]) => x !== a,
  ">": (x, [a]) => x > a,
  ">=": (x, [a]) => x >= a,
  "<": (x, [a]) => x < a,
  "<=": (x, [a]) => x <= a,
  BETWEEN: (x, [a, b]) => x >= a && x <= b,
  IN: (x, all) => all.includes(x),
  "NOT IN": (x, all) => !all.includes(x),
  contains: (x, [a]) => x.includes(a),
  starts_with: (x, [a]) => x.startsWith(a),
  ends_with: (x, [a]) => x.endsWith(a),
  LIKE: (x, [a]) => x.startsWith(a.slice(0, -1)),
  "NOT LIKE": (x, [a]) => !x.startsWith(a.slice(0, -1)),
  "IS NULL": () => false,
  "IS NOT NULL": () => true,
};

function randomGroup(roll, depth) {
  const rule = () => {
    const [field, type] = roll.pick(Object.entries(FIELDS));
    const [operator, { values }] = roll.pick([...OPERATORS].filter(([, { isText }]) => type === "text" || !isText));
    const pool = operator.endsWith("LIKE") ? ["it'%", "a%"] : type === "int" ? INTEGERS : WORDS;
    const length = values === Infinity ? 1 + roll.below(3) : values;
    return { field, operator, values: Array.from({ length }, () => constantFor(roll.pick(pool), operator, type)) };
  };
  const item = () => (depth > 0 && roll.below(3) === 0 ? randomGroup(roll, depth - 1) : rule());
  const items = [item(), ...roll.some(2, item)];
  return { joiner: items.length > 1 ? roll.pick(["AND", "OR"]) : "AND", items };
}

function holds(item, record) {
  if (item.items) return item.items[item.joiner === "AND" ? "every" : "some"]((inner) => holds(inner, record));
  const typed = (text) => (FIELDS[item.field] === "int" ? BigInt(text) : text);
  if (record[item.field] === null) return item.operator === "IS NULL";
  return MEANINGS[item.operator](
    typed(record[item.field]),
    item.values.map(({ text }) => typed(text)),
  );
}

test("rules come back from their SQL, and other SQL is left alone", () => {
  for (let seed = 1; seed <= 1000; seed += 1) {
    const group = randomGroup(dice(seed), 2);
    assert.deepEqual(readCondition(writeCondition(group)), group, `seed ${seed}`);
  }
  assert.equal(
    writeCondition(readCondition("a==1 or b != 'x' and c is not null")),
    "a = 1 OR (b <> 'x' AND c IS NOT NULL)",
  );
  for (const sql of [
    "a + 1 > 2",
    "a > b",
    "NOT a = 1",
    "a.b = 1",
    "a = 1 -- why",
    "a = 'x",
    "null IS NULL",
    "a > 1 b",
    "(a = 1",
    "a = 1x",
    "(".repeat(9999),
  ]) {
    assert.equal(readCondition(sql), undefined, sql);
  }
});

test("Garua takes the SQL of rules to mean what the rules say", (t) => {
  const [roll, folder] = [dice(7), mkdtempSync(`${tmpdir()}/garua-rules-`)];
  t.after(() => rmSync(folder, { recursive: true }));
  const groups = Array.from({ length: 200 }, () => randomGroup(roll, 2));
  const cell = (type) => (roll.below(8) ? roll.pick(type === "int" ? INTEGERS : WORDS) : null);
  const records = Array.from({ length: 40 }, () =>
    Object.fromEntries(Object.entries(FIELDS).map(([name, type]) => [name, cell(type)])),
  );
  writeFileSync(`${folder}/in.jsonl`, records.map((record) => `${JSON.stringify(record)}\n`).join(""));
  const set = new Map(groups.map((group, index) => [`c${index}`, writeCondition(group)]));
  const plan = `sources.in = { type = "file", path = "in.jsonl", schema = ${writeValue(new Map(Object.entries(FIELDS)))} }
    operators.rules = { type = "map", inputs = "in", set = ${writeValue(set)} }
    sinks.out = { type = "stdout", inputs = "rules" }`;
  writeFileSync(`${folder}/plan.toml`, plan);
  const output = execFileSync(BINARY, ["run", "--strict", `${folder}/plan.toml`], { encoding: "utf8", stdio: "pipe" });
  const results = output
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
  assert.equal(results.length, records.length);
  records.forEach((record, row) =>
    groups.forEach((group, index) => {
      assert.equal(
        results[row][`c${index}`] === true,
        holds(group, record),
        `${writeCondition(group)} of ${JSON.stringify(record)}`,
      );
    }),
  );
});
