// What the coordinator tells the editor; /openapi.json describes each member.

/**
 * @typedef {"source" | "operator" | "sink"} Role
 *
 * @typedef {object} Key
 * @property {string} name
 * @property {string} kind
 * @property {"optional" | "required" | "alternative"} need
 * @property {string} example
 * @property {string | null} default
 * @property {string} help
 * @property {string[]} choices
 * @property {Key[]} keys
 * @property {{key: string, words: string[]} | null} only_with
 *
 * @typedef {{name: string, role: Role, summary: string, keys: Key[]}} StageType
 * @typedef {{types: StageType[], plan_keys: Key[], field_types: string[]} & Record<`${Role}_keys`, Key[]>} StageTypes
 *
 * @typedef {{name: string, type: string}} Field
 * @typedef {{cause: string, line?: number | null, stage?: string | null, key?: string | null, fix?: string | null}} Mistake
 * @typedef {{name: string, takes: Field[], emits: Field[] | null, problem: Mistake | null}} CheckedStage
 * @typedef {{problem: Mistake | null, notes: string[], stages: CheckedStage[]}} Check
 *
 * @typedef {object} SavedStage
 * @property {string} name
 * @property {"source" | "sink"} role
 * @property {string} type
 * @property {string} text
 * @property {string} description
 * @property {string} created_at
 * @property {string} created_by
 * @property {string} updated_at
 * @property {string} updated_by
 * @property {string} etag
 * @property {{plan: string, stage: string, state: string, connection: string | null}[]} uses
 */

/** @type {Record<Role, string>} */
export const ROLE_ICONS = { source: "log-in", operator: "workflow", sink: "log-out" };

/**
 * @param {StageTypes} catalog
 * @param {Role} role
 * @param {unknown} name
 */
export function findType(catalog, role, name) {
  return catalog.types.find((type) => type.role === role && type.name === name);
}
