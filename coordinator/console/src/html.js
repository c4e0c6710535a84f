import { h, htm } from "../vendor/preact.js";

/** @typedef {import("../vendor/preact.js").ComponentChildren} Children */

/** Makes elements from a template. What is put into it becomes text or a property, never markup. */
export const html = htm.bind(h);
