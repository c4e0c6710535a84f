// An operation in words, and following one that the user has begun.

import { ApiError, get, messageOf, path } from "./api.js";
import { bytes, duration, plural } from "./format.js";
import { html } from "./html.js";
import { dismiss, isShown, toast } from "./widgets/toast.js";
import { Words } from "./widgets/words.js";

/** @typedef {import("./types.js").Operation} Operation */

const POLL_MS = 400;

/** @param {Operation} operation */
export function hasEnded({ state }) {
  return state !== "queued" && state !== "running";
}

/** @param {Operation} operation */
export function purposeOf({ kind, stage, instance, from, to, parallelism = 0, version, node }) {
  switch (kind) {
    case "migrate":
      return `Move \`${stage}\` ${instance}${from ? ` from \`${from}\`` : ""} to \`${to}\``;
    case "scale":
      return `Scale \`${stage}\` to ${plural(parallelism, "instance")}`;
    case "regroup":
      return `Give key groups of \`${stage}\` to instance ${instance}`;
    case "change":
      return `Change to version ${version}`;
    default:
      return `Drain \`${node}\``;
  }
}

/** @param {Operation} operation */
export function outcomeOf({ error, state_bytes, pause_ms, moved, stayed = [], more_stayed = 0 }) {
  const reasons = [...new Set(stayed.map(({ reason }) => reason))].slice(0, 3).join("; ");
  const parts = [
    error,
    state_bytes !== undefined && `${bytes(state_bytes)} of state copied`,
    pause_ms !== undefined && `paused for ${duration(pause_ms)}`,
    moved !== undefined && `${plural(moved, "instance")} moved`,
    stayed.length > 0 && `${stayed.length + more_stayed} stayed: ${reasons}`,
  ];
  return parts.filter(Boolean).join(", ");
}

/**
 * Shows its progress and then its outcome in a toast, whichever page is open by then.
 * @param {Operation} operation
 */
export async function follow(operation) {
  const words = (/** @type {import("./html.js").Children} */ detail) =>
    html`<strong><${Words} text=${purposeOf(operation)} /></strong><div class="muted">${detail}</div>`;
  const progress = () =>
    words(
      operation.state === "queued"
        ? "Waiting for its turn"
        : html`<progress aria-label="Progress" ...${operation.progress === undefined ? {} : { value: operation.progress }} />`,
    );

  const id = toast(progress(), "busy");
  while (!hasEnded(operation)) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    try {
      operation = await get(path`/v1/operations/${operation.id}`);
    } catch (error) {
      // An operation outlasts a restart of the coordinator.
      if (error instanceof ApiError && (error.status === 0 || error.status >= 500)) continue;
      if (error instanceof ApiError && error.status === 401) dismiss(id);
      else toast(words(messageOf(error)), "bad", id);
      return;
    }
    if (isShown(id)) toast(progress(), "busy", id);
  }
  const isDone = operation.state === "done";
  const verdict = isDone ? "Done" : operation.state === "failed" ? "Failed" : "Cancelled";
  const text = [verdict, outcomeOf(operation)].filter(Boolean).join(": ");
  toast(words(html`<${Words} text=${text} />`), !isDone ? "bad" : operation.stayed?.length ? "warn" : "good", id);
}
