import { useLayoutEffect, useRef, useState } from "../../vendor/preact.js";

/**
 * The size of the element that gets the ref; 0 until it is laid out.
 * @returns {[import("../../vendor/preact.js").RefObject<HTMLDivElement>, {width: number, height: number}]}
 */
export function useSize() {
  const element = useRef(/** @type {HTMLDivElement | null} */ (null));
  const [size, setSize] = useState({ width: 0, height: 0 });
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([{ contentRect }]) =>
      setSize({ width: Math.floor(contentRect.width), height: Math.floor(contentRect.height) }),
    );
    if (element.current) observer.observe(element.current);
    return () => observer.disconnect();
  }, []);
  return [element, size];
}
