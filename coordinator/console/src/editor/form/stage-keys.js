import { html } from "../../html.js";
import { Fold, Keys, UnknownKeys } from "./keys.js";

/** So many of a type's keys are in view, beside those that it needs. */
const KEYS_SHOWN = 5;
/** The keys of a role that say what a stage does. The others say where and how it runs. */
const OWN_KEYS = ["rate", "time"];
/** The canvas and the head of the form have these. */
const ELSEWHERE = ["type", "inputs"];

/**
 * All the keys of a stage.
 * @param {{form: import("./keys.js").Form, type: import("../types.js").StageType, catalog: import("../types.js").StageTypes}} props
 */
export function StageKeys({ form, type, catalog }) {
  const shared = catalog[`${type.role}_keys`].filter(({ name }) => !ELSEWHERE.includes(name));
  const own = OWN_KEYS.flatMap((name) => shared.find((key) => key.name === name) ?? []);
  const running = shared.filter((key) => !own.includes(key));
  return html`<${UnknownKeys} form=${form} known=${[...ELSEWHERE, ...[...type.keys, ...shared].map(({ name }) => name)]} />
    <${Keys} form=${form} keys=${type.keys} shown=${KEYS_SHOWN} />
    <${Keys} form=${form} keys=${own} />
    <${Fold} title="Placement and scale" form=${form} paths=${running.map(({ name }) => [name])}>
      <${Keys} form=${form} keys=${running} />
    <//>`;
}
