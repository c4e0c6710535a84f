import { useEffect, useState } from "../vendor/preact.js";
import { path } from "./api.js";
import { parseJson } from "./json.js";
import { useResource } from "./polling.js";

/** @typedef {import("./types.js").ClusterEvent} ClusterEvent */

const RECONNECT_MS = 2000;

/**
 * The latest events, newest first, and each further one as it happens.
 * @param {number} limit how many are kept
 * @param {string} [plan]
 * @returns {ClusterEvent[] | undefined}
 */
export function useEvents(limit, plan) {
  const filter = plan === undefined ? "" : path`&plan=${plan}`;
  /** @type {ClusterEvent[] | undefined} */
  const past = useResource(`/v1/events?limit=${limit}${filter}`).data;
  const [fresh, setFresh] = useState({ past, events: /** @type {ClusterEvent[]} */ ([]) });

  useEffect(() => {
    if (!past) return undefined;
    let after = past.at(-1)?.id ?? 0;
    let events = /** @type {ClusterEvent[]} */ ([]);
    let timer = 0;
    /** @type {EventSource | undefined} */
    let source;
    const close = () => {
      clearTimeout(timer);
      source?.close();
    };
    // A browser has six connections to a host for all its tabs, so a hidden tab gives its own up.
    const open = () => {
      close();
      if (document.hidden) return;
      source = new EventSource(`./v1/events/live?after=${after}${filter}`);
      source.onmessage = ({ data }) => {
        const event = parseJson(data);
        after = event.id;
        events = [event, ...events].slice(0, limit);
        setFresh({ past, events });
      };
      // It would try again by itself, but not after a refusal.
      source.onerror = () => {
        close();
        timer = setTimeout(open, RECONNECT_MS);
      };
    };
    open();
    document.addEventListener("visibilitychange", open);
    return () => {
      close();
      document.removeEventListener("visibilitychange", open);
    };
  }, [past]);

  return past && [...(fresh.past === past ? fresh.events : []), ...past.toReversed()].slice(0, limit);
}
