import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { createServer } from "node:http";
import { delimiter, join } from "node:path";
import { type Browser, type BrowserContextOptions, chromium, type Page } from "playwright-core";
import type { TidepoolTerminal } from "../src/terminal/element";
import { eventually, listen, PATIENCE_MS, ROOT, type Server, TOKEN } from "./server";

const LOOPBACK = /^(blob:)?http:\/\/(127\.0\.0\.1|[\w-]+\.localhost):/;
/** Firefox reports a failed connection as an error of the page. The tests cut connections on purpose. */
const LOST_SOCKET = /^(Firefox can.t establish a connection to the server at|The connection to) ws:/;

/** The path in `variable`, or else the first of `names` on the PATH. */
export function findBrowser(variable: string, names: string[]): string {
  const candidates = (process.env.PATH ?? "").split(delimiter).flatMap((path) => names.map((name) => join(path, name)));
  const found = process.env[variable] ?? candidates.find((path) => existsSync(path));
  return found ?? assert.fail(`a browser is missing: put ${names[0]} on PATH, or its path into ${variable}`);
}

export function launch(): Promise<Browser> {
  const executablePath = findBrowser("CHROMIUM", ["chromium", "chromium-browser", "google-chrome"]);
  // Every name but loopback fails at once, so that neither Chromium nor a page gets to another host.
  const args = [
    "--disable-gpu",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE *.localhost",
  ];
  return chromium.launch({ executablePath, args, timeout: PATIENCE_MS });
}

/** `faults` gathers what no page may ever do: throw, open a dialog, break its policy, or ask another host. */
export async function newPage(browser: Browser, options?: BrowserContextOptions) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 800 }, ...options });
  page.setDefaultTimeout(PATIENCE_MS);
  if (process.env.TIDEPOOL_TEST_DIST) {
    // Scripts and styles from `npm run build`, to try a change without building the server again.
    await page.route(/\/(terminal\.js|assets\/.*)$/, (route, request) =>
      route.fulfill({ path: join(ROOT, "web/dist", new URL(request.url()).pathname) }),
    );
  }
  const faults: string[] = [];
  page.on("pageerror", (error) => LOST_SOCKET.test(error.message) || faults.push(String(error.stack)));
  page.on("dialog", (dialog) => dialog.dismiss().finally(() => faults.push(`a dialog: ${dialog.message()}`)));
  page.on("console", (line) => /Content.Security.Policy|Trusted/i.test(line.text()) && faults.push(line.text()));
  page.on("request", (request) => LOOPBACK.test(request.url()) || faults.push(request.url()));
  return { page, faults };
}

export async function signIn(page: Page, server: Server, route = "", token = TOKEN) {
  await page.goto(`${server.url}/#/${route}`);
  await page.getByLabel("Admin token").fill(token);
  await page.keyboard.press("Enter");
}

export const terminalOf = (page: Page) => page.locator("tidepool-terminal");

export const screenText = (page: Page) => terminalOf(page).evaluate((terminal: TidepoolTerminal) => terminal.text);

export const shows = (page: Page, pattern: RegExp) =>
  eventually(async () => assert.match(await screenText(page), pattern));

// Not `getByText`, which ignores case, and so finds "Running" in "Not running".
export const says = (page: Page, status: string) =>
  eventually(async () => {
    const said = await terminalOf(page).getByRole("status").textContent();
    assert.ok(said?.includes(status), `the status is "${said}", not "${status}"`);
  });

/** A platform's page on an origin of its own: one script tag, one element, and a policy that allows nothing inline. */
export async function serveEmbedding(server: Server) {
  const site = createServer((_, response) => {
    const policy = `default-src 'none'; script-src ${server.socketsUrl}; connect-src ws://127.0.0.1:*`;
    response.writeHead(200, { "content-type": "text/html", "content-security-policy": policy });
    response.end(`<!doctype html><script src="${server.socketsUrl}/terminal.js"></script>
      <button>Before</button><tidepool-terminal></tidepool-terminal><button>After</button>`);
  });
  return { url: `http://127.0.0.1:${await listen(site)}/`, close: () => site.close() };
}

export function open(page: Page, url: string) {
  return terminalOf(page).evaluate((terminal: TidepoolTerminal, url) => {
    terminal.websocketUrl = url;
    terminal.focus();
  }, url);
}
