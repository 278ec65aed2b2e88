// A real server, and a proxy before it that injects faults.

import assert from "node:assert/strict";
import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import type { Schemas } from "tidepool-client";

export const TOKEN = "the-token-of-the-tests";
export const SECRET = `whsec_${btoa("the-secret-of-the-clients-tests")}`;

export async function eventually(check: () => Promise<boolean>) {
  const deadline = performance.now() + 120_000;
  while (!(await check())) {
    assert.ok(performance.now() < deadline, "it never came to that");
    await sleep(20);
  }
}

export class Server {
  /** On a loopback address of its own, nothing takes its port during a restart. */
  readonly host = `127.${randomInt(1, 255)}.${randomInt(1, 255)}.2`;
  port = 0;
  readonly #directory = mkdtempSync(`${tmpdir()}/tidepool-`);
  #process?: ChildProcess;
  #tls?: { TIDEPOOL_TLS_CERT_FILE: string; TIDEPOOL_TLS_KEY_FILE: string };

  get url(): string {
    return `${this.#tls ? "https" : "http"}://${this.host}:${this.port}`;
  }

  /** Makes it speak TLS from its next start on, and gives the file of its self-signed certificate. */
  makeCertificate(): string {
    const certificate = `${this.#directory}/server.pem`;
    const key = `${this.#directory}/server.key`;
    const make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext".split(" ");
    const names = `subjectAltName=IP:${this.host}`;
    execFileSync("openssl", [...make, names, "-out", certificate, "-keyout", key], { stdio: "pipe" });
    this.#tls = { TIDEPOOL_TLS_CERT_FILE: certificate, TIDEPOOL_TLS_KEY_FILE: key };
    return certificate;
  }

  async start() {
    const kept = Object.entries(process.env).filter(([name]) => /^(PATH|TIDEPOOL_LOCAL_)/.test(name));
    const env = {
      ...Object.fromEntries(kept),
      TIDEPOOL_DATA_DIR: this.#directory,
      TIDEPOOL_LISTEN: `${this.host}:${this.port}`,
      TIDEPOOL_TOKEN: TOKEN,
      TIDEPOOL_LOG_LEVEL: "warn",
      TIDEPOOL_RUNS_WEBHOOK_HOSTS: "127.0.0.1",
      TIDEPOOL_RUNS_WEBHOOK_SECRETS: SECRET,
      ...this.#tls,
    };
    const binary = process.env.TIDEPOOL_TEST_BINARY ?? assert.fail("TIDEPOOL_TEST_BINARY is not set");
    const server = spawn(binary, ["serve"], { env, cwd: this.#directory, stdio: ["ignore", "ignore", "inherit"] });
    this.#process = server;
    await eventually(async () => {
      assert.equal(server.exitCode, null, "the server has exited");
      try {
        this.port = Number(new URL(readFileSync(`${this.#directory}/url`, "utf8")).port);
        await this.call("GET", "/ready");
        return true;
      } catch {
        return false;
      }
    });
  }

  async kill() {
    if (this.#process?.kill("SIGKILL")) await once(this.#process, "exit");
  }

  async stop() {
    await this.call("DELETE", "/execution-environments/0").finally(() => this.kill());
    rmSync(this.#directory, { recursive: true });
  }

  /** Calls the API without the client that is under test. */
  async call<T>(method: string, path: string, body?: object): Promise<T> {
    const url = `${this.url}/api/v1${path}`;
    const options = { method, headers: { "poseidon-token": TOKEN, connection: "close" } };
    // `fetch` cannot be given a certificate to trust.
    const ca = this.#tls && readFileSync(this.#tls.TIDEPOOL_TLS_CERT_FILE);
    const request = ca ? https.request(url, { ...options, ca }) : http.request(url, options);
    const [response] = await once(request.end(JSON.stringify(body)), "response");
    const text = (await buffer(response)).toString();
    assert.ok(response.statusCode < 300, text);
    return text && JSON.parse(text);
  }

  async leased(id: string): Promise<Schemas["Runner"] | undefined> {
    const { runners } = await this.call<Schemas["RunnerList"]>("GET", "/runners");
    return runners.find((runner) => runner.id === id && runner.state === "leased");
  }

  async runIds(key: string): Promise<string[]> {
    return (await this.call<Schemas["RunPage"]>("GET", `/runs?key=${key}`)).runs.map((run) => run.id);
  }
}

/** Passes TCP on to the server. */
export class FaultyProxy implements Disposable {
  answersToLose = 0;
  /** So many WebSockets are dropped once the server has accepted them, before their first message. */
  startsToLose = 0;
  /** Whether the client gets the handshake's answer before such a drop. */
  passesHandshake = false;
  readonly #listener = createServer();
  readonly #sockets: Socket[] = [];
  #silenced = new Set<Socket>();

  static async before(server: Server): Promise<FaultyProxy> {
    const proxy = new FaultyProxy();
    proxy.#listener.on("connection", (near) => {
      const far = connect(server.port, server.host);
      proxy.#copy(near, far, false);
      proxy.#copy(far, near, true);
    });
    await once(proxy.#listener.listen(0, "127.0.0.1"), "listening");
    return proxy;
  }

  get url(): string {
    return `http://127.0.0.1:${(this.#listener.address() as AddressInfo).port}`;
  }

  /** From now on, the connections that are open swallow all that is sent, and never end. */
  silence() {
    this.#silenced = new Set(this.#sockets);
  }

  /** Ends the connections that are open. */
  cut() {
    for (const socket of this.#sockets) socket.destroy();
  }

  [Symbol.dispose]() {
    this.#listener.close();
    this.cut();
  }

  #copy(source: Socket, target: Socket, isAnswer: boolean) {
    this.#sockets.push(source);
    source.on("data", (data) => {
      if (isAnswer && this.answersToLose > 0) {
        this.answersToLose--;
        source.destroy();
      } else if (this.startsToLose > 0 && data.toString().startsWith("HTTP/1.1 101")) {
        this.startsToLose--;
        if (this.passesHandshake) target.write(data.subarray(0, data.indexOf("\r\n\r\n") + 4));
        source.destroy();
      } else if (!this.#silenced.has(source)) target.write(data);
    });
    source.on("error", () => {});
    source.on("close", () => this.#silenced.has(source) || target.end());
  }
}
