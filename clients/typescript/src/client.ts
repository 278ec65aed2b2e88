// Grades runs and leases runners.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { Client as Api } from "openapi-fetch";
import { NoGrade } from "./errors.js";
import { Lease } from "./lease.js";
import { type Abortable, byId, isTransient, type Options, Transport } from "./transport.js";
import type { ClaimRequest, Routes, Run, RunRequest } from "./types.js";

/** A lease from `lease` ends by itself after this many missed heartbeats. */
const MISSED_HEARTBEATS = 4;
/** The pause before a run is asked for again, after the wait for it was cut. */
const POLL_PAUSE_MS = 250;

export interface GradeOptions extends Abortable {
  /** Names the run, so that a repeat from another process finds it too. By default it is random. */
  idempotencyKey?: string;
}

/** A client of one server. */
export class Client {
  /** Every route of the OpenAPI document, typed. It retries nothing, and returns a refusal instead of throwing it. */
  readonly api: Api<Routes>;
  readonly #transport: Transport;

  constructor(options: Options = {}) {
    this.#transport = new Transport(options);
    this.api = this.#transport.api;
  }

  /** Submits a run and waits for its grade. */
  async grade(request: RunRequest, options: GradeOptions = {}): Promise<Run> {
    return this.wait(await this.submit(request, options), options);
  }

  /** Queues a run and returns its id. However often the request must be sent, it makes one run. */
  async submit(body: RunRequest, { idempotencyKey = randomUUID(), signal }: GradeOptions = {}): Promise<string> {
    const params = { header: { "Idempotency-Key": idempotencyKey } };
    const post = (signal?: AbortSignal) => this.api.POST("/api/v1/runs", { params, body, signal });
    return (await this.#transport.send(post, { signal })).id;
  }

  /** Returns the run once it is graded. Throws `NoGrade` if it failed or was cancelled. */
  async wait(id: string, { signal }: Abortable = {}): Promise<Run> {
    const get = (wait: boolean) => (signal?: AbortSignal) =>
      this.api.GET("/api/v1/runs/{id}", { params: { ...byId(id), query: { wait } }, signal });
    for (;;) {
      const run = await this.#transport.send(get(true), { retry: false, signal }).catch((error) => {
        if (!isTransient(error)) throw error;
        // A long wait may be cut any number of times. Only a server that gives no quick answer either is gone.
        return this.#transport.send(get(false), { signal });
      });
      if (run.status === "done") return run;
      if (run.status !== "queued" && run.status !== "running") throw new NoGrade(run);
      await sleep(POLL_PAUSE_MS);
    }
  }

  /**
   * Leases a runner, which `await using` gives back however its block ends.
   * Without an `inactivityTimeout`, heartbeats keep the lease, so that it also ends if this process is killed.
   */
  async lease(request: ClaimRequest, options: Abortable = {}): Promise<Lease> {
    if (request.inactivityTimeout != null) return this.claim(request, options);
    const inactivityTimeout = Math.ceil((this.#transport.heartbeatMs / 1000) * MISSED_HEARTBEATS);
    const lease = await this.claim({ ...request, inactivityTimeout }, options);
    lease.keepAlive();
    return lease;
  }

  /** The same as `lease`, for JavaScript without `await using`. */
  async withLease<T>(request: ClaimRequest, work: (lease: Lease) => Promise<T>): Promise<T> {
    await using lease = await this.lease(request);
    return await work(lease);
  }

  /** Leases a runner that stays until `release` or its `inactivityTimeout`. */
  async claim(body: ClaimRequest, { signal }: Abortable = {}): Promise<Lease> {
    const post = (signal?: AbortSignal) => this.api.POST("/api/v1/runners", { body, signal });
    const claimed = await this.#transport.send(post, { repeatable: false, signal });
    return new Lease(this.#transport, claimed.runnerId, claimed);
  }

  /** Returns a lease that was claimed earlier, perhaps by another process. It asks the server nothing. */
  runner(id: string): Lease {
    return new Lease(this.#transport, id);
  }
}
