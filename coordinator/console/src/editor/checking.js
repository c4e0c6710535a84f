import { useEffect, useRef, useState } from "../../vendor/preact.js";
import { ApiError, request } from "../api.js";

/** @typedef {import("./types.js").Mistake} Mistake */

const QUIET_MS = 250;
const RETRY_MS = 3000;

/**
 * Has the coordinator check a text once it rests. A check may read files, so only one is under way at a time.
 * @param {string | null} text null checks nothing
 * @returns {{text?: string, check?: import("./types.js").Check}} the latest answer, which may be for an earlier text
 */
export function useCheck(text) {
  const [answer, setAnswer] = useState(/** @type {ReturnType<typeof useCheck>} */ ({}));
  const underWay = useRef(Promise.resolve());
  useEffect(() => {
    let isWanted = text !== null;
    const ask = async () => {
      if (!isWanted || text === null) return;
      try {
        setAnswer({ text, check: (await request("POST", "/v1/check", { plan: text })).body });
      } catch (error) {
        if (!(error instanceof ApiError)) throw error;
        if (error.status === 0 || error.status >= 500) askAfter(RETRY_MS);
        else setAnswer({ text, check: { problem: { cause: error.message }, notes: [], stages: [] } });
      }
    };
    const askAfter = (/** @type {number} */ ms) =>
      setTimeout(() => (underWay.current = underWay.current.then(ask)), ms);
    askAfter(QUIET_MS);
    return () => void (isWanted = false);
  }, [text]);
  return answer;
}

/**
 * @param {import("./types.js").Check | undefined} check
 * @returns {Mistake[]} one for each stage that has any, and the plan's own
 */
export function mistakesIn(check) {
  const ofStages = check?.stages.flatMap(({ problem }) => problem ?? []) ?? [];
  const first = check?.problem;
  return first ? [first, ...ofStages.filter(({ stage }) => stage !== first.stage)] : ofStages;
}

/**
 * @param {Mistake} mistake
 * @returns {string | undefined} the key that it is about, even one that is missing
 */
export function keyOf({ key, cause }) {
  const missing = /^the key `(.+)` is missing$/.exec(cause)?.[1];
  return [key, missing].filter(Boolean).join(".") || undefined;
}
