import { useEffect, useRef, useState } from "preact/hooks";
import { subscribe } from "./events";
import type { ServerEvent } from "./types";

const POLL_MS = 5000;
/** However busy the server is, a page asks no more often than this. */
const PAUSE_MS = 500;

export interface Loaded<T> {
  data?: T;
  error?: unknown;
  reload(): void;
}

/** Loads anew when `key` changes. With `kinds`, it also keeps up with events of those kinds, and polls. */
export function useLoad<T>(key: string, load: () => Promise<T>, kinds?: ServerEvent["type"][]): Loaded<T> {
  const [state, setState] = useState<{ key: string; data?: T; error?: unknown }>({ key });
  const reload = useRef(() => {});
  const watched = kinds?.join();
  // biome-ignore lint/correctness/useExhaustiveDependencies: `key` stands for `load`
  useEffect(() => {
    let [active, busy, stale] = [true, false, false];
    const refresh = async () => {
      stale = true;
      if (busy) return;
      busy = true;
      while (stale && active) {
        stale = false;
        const outcome = await load().then(
          (data) => ({ data, error: undefined }),
          (error) => ({ error }),
        );
        if (active) setState((old) => ({ ...(old.key === key && old), key, ...outcome }));
        await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
      }
      busy = false;
    };
    reload.current = refresh;
    refresh();
    const unsubscribe = subscribe(({ type }) => kinds && (type === "missed" || kinds.includes(type)) && refresh());
    const poll = setInterval(() => kinds && !document.hidden && refresh(), POLL_MS);
    return () => {
      active = false;
      unsubscribe();
      clearInterval(poll);
    };
  }, [key, watched]);
  return { ...(state.key === key && state), reload: () => reload.current() };
}

export interface Action {
  busy: boolean;
  error?: unknown;
  run(work: () => Promise<unknown>): Promise<void>;
}

/** Runs one piece of work at a time, and keeps its error for showing. */
export function useAction(after?: () => void): Action {
  const [state, setState] = useState<{ busy: boolean; error?: unknown }>({ busy: false });
  const running = useRef(false);
  const run = async (work: () => Promise<unknown>) => {
    if (running.current) return;
    running.current = true;
    setState({ busy: true });
    const error = await work().then(
      () => undefined,
      (error) => error,
    );
    running.current = false;
    setState({ busy: false, error });
    after?.();
  };
  return { ...state, run };
}
