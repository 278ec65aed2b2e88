// A running program's input and output, carried over as many connections as it takes.

import { randomBytes } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import WebSocket from "ws";
import { TidepoolError, Unreachable } from "./errors.js";
import { type Output, Protocol } from "./protocol.js";
import { ANSWER_TIMEOUT_MS, backoff, REFUSED_FOR_NOW, type Transport } from "./transport.js";
import type { ExecutionEnd } from "./types.js";

/** After these close codes the execution is over. Any other end of a connection can be resumed. */
const FINAL_CLOSE_CODES = [1000, 1002, 1008, 1009];
const CONNECT_TIMEOUT_MS = 10_000;
const CLOSE_TIMEOUT_MS = 2000;

export type Signal = `SIG${"HUP" | "INT" | "QUIT" | "KILL" | "USR1" | "USR2" | "TERM" | "CONT" | "TSTP"}`;

/** How a connection ended. */
interface Ending {
  hadStarted: boolean;
  isFinal: boolean;
  reason: string;
}

/** Iterate over it for the output. After a dropped connection or a restart, no byte is lost or repeated. */
export class Terminal implements AsyncIterable<Output>, AsyncDisposable {
  readonly executionId: string;
  readonly #heartbeatMs: number;
  readonly #protocol = new Protocol();
  readonly #events = new EventEmitter();
  readonly #carried: Promise<void>;
  #socket?: WebSocket;
  /** Why no further message will come. */
  #failure?: Error;

  private constructor(url: string, executionId: string, { heartbeatMs, retryMs }: Transport) {
    this.executionId = executionId;
    this.#heartbeatMs = heartbeatMs;
    this.#carried = this.#carry(url, retryMs).catch((error) => this.#fail(error));
  }

  /** @internal Returns once the program has started. */
  static async open(url: string, executionId: string, transport: Transport): Promise<Terminal> {
    const terminal = new Terminal(url, executionId, transport);
    while (!terminal.#protocol.resumeUrl && !terminal.exit) await terminal.#change();
    return terminal;
  }

  /** How the program ended, once that is known. */
  get exit(): ExecutionEnd | undefined {
    return this.#protocol.exit;
  }

  /** The bytes that a watcher has missed by falling behind. */
  get skipped(): number {
    return this.#protocol.skipped;
  }

  /** Adds to the program's input. It never waits: what the program has not taken stays in memory. */
  write(data: string | Uint8Array) {
    this.#protocol.write(Buffer.from(data));
    this.#flush();
  }

  /** Waits until at most 512 KiB of input are unconfirmed, or the program has ended. */
  async drain(): Promise<void> {
    while (this.#protocol.isInputBackedUp && !this.exit) await this.#change();
  }

  /** Ends the input, after all that was written. */
  endInput() {
    this.#protocol.endInput();
    this.#flush();
  }

  resize(cols: number, rows: number) {
    this.#protocol.resize(cols, rows);
    this.#flush();
  }

  /** Signals the foreground process group. It overtakes input that waits. */
  signal(name: Signal) {
    this.#protocol.signal(name);
    this.#flush();
  }

  /** Leaving the loop closes nothing, and a later loop goes on with the next piece. */
  async *[Symbol.asyncIterator](): AsyncIterator<Output> {
    for (;;) {
      const output = this.#protocol.read();
      this.#flush();
      if (output) yield output;
      else if (this.exit) return;
      else await this.#change();
    }
  }

  /** Drops the output that has not been read, and returns how the program ended. */
  async wait(): Promise<ExecutionEnd> {
    for await (const _ of this);
    return this.exit as ExecutionEnd;
  }

  /** Kills the program, unless it is detached or was only attached to. */
  async close(): Promise<void> {
    this.#fail(new TidepoolError("the terminal is closed"));
    this.#socket?.close(1000);
    const timer = setTimeout(() => this.#socket?.terminate(), CLOSE_TIMEOUT_MS);
    await this.#carried;
    clearTimeout(timer);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Waits for a message, or throws the reason why none will come. */
  async #change() {
    if (this.#failure) throw this.#failure;
    await once(this.#events, "change");
  }

  #fail(error: Error) {
    this.#failure ??= error;
    this.#events.emit("change");
  }

  #flush() {
    if (this.#socket?.readyState !== WebSocket.OPEN) return;
    for (const message of this.#protocol.takeDue()) this.#socket.send(message);
  }

  async #carry(url: string, retryMs: number) {
    // With the key, the used ticket leads to the same execution again, until `start` has brought the `resumeUrl`.
    const firstUrl = `${url}&retryKey=${randomBytes(16).toString("hex")}`;
    let ending = await this.#serve(firstUrl);
    let [failures, deadline] = [0, performance.now() + retryMs];
    while (!this.exit && !this.#failure) {
      const { resumeUrl, resumeSeconds, received } = this.#protocol;
      if (ending.hadStarted) [failures, deadline] = [0, performance.now() + resumeSeconds * 1000];
      if (ending.isFinal || performance.now() > deadline) {
        throw new Unreachable(`the terminal cannot be ${resumeUrl ? "resumed" : "opened"}: ${ending.reason}`);
      }
      await sleep(backoff(++failures));
      if (!this.#failure) ending = await this.#serve(resumeUrl ? `${resumeUrl}&offset=${received}` : firstUrl);
    }
  }

  /** Serves one connection until it ends. It is dropped without a close frame, which would kill the program. */
  #serve(url: string): Promise<Ending> {
    const options = { perMessageDeflate: false, handshakeTimeout: CONNECT_TIMEOUT_MS };
    const socket = new WebSocket(`${url}&stdinAcks=true&resumes=true`, "tidepool.v1", options);
    const ending: Ending = { hadStarted: false, isFinal: false, reason: "" };
    this.#socket = socket;
    // The first `start` may wait for the runner.
    const startDeadline = performance.now() + ANSWER_TIMEOUT_MS;
    let silences = 0;
    const watch = setInterval(() => {
      if (!this.#protocol.resumeUrl && performance.now() < startDeadline) return;
      if (++silences >= 2) return socket.terminate();
      this.#protocol.probe();
      this.#flush();
    }, this.#heartbeatMs);

    socket.on("message", (message: Buffer, isBinary) => {
      ending.hadStarted = true;
      silences = 0;
      watch.refresh();
      this.#protocol.receive(message, isBinary);
      this.#flush();
      this.#events.emit("change");
    });
    socket.on("unexpected-response", (_, { statusCode: status = 0 }) => {
      ending.isFinal = status < 500 && !REFUSED_FOR_NOW.includes(status);
      ending.reason = `the server answered ${status}`;
      socket.terminate();
    });
    socket.on("error", (error) => {
      ending.reason ||= error.message;
    });
    return new Promise((resolve) => {
      socket.on("close", (code, reason) => {
        clearInterval(watch);
        this.#protocol.disconnected();
        ending.isFinal ||= FINAL_CLOSE_CODES.includes(code);
        ending.reason ||= `the connection closed with ${code} ${reason}`.trim();
        resolve(ending);
      });
    });
  }
}
