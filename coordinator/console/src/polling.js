import { useEffect, useRef, useState } from "../vendor/preact.js";
import { ApiError, get, getAll, unreachableSince } from "./api.js";

const RETRY_MS = 2000;

/**
 * @template T
 * @typedef {object} Resource
 * @property {T | undefined} data the latest answer; it is kept while the coordinator is unreachable
 * @property {ApiError | undefined} error why the latest request failed
 * @property {() => Promise<void>} refresh asks again at once, and settles with the answer
 */

/**
 * Keeps what a route gives. One request is under way at a time, and none while the tab is hidden.
 * @param {string | null} url null asks for nothing
 * @param {number} [everyMs] without it, the route is read once
 * @param {(url: string, signal: AbortSignal) => Promise<any>} [read]
 * @returns {Resource<any>}
 */
export function useResource(url, everyMs, read = get) {
  const [held, hold] = useState(/** @type {{url: string | null, data?: unknown, error?: ApiError}} */ ({ url }));
  const askNow = useRef(async () => {});

  useEffect(() => {
    if (url === null) return undefined;
    let timer = 0;
    let asking = new AbortController();
    const ask = async () => {
      clearTimeout(timer);
      asking.abort();
      const { signal } = (asking = new AbortController());
      let waitMs = everyMs;
      try {
        const data = await read(url, signal);
        if (signal.aborted) return;
        hold({ url, data });
      } catch (error) {
        if (signal.aborted) return;
        if (!(error instanceof ApiError)) throw error;
        const passing = error.status === 0 || error.status >= 500;
        hold((before) => ({ url, error, data: passing && before.url === url ? before.data : undefined }));
        if (passing || unreachableSince.value !== null) waitMs = RETRY_MS;
      }
      if (waitMs !== undefined) askAfter(waitMs);
    };
    const askAfter = (/** @type {number} */ waitMs) => {
      timer = setTimeout(() => (document.hidden ? askAfter(500) : ask()), waitMs);
    };
    askNow.current = ask;
    ask();
    return () => {
      askNow.current = async () => {};
      clearTimeout(timer);
      asking.abort();
    };
  }, [url, everyMs]);

  const { data, error } = held.url === url ? held : {};
  return { data, error, refresh: () => askNow.current() };
}

/**
 * Keeps all the pages of a list.
 * @param {string | null} url
 * @param {number} [everyMs]
 * @returns {Resource<any[]>}
 */
export function useList(url, everyMs) {
  return useResource(url, everyMs, getAll);
}
