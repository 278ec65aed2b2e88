// The real server, with real sandboxes, in a directory of its own.

import assert from "node:assert/strict";
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { mkdtemp, rm } from "node:fs/promises";
import { type AddressInfo, createServer, type Server as Listener } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as pause } from "node:timers/promises";
import { fileURLToPath } from "node:url";

/** Generous, for a loaded machine. A passing test never waits this long. */
export const PATIENCE_MS = 90_000;
export const TOKEN = "admin-token-of-the-browser-tests";
export const ROOT = fileURLToPath(new URL("../..", import.meta.url));

/** Tries until `check` no longer throws. */
export async function eventually<T>(check: () => T | Promise<T>, givenUp = () => false): Promise<T> {
  for (const deadline = Date.now() + PATIENCE_MS; ; await pause(50)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline || givenUp()) throw error;
    }
  }
}

export async function listen(listener: Listener): Promise<number> {
  await once(listener.listen(0, "127.0.0.1"), "listening");
  return (listener.address() as AddressInfo).port;
}

async function freeAddresses(count: number): Promise<string[]> {
  const probes = Array.from({ length: count }, () => createServer());
  const ports = await Promise.all(probes.map(listen));
  await Promise.all(probes.map((probe) => once(probe.close(), "close")));
  return ports.map((port) => `127.0.0.1:${port}`);
}

export class Program {
  output = "";
  readonly #child: ChildProcess;
  readonly #closed: Promise<unknown>;

  constructor(command: string, args: string[], cwd: string, variables: Record<string, string>) {
    this.#child = spawn(command, args, { cwd, env: { PATH: process.env.PATH, ...variables } });
    this.#closed = once(this.#child, "close");
    for (const stream of [this.#child.stdout, this.#child.stderr]) {
      stream?.on("data", (text) => {
        this.output += text;
      });
    }
  }

  /** Waits until it has printed a match. */
  printed(pattern: RegExp): Promise<string> {
    const match = () => this.output.match(pattern)?.[0] ?? assert.fail(`no ${pattern} in:\n${this.output}`);
    return eventually(match, () => this.#child.exitCode !== null);
  }

  signal(signal: NodeJS.Signals) {
    this.#child.kill(signal);
  }

  async stop(signal?: NodeJS.Signals) {
    this.#child.kill(signal);
    await this.#closed;
  }
}

export class Server {
  url = "";
  /** The listener that serves only sockets and the terminal. */
  socketsUrl = "";
  /** What `--demo` printed. */
  signInLink = "";
  #directory = "";
  #program?: Program;
  #launch?: () => Promise<string>;
  /** Starts the binary with the server's settings. */
  #spawn?: (args: string[]) => Program;

  /** With environment 0, from the image `host`. `settings` are further variables. */
  async start(settings: Record<string, string> = {}) {
    const binary = resolve(ROOT, process.env.TIDEPOOL_TEST_BINARY ?? "target/debug/tidepool");
    assert(existsSync(binary), `${binary} is missing: run cargo build, or set TIDEPOOL_TEST_BINARY`);
    const [main, sockets, previews] = await freeAddresses(3);
    this.socketsUrl = `http://${sockets}`;
    this.#directory = await mkdtemp(join(tmpdir(), "tidepool-web-"));
    const args = ["serve", "--demo", "--listen", `${main}`, "--data-dir", "data"];
    const { DBUS_SESSION_BUS_ADDRESS, XDG_RUNTIME_DIR } = process.env;
    const variables = {
      TIDEPOOL_TOKEN: TOKEN,
      TIDEPOOL_SOCKETS_LISTEN: `${sockets}`,
      TIDEPOOL_PREVIEW_LISTEN: `${previews}`,
      TIDEPOOL_SHUTDOWN_GRACE: "0s",
      ...settings,
      // An ordinary user's server asks systemd for a cgroup.
      ...(DBUS_SESSION_BUS_ADDRESS && { DBUS_SESSION_BUS_ADDRESS }),
      ...(XDG_RUNTIME_DIR && { XDG_RUNTIME_DIR }),
    };
    const spawn = (args: string[]) => new Program(binary, args, this.#directory, variables);
    this.#spawn = spawn;
    this.#launch = () => {
      this.#program = spawn(args);
      return this.#program.printed(/http\S+#code=\S+|has no console/);
    };
    this.signInLink = await this.#launch();
    this.url = `http://${main}`;
    assert.match(this.signInLink, /^http/, "the server has no console: BUILD_TIDEPOOL_CONSOLE=require cargo build");
  }

  /** The server must have a database. The caller stops the worker. */
  startWorker(name: string): Program {
    const args = ["worker", "--name", name, "--places", "2", "--data-dir", name];
    return this.#spawn?.(args) ?? assert.fail("the server has not started");
  }

  /** Ends the server with `signal`, and starts another at the same addresses after `meanwhile`. */
  async restart(signal: NodeJS.Signals, meanwhile: () => Promise<void>) {
    await this.#program?.stop(signal);
    try {
      await meanwhile();
    } finally {
      await this.#launch?.();
    }
  }

  // biome-ignore lint/suspicious/noExplicitAny: a test asserts what it finds
  async call(method: string, path: string, body?: unknown, token = TOKEN): Promise<any> {
    const headers = { authorization: `Bearer ${token}` };
    const response = await fetch(`${this.url}/api/v1/${path}`, { method, headers, body: JSON.stringify(body) });
    const text = await response.text();
    assert(response.ok, `${method} ${path}: ${response.status} ${text}`);
    return text && JSON.parse(text);
  }

  async claim(environment = 0): Promise<string> {
    return (await this.call("POST", "runners", { executionEnvironmentId: environment })).runnerId;
  }

  /** Leases outlive the server, so they are deleted first. */
  async deleteEnvironments() {
    const { executionEnvironments } = await this.call("GET", "execution-environments");
    for (const { id } of executionEnvironments) await this.call("DELETE", `execution-environments/${id}`);
  }

  async stop() {
    try {
      if (this.url) await this.deleteEnvironments();
    } finally {
      await this.#program?.stop();
      if (this.#directory) await rm(this.#directory, { recursive: true, force: true });
    }
  }
}
