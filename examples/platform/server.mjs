// A small lab platform, with nothing but Node.js 20.
//
//   TIDEPOOL_TOKEN=… node examples/platform/server.mjs
//
// This file is the web server. lab.mjs has all that concerns Tidepool.

import { createHash, randomUUID } from "node:crypto";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { Lab } from "./lab.mjs";
import { Refusal, TIDEPOOL_URL } from "./tidepool.mjs";

/** @import { IncomingMessage, ServerResponse } from "node:http" */

// Where browsers reach Tidepool's sockets and its previews.
const { TERMINAL_URL = TIDEPOOL_URL, PREVIEW_ORIGINS = "http://*.localhost:*", PORT = 8000 } = process.env;
const POLICY = [
  "default-src 'self'",
  `script-src 'self' ${TERMINAL_URL}`,
  `connect-src 'self' ${TERMINAL_URL.replace("http", "ws")}`,
  `frame-src ${PREVIEW_ORIGINS}`,
].join("; ");
const ACTIONS = /** @type {const} */ (["open", "run", "serve", "stop", "check", "leave"]);
const MAX_BODY_BYTES = 1 << 20;

/** @type {Map<string, Lab>} */
const labs = new Map();

/**
 * A real platform signs the learner in. Here a cookie stands for that.
 * @type {(request: IncomingMessage, response: ServerResponse) => Lab}
 */
const labOf = (request, response) => {
  const secret = request.headers.cookie?.match(/\blearner=([\w-]+)/)?.[1] ?? randomUUID();
  response.setHeader("set-cookie", `learner=${secret}; HttpOnly; SameSite=Strict; Max-Age=31536000`);
  const learner = createHash("sha256").update(secret).digest("hex").slice(0, 20);
  const lab = labs.get(learner) ?? new Lab(learner);
  labs.set(learner, lab);
  return lab;
};

/** @type {(request: IncomingMessage, response: ServerResponse) => Promise<object>} */
const act = async (request, response) => {
  if (!(Number(request.headers["content-length"]) <= MAX_BODY_BYTES)) {
    throw new Refusal(413, { message: "The program is too long." });
  }
  const body = /** @type {any} */ (await json(request));
  const action = ACTIONS.find((name) => request.url === `/${name}`);
  if (action) return labOf(request, response)[action](body);
  const watched = request.url === "/watch" && [...labs.values()].find(({ watchKey }) => watchKey === body.key);
  if (!watched) throw new Refusal(404, { message: "There is no such lab." });
  return watched.watch();
};

/** @type {(request: IncomingMessage, response: ServerResponse) => Promise<unknown>} */
const answer = async (request, response) => {
  /** @type {(type: string, body: string) => unknown} */
  const send = (type, body) => response.setHeader("content-type", `${type}; charset=utf-8`).end(body);
  /** @type {(name: string) => Promise<string>} */
  const file = (name) => readFile(new URL(name, import.meta.url), "utf8");
  // Another site's page cannot send this content type, so it cannot run code here.
  if (request.headers["content-type"] === "application/json") {
    return send("application/json", JSON.stringify(await act(request, response)));
  }
  if (request.url === "/") return send("text/html", (await file("index.html")).replace("TERMINAL_URL", TERMINAL_URL));
  if (request.url === "/page.js") return send("text/javascript", await file("page.js"));
  if (request.url === "/lab.tar" && request.headers.cookie) {
    const { body } = await labOf(request, response).download();
    return pipeline(/** @type {any} */ (body), response.setHeader("content-type", "application/x-tar"));
  }
  throw new Refusal(404, { message: "There is no such page." });
};

const server = createServer((request, response) => {
  response.setHeader("content-security-policy", POLICY);
  answer(request, response).catch((error) => {
    if (response.headersSent) response.destroy();
    else response.writeHead(error.status ?? 500, { "content-type": "text/plain; charset=utf-8" }).end(error.message);
  });
});
server.listen(Number(PORT), "127.0.0.1", () => {
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  console.log(`Open http://127.0.0.1:${port}/`);
});

for (const signal of ["SIGINT", "SIGTERM"]) {
  process.once(signal, async () => {
    server.close();
    await Promise.all([...labs.values()].map((lab) => lab.release().catch((error) => console.error(error.message))));
    process.exit();
  });
}
