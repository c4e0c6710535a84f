// A plan's stages and connections, and the changes to its text that add, connect, rename and remove them.
import { readDocument } from "./toml/document.js";
import { addSection, removeKey, renameKey, setKey } from "./toml/edits.js";
import { listOf, valueAt } from "./toml/values.js";

/**
 * @typedef {import("./toml/values.js").Value} Value
 * @typedef {import("./toml/values.js").Table} Table
 * @typedef {import("./types.js").Role} Role
 * @typedef {object} Stage
 * @property {string} name
 * @property {Role} role
 * @property {string} type
 * @property {string[]} path
 * @property {Table} table
 * @property {string[]} inputs each an output: a stage's name, with or without ".rejected"
 */

/** @type {Role[]} */
export const ROLES = ["source", "operator", "sink"];
export const SECTIONS = ROLES.map((role) => `${role}s`);
export const REJECTED = ".rejected";
export const NAME_PATTERN = "[A-Za-z0-9_\\-]{1,63}";
export const NAME_RULE = "Up to 63 letters, digits, - and _.";

/**
 * Of several with one name, it gives the first.
 * @param {Table} plan
 * @returns {Stage[]}
 */
export function stagesOf(plan) {
  const stages = new Map();
  for (const role of ROLES) {
    const section = plan.get(`${role}s`);
    for (const [name, table] of section instanceof Map ? section : []) {
      if (!(table instanceof Map) || stages.has(name)) continue;
      const type = table.get("type");
      const inputs = listOf(table.get("inputs")).flatMap((input) => outputIn(input) ?? []);
      const path = [`${role}s`, name];
      stages.set(name, { name, role, type: typeof type === "string" ? type : "", path, table, inputs });
    }
  }
  return [...stages.values()];
}

/** @param {string} output */
export function senderOf(output) {
  return output.endsWith(REJECTED) ? output.slice(0, -REJECTED.length) : output;
}

/** @param {string} name */
export function isName(name) {
  return new RegExp(`^${NAME_PATTERN}$`).test(name);
}

/**
 * @param {string} wanted
 * @param {string[]} taken
 */
export function freeName(wanted, taken) {
  let name = wanted;
  for (let number = 2; taken.includes(name); number += 1) name = `${wanted.slice(0, 58)}_${number}`;
  return name;
}

/**
 * @param {Stage[]} stages
 * @param {Stage} receiver
 * @returns {string[]} the outputs that it could take too, without making a cycle
 */
export function outputsFor(stages, receiver) {
  if (receiver.role === "source") return [];
  const after = new Set([receiver.name]);
  for (const name of after) {
    for (const stage of stages) if (stage.inputs.some((input) => senderOf(input) === name)) after.add(stage.name);
  }
  const senders = stages.filter(({ name }) => !after.has(name));
  const main = senders.filter(({ role }) => role !== "sink").map(({ name }) => name);
  return [...main, ...senders.map(({ name }) => name + REJECTED)].filter((it) => !receiver.inputs.includes(it));
}

/**
 * @param {string} text
 * @param {Role} role
 * @param {string} name
 * @param {Table} settings with its `type`
 * @param {string} [input]
 */
export function addStage(text, role, name, settings, input) {
  /** @type {Table} */
  const table = new Map([["type", settings.get("type") ?? ""]]);
  if (role !== "source") table.set("inputs", input ? [input] : []);
  const later = SECTIONS.slice(ROLES.indexOf(role) + 1);
  return addSection(text, [`${role}s`, name], new Map([...table, ...settings]), later);
}

/**
 * @param {string} text
 * @param {string} output
 * @param {Stage} receiver
 */
export function connect(text, output, receiver) {
  return changeInputs(text, receiver, (inputs) => [...inputs, output]);
}

/**
 * @param {string} text
 * @param {string} output
 * @param {Stage} receiver
 */
export function disconnect(text, output, receiver) {
  return changeInputs(text, receiver, (inputs) => inputs.filter((input) => outputIn(input) !== output));
}

/**
 * @param {string} text
 * @param {Stage} stage
 */
export function removeStage(text, stage) {
  const others = (/** @type {Value[]} */ inputs) => inputs.filter((input) => !isFrom(input, stage));
  return changeReceivers(removeKey(text, stage.path), stage, others);
}

/**
 * @param {string} text
 * @param {Stage} stage
 * @param {string} name
 */
export function renameStage(text, stage, name) {
  const renamed = (/** @type {Value} */ input) => {
    if (!isFrom(input, stage)) return input;
    const output = outputIn(input) === stage.name ? name : name + REJECTED;
    return input instanceof Map ? new Map(input).set("from", output) : output;
  };
  return changeReceivers(renameKey(text, stage.path, name), stage, (inputs) => inputs.map(renamed));
}

/** @param {Value} input */
function outputIn(input) {
  const output = input instanceof Map ? input.get("from") : input;
  return typeof output === "string" ? output : undefined;
}

/**
 * @param {Value} input
 * @param {Stage} sender
 */
function isFrom(input, sender) {
  return senderOf(outputIn(input) ?? "") === sender.name;
}

/**
 * @param {string} text
 * @param {Stage} receiver
 * @param {(inputs: Value[]) => Value[]} change
 */
function changeInputs(text, receiver, change) {
  const path = [...receiver.path, "inputs"];
  return setKey(text, path, change(listOf(valueAt(readDocument(text).root, path))));
}

/**
 * @param {string} text
 * @param {Stage} sender
 * @param {(inputs: Value[]) => Value[]} change
 */
function changeReceivers(text, sender, change) {
  return stagesOf(readDocument(text).root)
    .filter(({ inputs }) => inputs.some((input) => senderOf(input) === sender.name))
    .reduce((text, receiver) => changeInputs(text, receiver, change), text);
}
