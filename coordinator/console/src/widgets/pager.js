import { useState } from "../../vendor/preact.js";
import { html } from "../html.js";
import { useResource } from "../polling.js";
import { Button } from "./button.js";

const PAGE = 50;

/**
 * Pages backwards through a list that grows at its end.
 * @param {string} route
 * @param {Record<string, string | undefined>} filters
 * @param {number} everyMs
 */
export function usePager(route, filters, everyMs) {
  const [befores, setBefores] = useState(/** @type {number[]} */ ([]));
  // One more than is shown tells whether there are older ones.
  const query = Object.entries({ ...filters, limit: PAGE + 1, before: befores.at(-1) }).flatMap(([key, value]) =>
    value === undefined ? [] : [[key, String(value)]],
  );
  const { data, error, refresh } = useResource(`${route}?${new URLSearchParams(query)}`, everyMs);
  /** @type {any[] | undefined} */
  const rows = data?.toReversed().slice(0, PAGE);
  const hasOlder = data?.length > PAGE;
  const buttons =
    (hasOlder || befores.length > 0) &&
    html`
    <${Button} small icon="arrow-left" disabled=${befores.length === 0} onClick=${() => setBefores(befores.slice(0, -1))}>Newer<//>
    <${Button} small icon="arrow-right" disabled=${!hasOlder} onClick=${() => setBefores([...befores, rows?.at(-1).id])}>Older<//>`;
  return { rows, error, refresh, buttons };
}
