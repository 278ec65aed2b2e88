// The messages of the subprotocol tidepool.v1. docs/sockets.md describes them.

export const SUBPROTOCOL = "tidepool.v1";
export const STDIN = 0;
export const STDERR = 2;

export type Stream = "stdout" | "stderr";

export interface Exit {
  reason: "exited" | "signalled" | "time_limit" | "memory_limit" | "runner_gone" | "error";
  exitCode: number | null;
  signal: string | null;
  wallTimeMs: number | null;
  cpuTimeMs: number | null;
  memoryKb: number | null;
  message?: string;
  /** With `runner_gone`: only the lease has ended. */
  runnerHeld?: boolean;
}

export type Mode = "watch" | "write";

export interface Start {
  resumeUrl: string;
  stdinOffset: number;
  /** In seconds. */
  resumeTime?: number;
  /** These three are for a viewer that attached. */
  mode?: Mode;
  offset?: number;
  replayed?: number;
}

export type FromServer =
  | ({ type: "start" } & Start)
  | { type: "skip"; offset: number }
  | { type: "ack"; stdinOffset: number }
  | ({ type: "exit" } & Exit);

export type FromClient =
  | { type: "resize"; cols: number; rows: number }
  | { type: "signal"; signal: string }
  | { type: "eof" }
  | { type: "ack"; offset: number };

/** `url` as reached through the same host and path prefix as `base`, which is known to work. */
export function via(base: string, url: string): URL {
  const [known, wanted] = [new URL(base), new URL(url)];
  const routeStart = (path: string) => Math.max(path.lastIndexOf("/api/v1/"), 0);
  const prefix = known.pathname.slice(0, routeStart(known.pathname));
  const route = wanted.pathname.slice(routeStart(wanted.pathname));
  return new URL(`${known.protocol.replace("http", "ws")}//${known.host}${prefix}${route}${wanted.search}`);
}
