import { via } from "../terminal/protocol";
import type { Environment } from "./types";

/** The token lasts as long as the tab, and is never in a cookie, so no other site can make use of it. */
const TOKEN_KEY = "tidepool.token";
export const SIGNED_OUT = "tidepool-signed-out";

export class ApiError extends Error {
  /** 0 when the server gave no answer. */
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

export const hasStatus = (error: unknown, ...statuses: number[]) =>
  error instanceof ApiError && statuses.includes(error.status);

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export function setToken(token: string | null) {
  if (token === null) sessionStorage.removeItem(TOKEN_KEY);
  else sessionStorage.setItem(TOKEN_KEY, token);
}

/** `path` is under /api/v1. It is relative to the page, which a proxy may serve under a prefix. */
export async function request(method: string, path: string, body?: unknown, init?: RequestInit): Promise<Response> {
  const token = sessionStorage.getItem(TOKEN_KEY);
  const response = await fetch(`api/v1/${path}`, {
    method,
    body: body === undefined ? undefined : JSON.stringify(body),
    cache: "no-store",
    ...init,
    headers: {
      "content-type": "application/json",
      ...(token && { authorization: `Bearer ${token}` }),
      ...init?.headers,
    },
  }).catch(() => {
    throw new ApiError(0, "The server does not answer.");
  });
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event(SIGNED_OUT));
  const answer = await response.json().catch(() => null);
  throw new ApiError(response.status, answer?.message ?? `The server answered with status ${response.status}.`);
}

export const get = async <T>(path: string): Promise<T> => (await request("GET", path)).json();
export const post = async <T>(path: string, body?: unknown): Promise<T> => (await request("POST", path, body)).json();

export async function listEnvironments(): Promise<Environment[]> {
  const { executionEnvironments } = await get<{ executionEnvironments: Environment[] }>("execution-environments");
  return executionEnvironments.sort((a, b) => a.id - b.id);
}

export const nameOf = (environment: Environment) => environment.name ?? `Environment ${environment.id}`;

/** The socket's URL on the console's own origin, the only one that its policy lets it reach. */
export async function socketUrl(path: string, body: object): Promise<string> {
  const { websocketUrl } = await post<{ websocketUrl: string }>(path, body);
  return via(new URL("api/v1/", location.href).href, websocketUrl).href;
}
