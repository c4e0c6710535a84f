import { caller } from "./api.js";

/** @type {import("./api.js").Role[]} From the lowest. */
export const ROLES = ["viewer", "operator", "admin"];

/**
 * Whether the user has this role or a higher one. It only decides what is shown; the coordinator decides what is done.
 * @param {import("./api.js").Role} role
 */
export function can(role) {
  return caller.value != null && ROLES.indexOf(caller.value.role) >= ROLES.indexOf(role);
}
