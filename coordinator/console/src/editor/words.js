import { capitalised } from "../format.js";
import { html } from "../html.js";
import { Words } from "../widgets/words.js";

/** @param {{text: string}} props the coordinator's words, which begin in lower case */
export function Sentence({ text }) {
  return html`<${Words} text=${capitalised(text)} />`;
}

/** @param {import("./types.js").Mistake} mistake */
export function describe({ cause, fix }) {
  return fix ? `${cause}; ${fix}` : cause;
}
