import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";
import { newPage, says, shows, signIn } from "./browser";
import { openConsole } from "./console";
import { eventually } from "./server";

const MARKUP = "<img src=x onerror=alert(1)>";
/** A file's name cannot hold a slash, so the tag is not closed. */
const SCRIPT_NAME = "<script>alert(1)<script>.txt";

const { server, browser, page, faults, visit, heading, button, field, text, confirm, refusedAt, fitsPhone } =
  await openConsole();
const runner = (id: string) => server.call("GET", `runners/${id}`);

test("the demo's link signs in once, and leaves no code in the address", async () => {
  const first = (await newPage(browser)).page;
  await first.goto(server.signInLink);
  await heading("Environments", first);
  assert.doesNotMatch(first.url(), /code/);
  await first.reload();
  await first.getByRole("button", { name: "Sign out" }).click();
  await first.reload();
  await heading("Sign in to the console", first);
  await first.goto(server.signInLink);
  await first.getByText("That link is used or has expired").waitFor();
  await first.close();
});

test("only an admin's token signs in, and only until it is revoked", async () => {
  const visitor = (await newPage(browser)).page;
  await signIn(visitor, server, "", "wrong");
  await visitor.getByText("That token is wrong or revoked").waitFor();
  await signIn(visitor, server, "", (await server.call("POST", "tokens", { name: "lms", role: "client" })).token);
  await visitor.getByText("The console needs an admin's").waitFor();
  await signIn(visitor, server, "", (await server.call("POST", "tokens", { name: "ops", role: "admin" })).token);
  await heading("Environments", visitor);
  await server.call("DELETE", "tokens/ops");
  await visitor.getByText("Your token no longer works").waitFor();
  await visitor.close();
});

test("the policy stops markup and inline scripts", async () => {
  const inject = () => page.evaluate((markup) => document.body.insertAdjacentHTML("beforeend", markup), MARKUP);
  await assert.rejects(inject, /TrustedHTML/);
  await eventually(() => assert.notDeepEqual(faults.splice(0), []));
  const policy = (await fetch(server.url)).headers.get("content-security-policy") ?? "";
  assert.match(policy, /default-src 'none'; script-src 'self';.*frame-ancestors 'none'/);
  assert.doesNotMatch(policy, /unsafe|\*|https?:|data:/);
});

test("pool levels and plots follow a claim without a reload", async () => {
  await visit("environments");
  const pool = page.getByRole("listitem", { name: "Demo" });
  await pool.getByText("2 of 2 ready").waitFor();
  await text("0 claims since the server started");
  const id = await server.claim();
  await pool.getByText("1 leased").waitFor();
  await text("1 claim since the server started, 0 unserved");
  await text(/Median [\d.]+ m?s/);
  await server.call("DELETE", `runners/${id}`);
  await pool.getByText("0 leased").waitFor();
});

test("an environment is created, edited and deleted, with the server's errors beside their fields", async () => {
  await visit("environments");
  await page.getByRole("link", { name: "New environment" }).click();
  await field("Name").fill(MARKUP);
  await field("Id").fill("0");
  await field("Image").fill("dir:missing");
  await field("Warm runners").fill("0");
  await field("Memory (MB)").fill("1");
  await field("Processes").fill("64");
  await page.keyboard.press("Enter");
  await refusedAt("Id", /is taken/i);
  await field("Id").fill("7");
  await page.keyboard.press("Enter");
  await refusedAt("Memory (MB)", /^must be from 4 to/i);
  await field("Memory (MB)").fill("128");
  await page.keyboard.press("Enter");
  await refusedAt("Image", /missing/);
  await field("Image").fill("host");
  await page.keyboard.press("Enter");

  await page.getByRole("link", { name: MARKUP }).click();
  await field("Warm runners").fill("1");
  await field("Processes").fill("");
  await button("Add a warm-up window").click();
  await field("From").fill("2099-01-01T08:00");
  await field("Until").fill("2099-01-01T10:00");
  await button("Save").click();
  await page.getByRole("listitem", { name: MARKUP }).getByText("1 of 1 ready").waitFor();
  const stored = await server.call("GET", "execution-environments/7");
  assert.deepEqual([stored.name, stored.memoryLimit, stored.pidsLimit], [MARKUP, 128, undefined]);
  assert.equal(Date.parse(stored.warmUp[0].from), Date.parse("2099-01-01T08:00"));

  await visit("environments/7");
  await confirm("Delete");
  await heading("Environments");
  await assert.rejects(server.call("GET", "execution-environments/7"), /404/);
});

test("a held runner outlives its lease, and shows a file named like a script tag as text", async () => {
  const id = await server.claim();
  const content = Buffer.from(MARKUP).toString("base64");
  await server.call("PATCH", `runners/${id}/files`, { copy: [{ path: SCRIPT_NAME, content }] });
  await visit("runners");
  const row = page.getByRole("row").filter({ has: page.getByTitle(id) });
  await row.getByRole("button", { name: "Hold" }).click();
  await row.getByText("held").waitFor();
  await server.call("DELETE", `runners/${id}`);
  await row.getByText("released").waitFor();

  await row.getByRole("link", { name: "Terminal" }).click();
  await button("Open a shell").click();
  await says(page, "Running");
  await page.keyboard.type("cat ./*.txt\n");
  await shows(page, /<img src=x onerror=alert\(1\)>/);
  await button("Browse").click();
  await page.getByRole("button", { name: SCRIPT_NAME }).click();
  await page.getByRole("dialog", { name: SCRIPT_NAME }).getByText(MARKUP).waitFor();
  assert.equal(await page.locator(":is(main, dialog) :is(img, script)").count(), 0);
  const [download] = await Promise.all([page.waitForEvent("download"), button("Download").click()]);
  assert.equal(await readFile(await download.path(), "utf8"), MARKUP);
  await page.keyboard.press("Escape");
  await confirm("Delete");
  await eventually(() => assert.rejects(runner(id), /410|404/));
});

test("an idle runner is held before a shell opens in it, and goes when it is drained", async () => {
  const { id } = await eventually(async () => {
    const { runners } = await server.call("GET", "runners");
    return runners.find(({ state }: { state: string }) => state === "idle") ?? assert.fail("none is idle");
  });
  await visit(`runners/${id}`);
  await field("As root").check();
  await button("Hold and open a shell").click();
  await says(page, "Running");
  assert.equal((await runner(id)).idleBehavior, "hold");
  await page.keyboard.type("echo uid $(id -u); exit\n");
  await shows(page, /uid 0/);
  await confirm("Drain");
  await heading("This runner is gone");
});

test("the playground runs what is in the editor, and gives its runner back", async () => {
  const leased = async () => (await server.call("GET", "execution-environments/0/status")).runners.leased;
  await visit("playground");
  await page.getByLabel("Source code").click();
  await page.keyboard.press("Control+A");
  await page.keyboard.insertText('open("made.txt", "w"); print("Größe:", int(input("n? ")) * 7)');
  await page.keyboard.press("Control+Enter");
  await shows(page, /n\?/);
  await page.keyboard.type("6\n");
  await shows(page, /Größe: 42/);
  await says(page, "Exited with code 0");
  await page.getByRole("button", { name: "made.txt" }).waitFor();

  // After its runner has gone, Run takes another.
  const { runners } = await server.call("GET", "runners");
  await server.call("DELETE", `runners/${runners.find(({ state }: { state: string }) => state === "leased").id}`);
  await button("Run").click();
  await shows(page, /^n\?$/);
  await button("Stop").click();
  await says(page, "Stopped");

  // The commands are the catalogue's, and Node.js does not start without their variables.
  await page.getByLabel("Language").selectOption("javascript");
  await button("Run").click();
  await shows(page, /What is your name\?/);
  assert.equal(await leased(), 1);
  await visit("api");
  await eventually(async () => assert.equal(await leased(), 0));
});

test("no page is wider than a phone", async () => {
  const id = await server.claim();
  const routes = ["environments", "environments/0", "runners", `runners/${id}`, "runs", "playground", "api"];
  await fitsPhone(routes);
});

test("an outage is shown over the last data, and an empty server says what to do", async () => {
  await visit("environments");
  await heading("Pools");
  await page.context().setOffline(true);
  await text("This may be out of date. The server does not answer.");
  await heading("Pools");
  await page.context().setOffline(false);
  await server.deleteEnvironments();
  await heading("No environments yet");
  await visit("playground");
  await heading("There is nowhere to run code yet");
});
