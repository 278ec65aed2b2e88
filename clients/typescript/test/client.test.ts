// The installed package against a real server. clients/test.sh puts the manual's examples beside this file.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";
import { after, before, test } from "node:test";
import { promisify } from "node:util";
import { Client, InvalidWebhook, NoGrade, type Schemas, type Terminal, Unreachable } from "tidepool-client";
import { eventually, FaultyProxy, SECRET, Server, TOKEN } from "./harness.js";
import { onWebhook } from "./webhook_example.js";

const server = new Server();
const HOST = { executionEnvironmentId: 0 };
let client: Client;

before(async () => {
  await server.start();
  const environment = { image: "host", prewarmingPoolSize: 2, languages: ["bash", "python"] };
  await server.call("PUT", "/execution-environments/0", environment);
  Object.assign(process.env, { TIDEPOOL_URL: server.url, TIDEPOOL_TOKEN: TOKEN, WEBHOOK_SECRET: SECRET });
  client = new Client({ retryFor: 120 });
});
after(() => server.stop());

/** Reads up to `words`, or else to the end. */
async function read(terminal: Terminal, words?: string): Promise<string> {
  let text = "";
  for await (const output of terminal) {
    text += output.text;
    if (words && text.includes(words)) break;
  }
  return text;
}

test("the manual's example prints what it says, in ten lines", async () => {
  const lines = readFileSync("start.mjs", "utf8").split("\n");
  assert.ok(lines.filter((line) => line.trim()).length <= 10);
  const ran = await promisify(execFile)(process.execPath, ["start.mjs"]);
  assert.deepEqual({ ...ran }, { stdout: readFileSync("src/output.txt", "utf8"), stderr: "" });
});

test("over TLS, a grade and a terminal work once NODE_EXTRA_CA_CERTS names the certificate", async (context) => {
  const secure = new Server();
  const certificate = secure.makeCertificate();
  context.after(() => secure.stop());
  await secure.start();
  const environment = { image: "host", prewarmingPoolSize: 2, languages: ["python"] };
  await secure.call("PUT", "/execution-environments/0", environment);
  await assert.rejects(new Client({ url: secure.url, retryFor: 0 }).claim(HOST), /self.signed certificate/);

  // Node.js reads that variable only when it starts.
  const env = { ...process.env, TIDEPOOL_URL: secure.url, NODE_EXTRA_CA_CERTS: certificate };
  const ran = await promisify(execFile)(process.execPath, ["start.mjs"], { env });
  assert.equal(ran.stdout, readFileSync("src/output.txt", "utf8"));
});

test("the manual's webhook example takes the server's post and no other", async (context) => {
  const receiver = createServer();
  await once(receiver.listen(0, "127.0.0.1"), "listening");
  context.after(() => receiver.close());
  const posted = once(receiver, "request");
  const callbackUrl = `http://127.0.0.1:${(receiver.address() as AddressInfo).port}/`;
  await client.submit({ language: "bash", source: "echo größer", callbackUrl, metadata: { learner: 7 } });
  const [request, response] = await posted;
  const body = await buffer(request);
  response.setHeader("connection", "close").end();

  const log = context.mock.method(console, "log", () => {});
  onWebhook(body, request.headers);
  onWebhook(body, new Headers(request.headers));
  const printed = [{ learner: 7 }, 1];
  assert.deepEqual(
    log.mock.calls.map((call) => call.arguments),
    [printed, printed],
  );
  const forged = Buffer.from(body.toString().replace('"learner":7', '"learner":8'));
  assert.throws(() => onWebhook(forged, request.headers), InvalidWebhook);
  assert.throws(() => onWebhook(body, {}), InvalidWebhook);
});

test("a submission whose answer is lost makes one run", async () => {
  using proxy = await FaultyProxy.before(server);
  proxy.answersToLose = 2;
  const run = await new Client({ url: proxy.url, retryFor: 120 }).grade({
    language: "bash",
    source: "true",
    key: "lost",
  });
  assert.deepEqual([proxy.answersToLose, run.verdict, await server.runIds("lost")], [0, "ok", [run.id]]);
});

test("a key of the caller's names one run", async () => {
  const submit = (source: string) => client.submit({ language: "bash", source }, { idempotencyKey: "attempt-7" });
  assert.equal(await submit("true"), await submit("true"));
  await assert.rejects(submit("false"), { name: "ApiError", status: 409 });
});

test("grading outlasts a crash of the server", async () => {
  await server.call("PUT", "/queue", { enabled: false });
  const earlier = client.grade({ language: "bash", source: "true", key: "crash" });
  await eventually(async () => (await server.runIds("crash")).length === 1);
  await server.kill();
  const during = client.grade({ language: "bash", source: "false", key: "crash" });
  await server.start();
  await server.call("PUT", "/queue", { enabled: true });
  assert.deepEqual([(await earlier).verdict, (await during).verdict], ["ok", "runtime_error"]);
  assert.equal((await server.runIds("crash")).length, 2);
});

test("a rate limit is waited out", async () => {
  const { token } = await server.call<Schemas["IssuedToken"]>("POST", "/tokens", {
    name: "slow",
    requestsPerSecond: 1,
  });
  assert.equal((await new Client({ token }).grade({ language: "bash", source: "true" })).verdict, "ok");
});

test("a wait can be aborted, and a run without a grade is an error", async () => {
  const id = await client.submit({ language: "bash", source: "true", notBefore: "2999-01-01T00:00:00Z" });
  await assert.rejects(client.wait(id, { signal: AbortSignal.timeout(50) }), { name: "TimeoutError" });
  await client.api.DELETE("/api/v1/runs/{id}", { params: { path: { id } } });
  await assert.rejects(client.wait(id), (error) => error instanceof NoGrade && error.run.status === "cancelled");
});

test("errors name their cause", async () => {
  // @ts-expect-error: the generated types refuse it too.
  await assert.rejects(client.grade({ language: "bash", source: "true", expectedOuput: "" }), /400: .*expectedOuput/);
  await assert.rejects(client.wait("../tokens"), { status: 404 });
  await assert.rejects(new Client({ token: "wrong" }).claim(HOST), { status: 401 });
  assert.throws(() => new Client({ url: "localhost:7200" }), /must start with http/);
  using proxy = await FaultyProxy.before(server);
  proxy.answersToLose = Number.POSITIVE_INFINITY;
  await assert.rejects(new Client({ url: proxy.url, retryFor: 0.2 }).wait("unknown"), Unreachable);
});

test("settings are read as people write them", async () => {
  const { data } = await new Client({ url: `${server.url}/api/v1/`, token: `\ufeff${TOKEN}\r\n` }).api.GET(
    "/api/v1/whoami",
  );
  assert.equal(data?.name, "admin");
});

test("files keep their names and bytes", async () => {
  const [name, data] = ["a b/ü&#?.bin", Buffer.from([...Array(256).keys()])];
  await using lease = await client.lease(HOST);
  await lease.upload({ [name]: data, "mine.txt": "" });
  await lease.upload({ "tests.txt": "fixed" }, "root");
  assert.deepEqual([await lease.download(name), await lease.download("mine.txt")], [data, Buffer.of()]);
  assert.ok((await lease.files()).some((file) => file.name === `./${name}`));
  assert.equal(
    (await lease.run({ command: "test -w mine.txt && ! test -w tests.txt && cat", stdin: "in" })).stdout,
    "in",
  );
});

test("an archive is put as bytes", async () => {
  const data = Buffer.from([...Array(256).keys()]);
  await using lease = await client.lease(HOST);
  await lease.upload({ "from/data": data });
  const [route, path] = ["/api/v1/runners/{id}/files/archive", { id: lease.id }] as const;
  const tar = await client.api.GET(route, { params: { path, query: { path: "from" } }, parseAs: "arrayBuffer" });
  const { error } = await client.api.PUT(route, { params: { path }, body: Buffer.from(tar.data ?? assert.fail()) });
  assert.equal(error, undefined);
  assert.deepEqual(await lease.download("data"), data);
});

test("a package is put and verified", async () => {
  await using lease = await client.lease(HOST);
  await lease.upload({
    "data/secret/1.in": "21",
    "data/secret/1.ans": "42",
    "submissions/accepted/double.py": "#!/usr/bin/env python3\nprint(int(input()) * 2)",
  });
  await lease.run({ command: "python3 -m zipfile -c package.zip data submissions" });
  const zip = { body: await lease.download("package.zip"), headers: { "Content-Type": "application/zip" } };
  const put = await client.api.PUT("/api/v1/problems/{id}", { ...zip, params: { path: { id: "double" } } });
  assert.deepEqual([put.error, put.response.status], [undefined, 201]);
  const { data } = await client.api.POST("/api/v1/verifications", { ...zip, parseAs: "text" });
  assert.ok(JSON.parse(data?.trim().split("\n").at(-1) ?? "{}").verification, data);
});

test("an ETag is read and sent back", async () => {
  const [route, path] = ["/api/v1/execution-environments/{id}", { id: 0 }] as const;
  const put = async (tag: string | null) => {
    const params = { path, query: { dryRun: true }, header: { "If-Match": tag } };
    return (await client.api.PUT(route, { params, body: { image: "host", prewarmingPoolSize: 2 } })).response.status;
  };
  const { response } = await client.api.GET(route, { params: { path } });
  assert.deepEqual([await put(response.headers.get("ETag") ?? assert.fail()), await put('"stale"')], [200, 412]);
});

test("events are read as a stream", async () => {
  const { data } = await client.api.GET("/api/v1/events", { parseAs: "stream" });
  await using lease = await client.lease(HOST);
  let text = "";
  for await (const piece of data ?? assert.fail()) {
    text += Buffer.from(piece);
    if (text.includes(lease.id)) break;
  }
  assert.match(text, /^event: runner$/m);
});

test("a lease is given back after an error, although the answer to that is lost", async () => {
  using proxy = await FaultyProxy.before(server);
  let id = "";
  const work = new Client({ url: proxy.url, retryFor: 120 }).withLease(HOST, async (lease) => {
    id = lease.id;
    assert.ok(await server.leased(id));
    proxy.answersToLose = 1;
    throw new RangeError();
  });
  await assert.rejects(work, RangeError);
  assert.deepEqual([proxy.answersToLose, await server.leased(id)], [0, undefined]);
  await assert.rejects(client.runner(id).files(), { status: 410 });
});

test("a command whose answer is lost is not run again", async () => {
  using proxy = await FaultyProxy.before(server);
  await using lease = await new Client({ url: proxy.url }).lease(HOST);
  proxy.answersToLose = 1;
  await assert.rejects(lease.run({ command: "echo once >>log" }), Unreachable);
  assert.equal(String(await lease.download("log")), "once\n");
});

test("heartbeats keep a lease until its process is killed", async (context) => {
  const program = `import { Client } from "tidepool-client";
    console.log((await new Client({ heartbeat: 1.25 }).lease({ executionEnvironmentId: 0 })).id);
    process.stdin.resume();`;
  const child = spawn(process.execPath, ["--input-type=module", "--eval", program]);
  context.after(() => child.kill());
  const id = String(await once(child.stdout, "data")).trim();
  const activity = async () => ((await server.leased(id)) ?? assert.fail("the lease has ended")).lastActivityAt;
  const claimedAt = await activity();
  await eventually(async () => (await activity()) !== claimedAt);
  child.kill("SIGKILL");
  await eventually(async () => !(await server.leased(id)));
});

test("no byte is lost or repeated when the server is killed", async () => {
  // It is larger than every window, so bytes are under way in both directions at each crash.
  const data = Buffer.from(Uint32Array.from({ length: 2 << 20 }, (_, index) => index).buffer);
  await using lease = await client.lease(HOST);
  await using terminal = await lease.terminal({ command: "cat", tty: false });
  const writing = (async () => {
    for (let at = 0; at < data.length; at += 100_000) {
      terminal.write(data.subarray(at, at + 100_000));
      await terminal.drain();
    }
    terminal.endInput();
  })();
  const [crashes, echoed] = [[1, 3 << 20], [] as Buffer[]];
  let length = 0;
  for await (const output of terminal) {
    echoed.push(output.data);
    length += output.data.length;
    if (length < (crashes[0] ?? Number.POSITIVE_INFINITY)) continue;
    crashes.shift();
    await server.kill();
    await server.start();
  }
  await writing;
  assert.deepEqual([crashes, length, terminal.exit?.exitCode], [[], data.length, 0]);
  assert.ok(Buffer.concat(echoed).equals(data));
});

test("a connection that falls silent is replaced", async () => {
  using proxy = await FaultyProxy.before(server);
  await using lease = await client.lease(HOST);
  const proxied = new Client({ url: proxy.url, heartbeat: 0.5 }).runner(lease.id);
  await using terminal = await proxied.terminal({ command: "cat", tty: false });
  terminal.write("one ");
  await read(terminal, "one ");
  proxy.silence();
  terminal.write("two");
  terminal.endInput();
  assert.equal(await read(terminal), "two");
});

for (const passesHandshake of [false, true]) {
  const when = passesHandshake ? "after" : "during";

  test(`a drop before the start runs the command once, ${when} the handshake`, async () => {
    using proxy = Object.assign(await FaultyProxy.before(server), { startsToLose: 2, passesHandshake });
    await using lease = await new Client({ url: proxy.url, retryFor: 120 }).lease(HOST);
    await using terminal = await lease.terminal({ command: "echo once | tee -a log; cat", tty: false });
    terminal.write("typed");
    terminal.endInput();
    assert.equal(await read(terminal), "once\ntyped");
    // This one is likely to end while there is no connection.
    proxy.startsToLose += 2;
    assert.equal(await read(await lease.terminal({ command: "echo quick | tee -a log", tty: false })), "quick\n");
    assert.deepEqual([proxy.startsToLose, String(await lease.download("log"))], [0, "once\nquick\n"]);
  });

  test(`a terminal that is always dropped ${when} the handshake is given up`, async () => {
    using proxy = Object.assign(await FaultyProxy.before(server), { startsToLose: 1 << 30, passesHandshake });
    await using lease = await client.lease(HOST);
    const proxied = new Client({ url: proxy.url, retryFor: 0.2 }).runner(lease.id);
    await assert.rejects(proxied.terminal({ command: "cat" }), { name: "Unreachable", message: /cannot be opened/ });
  });
}

test("streams, characters, sizes and signals arrive", async () => {
  const command = String.raw`stty -echo; trap 'echo caught >&2; exit 9' INT
    printf '\303'; read -r; printf '\274 '; stty size; while :; do sleep 0.05; done`;
  await using lease = await client.lease(HOST);
  await using terminal = await lease.terminal({ command });
  const next = async () => (await terminal[Symbol.asyncIterator]().next()).value;
  assert.deepEqual(await next(), { stream: "stdout", data: Buffer.of(0xc3), text: "" });
  assert.throws(() => terminal.resize(0, 30), RangeError);
  terminal.resize(100, 30);
  terminal.write("\n");
  assert.equal(await read(terminal, "\n"), "ü 30 100\r\n");
  terminal.signal("SIGINT");
  assert.equal((await next()).stream, "stderr");
  assert.equal((await terminal.wait()).exitCode, 9);
});

test("closing kills a program unless it is detached", async () => {
  await using lease = await client.lease(HOST);
  await (await lease.terminal({ command: "sleep 1000" })).close();
  await eventually(async () => (await lease.executions()).length === 0);

  const first = await lease.terminal({ command: "cat", tty: false, detach: true });
  first.write("before ");
  await first.close();
  await using second = await lease.attach(first.executionId);
  assert.equal(await read(second, "before "), "before ");
  second.write("after");
  assert.equal(await read(second, "after"), "after");
});

test("a watcher that falls behind counts what it missed", async () => {
  await using lease = await client.lease(HOST);
  await using owner = await lease.terminal({ command: "read -r; head -c 8M /dev/zero", tty: false });
  await using watcher = await lease.attach(owner.executionId, "watch");
  owner.write("\n");
  assert.equal((await read(owner)).length, 8 << 20);
  const seen = (await read(watcher)).length;
  assert.ok(watcher.skipped > 0);
  assert.equal(seen + watcher.skipped, 8 << 20);
});

test("a terminal that cannot be resumed says so", async () => {
  using proxy = await FaultyProxy.before(server);
  const lease = await client.claim(HOST);
  await using terminal = await new Client({ url: proxy.url }).runner(lease.id).terminal({ command: "sleep 100" });
  proxy.silence();
  await lease.release();
  // The next server knows nothing of how the program ended.
  await server.kill();
  await server.start();
  proxy.cut();
  await assert.rejects(terminal.wait(), /cannot be resumed/);
});
