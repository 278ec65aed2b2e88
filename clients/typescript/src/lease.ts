// A leased runner: its files and its commands.

import { ApiError } from "./errors.js";
import { Terminal } from "./terminal.js";
import { type Abortable, byId, type Transport } from "./transport.js";
import type { ExecutionRequest, Schemas } from "./types.js";

const isGone = (error: unknown) => error instanceof ApiError && error.status === 410;

/** A leased runner. Every call throws an `ApiError` with the status 410 once the lease has ended. */
export class Lease implements AsyncDisposable {
  readonly id: string;
  /** The answer to the claim, with the mapped ports and the workspace. */
  readonly claimed?: Schemas["ClaimedRunner"];
  readonly #transport: Transport;
  readonly #params: ReturnType<typeof byId>;
  #heartbeat?: NodeJS.Timeout;

  /** @internal */
  constructor(transport: Transport, id: string, claimed?: Schemas["ClaimedRunner"]) {
    this.id = id;
    this.claimed = claimed;
    this.#transport = transport;
    this.#params = byId(id);
  }

  get #api() {
    return this.#transport.api;
  }

  /** Writes files, by their paths. The learner can change them, unless `owner` is `root`. */
  async upload(files: Record<string, string | Uint8Array>, owner: Schemas["FileOwner"] = "user"): Promise<void> {
    const copy = Object.entries(files).map(([path, data]) => ({ path, content: Buffer.from(data).toString("base64") }));
    const request = { params: this.#params, body: { copy, owner } };
    await this.#transport.send((signal) => this.#api.PATCH("/api/v1/runners/{id}/files", { ...request, signal }));
  }

  /** Returns a file's content. */
  async download(path: string): Promise<Buffer> {
    const params = { ...this.#params, query: { path } };
    const content = await this.#transport.send((signal) =>
      this.#api.GET("/api/v1/runners/{id}/files/raw", { params, parseAs: "arrayBuffer", signal }),
    );
    // An empty answer comes as nothing.
    return Buffer.from(content ?? new ArrayBuffer(0));
  }

  /** Lists a directory and all below it. */
  async files(path = "./"): Promise<Schemas["FileHeader"][]> {
    const params = { ...this.#params, query: { path } };
    return (await this.#transport.send((signal) => this.#api.GET("/api/v1/runners/{id}/files", { params, signal })))
      .files;
  }

  /** Runs a command to its end. It is never run twice, so a lost connection throws `Unreachable`. */
  async run(request: ExecutionRequest, { signal }: Abortable = {}): Promise<Schemas["FinishedExecution"]> {
    const answer = await this.#transport.send(this.#execute(request, true), { repeatable: false, signal });
    return answer as Schemas["FinishedExecution"];
  }

  /** Returns the `websocketUrl` at which a learner's browser starts the command. */
  async prepare(request: ExecutionRequest): Promise<Schemas["PreparedExecution"]> {
    // A repeat makes only one more ticket, which expires.
    return (await this.#transport.send(this.#execute(request, false))) as Schemas["PreparedExecution"];
  }

  #execute(body: ExecutionRequest, wait: boolean) {
    const params = { ...this.#params, query: { wait } };
    return (signal?: AbortSignal) => this.#api.POST("/api/v1/runners/{id}/execute", { params, body, signal });
  }

  /** Starts a command. Closing the terminal kills it, unless it has `detach`. */
  async terminal(request: ExecutionRequest): Promise<Terminal> {
    const { websocketUrl, executionId } = await this.prepare(request);
    return Terminal.open(websocketUrl, executionId, this.#transport);
  }

  /** Lists what is running, the oldest first. */
  async executions(): Promise<Schemas["Execution"][]> {
    const params = this.#params;
    const get = (signal?: AbortSignal) => this.#api.GET("/api/v1/runners/{id}/executions", { params, signal });
    return (await this.#transport.send(get)).executions;
  }

  /** Joins a running command, from its latest output on. Closing that terminal kills nothing. */
  async attach(executionId: string, mode: Schemas["AttachMode"] = "write"): Promise<Terminal> {
    const params = { path: { id: this.id, executionId } };
    const { websocketUrl } = await this.#transport.send((signal) =>
      this.#api.POST("/api/v1/runners/{id}/executions/{executionId}/attach", { params, body: { mode }, signal }),
    );
    return Terminal.open(websocketUrl, executionId, this.#transport);
  }

  /** Ends the lease, after its workspace is saved. A lease that has ended already is no error. */
  async release(): Promise<void> {
    clearInterval(this.#heartbeat);
    try {
      await this.#transport.send((signal) =>
        this.#api.DELETE("/api/v1/runners/{id}", { params: this.#params, signal }),
      );
    } catch (error) {
      if (!isGone(error)) throw error;
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.release();
  }

  /** @internal Resets the lease's timer now and then, as any file operation does. */
  keepAlive() {
    const beat = () => this.upload({}).catch((error) => isGone(error) && clearInterval(this.#heartbeat));
    this.#heartbeat = setInterval(beat, this.#transport.heartbeatMs).unref();
  }
}
