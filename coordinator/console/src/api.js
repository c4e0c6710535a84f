import { capitalised } from "./format.js";
import { parseJson, writeJson } from "./json.js";
import { Store } from "./store.js";

/**
 * @typedef {"viewer" | "operator" | "admin"} Role
 * @typedef {{name: string, role: Role, via: string, has_account: boolean, csrf_token: string | null}} Caller
 * @typedef {{status: number, title?: string, detail?: string, line?: number, stage?: string, key?: string, fix?: string}} Problem
 * @typedef {object} Options
 * @property {unknown} [json] the body
 * @property {string} [plan] the body, if it is a plan's text: TOML, unless `headers` has another Content-Type
 * @property {Record<string, string>} [headers]
 * @property {AbortSignal} [signal]
 */

/** A change to a plan is answered within 30 s. */
const CHANGE_TIMEOUT_MS = 60_000;
const READ_TIMEOUT_MS = 8_000;

/** Who is signed in: null if nobody is, and undefined until that is known. */
export const caller = new Store(/** @type {Caller | null | undefined} */ (undefined));

/** Since when the coordinator has not answered, in ms since the epoch; null while it does. */
export const unreachableSince = new Store(/** @type {number | null} */ (null));

/** A request that was refused, or with status 0, one that got no answer. */
export class ApiError extends Error {
  /** @param {Problem} problem */
  constructor(problem) {
    super(problem.detail ?? problem.title ?? `The coordinator answered with ${problem.status}.`);
    this.status = problem.status;
    this.problem = problem;
  }
}

/**
 * A template tag that escapes what is put into a path or a query: path`/v1/plans/${name}`.
 * @param {TemplateStringsArray} parts
 * @param {...(string | number)} values
 */
export function path(parts, ...values) {
  return String.raw({ raw: parts }, ...values.map((value) => encodeURIComponent(value)));
}

/**
 * @param {string} method
 * @param {string} url from the API's root, as in "/v1/nodes"
 * @param {Options} [options]
 * @returns {Promise<{status: number, headers: Headers, body: any}>} the body is parsed JSON, a Blob for an image, text, or null
 * @throws {ApiError}
 */
export async function request(method, url, { json, plan, headers = {}, signal } = {}) {
  const asker = caller.value;
  const sent = new Headers(headers);
  if (method !== "GET" && asker?.csrf_token) sent.set("X-CSRF-Token", asker.csrf_token);
  if (json !== undefined) sent.set("Content-Type", "application/json");
  if (plan !== undefined && !sent.has("Content-Type")) sent.set("Content-Type", "application/toml");
  const timeout = AbortSignal.timeout(method === "GET" ? READ_TIMEOUT_MS : CHANGE_TIMEOUT_MS);

  let response, body;
  try {
    response = await fetch(`.${url}`, {
      method,
      headers: sent,
      body: json === undefined ? plan : writeJson(json),
      cache: "no-store",
      signal: signal ? AbortSignal.any([signal, timeout]) : timeout,
    });
    body = await bodyOf(response);
  } catch (error) {
    if (signal?.aborted) throw error;
    throw noAnswer(method);
  }
  // A reverse proxy says this for a coordinator that it cannot reach.
  if (response.status === 502 || response.status === 504) throw noAnswer(method);
  if (method === "GET" && response.status === 503) unreachableSince.set(unreachableSince.value ?? Date.now());
  else unreachableSince.set(null);

  if (response.ok) return { status: response.status, headers: response.headers, body };
  if (response.status === 401 && url.startsWith("/v1/") && caller.value === asker) caller.set(null);
  throw new ApiError({ ...(typeof body === "object" ? body : {}), status: response.status });
}

/** @param {Response} response */
async function bodyOf(response) {
  const type = response.headers.get("Content-Type") ?? "";
  if (type.startsWith("image/")) return response.blob();
  const text = await response.text();
  if (text === "") return null;
  return type.includes("json") ? parseJson(text) : text;
}

/** @param {string} method */
function noAnswer(method) {
  unreachableSince.set(unreachableSince.value ?? Date.now());
  const doubt = method === "GET" ? "" : " It may or may not have done what you asked.";
  return new ApiError({ status: 0, detail: `The coordinator did not answer.${doubt}` });
}

/**
 * @param {string} url
 * @param {AbortSignal} [signal]
 * @returns {Promise<any>} the answer's body
 */
export async function get(url, signal) {
  return (await request("GET", url, { signal })).body;
}

/**
 * Reads a list to its last page.
 * @param {string} url
 * @param {AbortSignal} [signal]
 * @returns {Promise<any[]>}
 */
export async function getAll(url, signal) {
  const items = [];
  for (let next = /** @type {string | undefined} */ (url); next;) {
    const { headers, body } = await request("GET", next, { signal });
    items.push(...body);
    next = /<(\/[^>]*)>;\s*rel="next"/.exec(headers.get("Link") ?? "")?.[1];
  }
  return items;
}

/**
 * @param {"POST" | "PUT" | "PATCH" | "DELETE"} method
 * @param {string} url
 * @param {unknown} [json]
 * @returns {Promise<any>} the answer's body
 */
export async function send(method, url, json) {
  return (await request(method, url, { json })).body;
}

/** @param {unknown} error */
export function messageOf(error) {
  return capitalised(error instanceof Error ? error.message : String(error));
}
