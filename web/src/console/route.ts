// The address after `#/`: a path that picks the page, and a query that holds the page's filters.

import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";

type Values = Record<string, string | undefined>;

export interface Route {
  path: string[];
  query: URLSearchParams;
}

/** Ids go into request paths, so a link must not be able to steer those elsewhere. */
function safeSegment(segment: string): string {
  const decoded = segment.replace(/%([2-7][\da-f])/gi, (_, hex) => String.fromCharCode(Number.parseInt(hex, 16)));
  return decoded.replace(/[^\w.@:+-]|^\.+$/g, "_");
}

export function parseRoute(hash: string): Route {
  const [, path = "", query] = hash.match(/^#?\/?([^?]*)\??(.*)$/s) ?? [];
  return { path: path.split("/").filter(Boolean).map(safeSegment), query: new URLSearchParams(query) };
}

/** An `href` within the console. Empty values are left out. */
export function link(path: string, values: Values = {}): string {
  const query = String(
    new URLSearchParams(Object.entries(values).filter((pair): pair is [string, string] => !!pair[1])),
  );
  return `#/${path}${query && `?${query}`}`;
}

export function useRoute(): Route {
  const [hash, setHash] = useState(location.hash);
  useLayoutEffect(() => {
    const update = () => setHash(location.hash);
    update();
    addEventListener("hashchange", update);
    return () => removeEventListener("hashchange", update);
  }, []);
  return parseRoute(hash);
}

/** Changes some of the query's values. "replace" adds no step for Back, which suits typing. */
function setQuery(change: Values, how: "push" | "replace" = "push") {
  const { path, query } = parseRoute(location.hash);
  const address = link(path.join("/"), { ...Object.fromEntries(query), ...change });
  if (address === location.hash) return;
  history[how === "push" ? "pushState" : "replaceState"](null, "", address);
  dispatchEvent(new HashChangeEvent("hashchange"));
}

/** A page's state in the address, so that Back, a reload and a shared link keep it. */
export function useQuery(): [URLSearchParams, typeof setQuery] {
  return [useRoute().query, setQuery];
}

/** Navigates only while the caller is still shown, so that a slow action's end throws nobody off another page. */
export function useGo(): (route: string) => void {
  const shown = useRef(true);
  const home = useRef(parseRoute(location.hash).path.join("/"));
  useEffect(
    () => () => {
      shown.current = false;
    },
    [],
  );
  return (route) => {
    if (shown.current && parseRoute(location.hash).path.join("/") === home.current) location.hash = `#/${route}`;
  };
}
