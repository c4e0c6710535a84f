import { Literal, writeEntries, writePath } from "./values.js";

const TOKENS = /"[^"\\]*(?:\\.[^"\\]*)*"|[\w.+-]+|[[\]{}]/g;

/**
 * A plan that was applied as JSON, in TOML. `JSON.parse` would round its numbers and reorder its keys.
 * @param {string} json that the coordinator has accepted
 * @param {string[]} sections the keys whose tables get headings
 */
export function tomlFromJson(json, sections) {
  const tokens = (json.match(TOKENS) ?? []).reverse();
  /** @returns {import("./values.js").Value} */
  const read = () => {
    const token = tokens.pop() ?? "";
    if (token.startsWith('"')) return JSON.parse(token);
    if (token !== "[" && token !== "{") return token === "true" || (token !== "false" && new Literal(token));
    const items = [];
    while (tokens.length && !"]}".includes(tokens[tokens.length - 1])) items.push(read());
    tokens.pop();
    if (token === "[") return items;
    const table = new Map();
    for (let at = 0; at < items.length; at += 2) table.set(items[at], items[at + 1]);
    return table;
  };
  const plan = /** @type {Map<string, any>} */ (read());
  const parts = [writeEntries(new Map([...plan].filter(([key]) => !sections.includes(key))))];
  for (const section of sections) {
    for (const [name, stage] of plan.get(section) ?? []) {
      parts.push([`[${writePath([section, name])}]`, ...writeEntries(stage)]);
    }
  }
  return `${parts.flatMap((lines) => lines.join("\n") || []).join("\n\n")}\n`;
}
