import { Store } from "./store.js";

/** @typedef {{parts: string[], query: URLSearchParams}} Route "#/plans/p?stage=s" has the parts "plans" and "p". */

/** @returns {Route} */
function current() {
  const [, where = "", query = ""] = /^#?([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  return { parts: where.split("/").filter(Boolean).map(decoded), query: new URLSearchParams(query) };
}

/** @param {string} part */
function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

export const route = new Store(current());
addEventListener("hashchange", () => route.set(current()));

/**
 * The address of a page: link("plans", name).
 * @param {...(string | number)} parts
 */
export function link(...parts) {
  return `#/${parts.map((part) => encodeURIComponent(part)).join("/")}`;
}

/**
 * @param {string} address as `link` gives it
 * @param {{replace?: boolean}} [options] `replace` leaves no entry in the browser's history
 */
export function go(address, { replace = false } = {}) {
  if (replace) location.replace(address);
  else location.assign(address);
}
