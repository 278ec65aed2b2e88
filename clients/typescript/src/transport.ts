// Sends requests, and repeats them where that is safe.

import { setTimeout as sleep } from "node:timers/promises";
import createClient, { type Client as Api } from "openapi-fetch";
import { ApiError, Unreachable } from "./errors.js";
import type { Routes, Schemas } from "./types.js";

const DEFAULT_URL = "http://127.0.0.1:7200";
export const ANSWER_TIMEOUT_MS = 60_000;
/** The server has done nothing with a request that gets one of these. */
export const REFUSED_FOR_NOW = [408, 429, 503];
/** A proxy gives these when it has lost the answer. */
const ANSWER_LOST = [502, 504];
/** With these codes, a request has not left this machine. */
const NEVER_SENT = ["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN", "UND_ERR_CONNECT_TIMEOUT"];

export interface Options {
  /** By default TIDEPOOL_URL, or else http://127.0.0.1:7200. */
  url?: string;
  /** By default TIDEPOOL_TOKEN. */
  token?: string;
  /** Seconds after its first failure for which a request is tried again. By default 30. */
  retryFor?: number;
  /** Seconds between the signs of life of a lease from `lease`, and on a silent terminal. By default 30. */
  heartbeat?: number;
}

export interface Abortable {
  signal?: AbortSignal;
}

interface Policy extends Abortable {
  /** Whether it may be carried out twice. If not, it is sent again only if the server cannot have acted on it. */
  repeatable?: boolean;
  retry?: boolean;
}

type Call<T> = (signal?: AbortSignal) => Promise<{ data?: T; error?: unknown; response: Response }>;

/** The milliseconds to wait after so many failures in a row, with jitter. */
export function backoff(failures: number): number {
  return Math.min(50 * 2 ** failures, 2000) * (0.5 + Math.random() / 2);
}

/** Whether a request that may be repeated could succeed later. */
export function isTransient(error: unknown): boolean {
  if (error instanceof ApiError) return REFUSED_FOR_NOW.includes(error.status) || ANSWER_LOST.includes(error.status);
  return error instanceof Unreachable;
}

/** The parameters for a route with an id. Quoting cannot keep dots from changing the path. */
export function byId(id: string) {
  if (["", ".", ".."].includes(id)) throw new TypeError(`"${id}" is no id`);
  return { path: { id } };
}

export class Transport {
  readonly api: Api<Routes>;
  readonly url: string;
  readonly heartbeatMs: number;
  readonly retryMs: number;

  constructor({ url, token, retryFor = 30, heartbeat = 30 }: Options) {
    const given = (url || process.env.TIDEPOOL_URL)?.trim() || DEFAULT_URL;
    if (!/^https?:\/\//i.test(given) || !URL.canParse(given)) {
      throw new TypeError(`the server's URL must start with http:// or https:// and name a host: ${given}`);
    }
    const secret = (token || process.env.TIDEPOOL_TOKEN)?.trim();
    // The complaint of `fetch` would quote the token.
    if (secret && /[^ -~]/.test(secret)) throw new TypeError("the token must be one line of ASCII");
    this.url = given.replace(/(\/api\/v1)?\/*$/, "");
    this.heartbeatMs = heartbeat * 1000;
    this.retryMs = retryFor * 1000;
    const headers = secret ? { authorization: `Bearer ${secret}` } : {};
    const bodySerializer = (body: unknown) => (body instanceof Uint8Array ? body : JSON.stringify(body));
    this.api = createClient<Routes>({ baseUrl: this.url, headers, bodySerializer, redirect: "manual" });
  }

  /** Makes a call until it succeeds, is refused for good, or has failed for `retryFor` seconds. */
  async send<T>(call: Call<T>, { repeatable = true, retry = true, signal }: Policy = {}): Promise<T> {
    let deadline: number | undefined;
    for (let failures = 1; ; failures++) {
      const attempt = await this.#attempt(call, repeatable, signal);
      if ("data" in attempt) return attempt.data;
      const delay = backoff(failures) + attempt.retryAfterMs;
      deadline ??= performance.now() + this.retryMs;
      const isSafe = attempt.hadNoEffect || (repeatable && isTransient(attempt.error));
      if (!retry || !isSafe || performance.now() + delay > deadline) throw attempt.error;
      await sleep(delay, undefined, { signal }).catch(() => signal?.throwIfAborted());
    }
  }

  async #attempt<T>(call: Call<T>, repeatable: boolean, signal?: AbortSignal): Promise<{ data: T } | Failed> {
    // What cannot be sent again is given all the time that it takes.
    const timeout = new AbortController();
    const timer = repeatable ? setTimeout(() => timeout.abort(), ANSWER_TIMEOUT_MS) : undefined;
    try {
      const { data, error, response } = await call(signal ? AbortSignal.any([signal, timeout.signal]) : timeout.signal);
      if (response.ok) return { data: data as T };
      const body = isErrorBody(error) ? error : { message: response.statusText || "the answer is not Tidepool's" };
      return {
        error: new ApiError(response.status, body),
        hadNoEffect: REFUSED_FOR_NOW.includes(response.status),
        retryAfterMs: Number(response.headers.get("retry-after")) * 1000 || 0,
      };
    } catch (thrown) {
      signal?.throwIfAborted();
      // `fetch` gives a network's failure as the cause. An error without one is the caller's mistake.
      const cause = timeout.signal.aborted ? new Error("it took too long") : (thrown as Error).cause;
      if (!(cause instanceof Error)) throw thrown;
      const code = (cause as NodeJS.ErrnoException).code ?? "";
      const error = new Unreachable(`no answer from ${this.url}: ${cause.message || code}`, { cause });
      return { error, hadNoEffect: NEVER_SENT.includes(code), retryAfterMs: 0 };
    } finally {
      clearTimeout(timer);
    }
  }
}

interface Failed {
  error: ApiError | Unreachable;
  hadNoEffect: boolean;
  retryAfterMs: number;
}

function isErrorBody(body: unknown): body is Schemas["Error"] {
  return typeof (body as Partial<Schemas["Error"]> | undefined)?.message === "string";
}
