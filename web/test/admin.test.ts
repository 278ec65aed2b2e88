// The console's pages of environments and runners: nothing is destroyed by surprise, and the keyboard keeps its place.

import assert from "node:assert/strict";
import { createServer, type Socket } from "node:net";
import { beforeEach, test } from "node:test";
import type { Locator } from "playwright-core";
import type { TidepoolTerminal } from "../src/terminal/element";
import { newPage, says, shows, terminalOf } from "./browser";
import { openConsole } from "./console";
import { eventually, listen } from "./server";

const { server, browser, page, visit, heading, button, field, text, confirm, focused, refusedAt, fitsPhone } =
  await openConsole({ context: { timezoneId: "Europe/Berlin", locale: "en-GB" } });

type Runner = { id: string; state: string; idleBehavior: string; executionEnvironmentId: number };

/** Each test has an environment of its own. */
let id = 0;
const path = () => `execution-environments/${id}`;
const putEnvironment = (fields = {}, query = "") => server.call("PUT", path() + query, { image: "host", ...fields });
const stored = () => server.call("GET", path());
const runner = (id: string): Promise<Runner> => server.call("GET", `runners/${id}`);
const hold = (id: string) => server.call("PUT", `runners/${id}/idle-behavior`, { idleBehavior: "hold" });
const gone = (id: string) => eventually(() => assert.rejects(runner(id), /410/));
const claims = (count: number) => Promise.all(Array.from({ length: count }, () => server.claim(id)));
const start = (id: string, command: string) => server.call("POST", `runners/${id}/execute`, { command, detach: true });

async function leases(): Promise<Runner[]> {
  const { runners } = await server.call("GET", "runners");
  return runners.filter((each: Runner) => each.executionEnvironmentId === id && each.state === "leased");
}

const row = (id: string) => page.getByRole("row").filter({ has: page.getByTitle(id) });
const dialog = (name: string | RegExp) => page.getByRole("dialog", { name });
const answer = (question: string | RegExp, name: string) => dialog(question).getByRole("button", { name }).click();
const updates = () => page.getByRole("region", { name: "Updates" });

/** A double click whose second click comes only after the page has reacted to the first. */
async function doubleClick(target: Locator, reacted: () => Promise<unknown>) {
  await target.click();
  await reacted();
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
}

beforeEach(async () => {
  await visit("nowhere");
  await heading("Not found");
  await server.deleteEnvironments();
  id++;
  await putEnvironment({ name: "Course" });
});

test("a double click on Drain asks once, one on the answer drains one runner, and one on Hold holds", async () => {
  const [first, ...others] = [await server.claim(id), await server.claim(id), await server.claim(id)];
  await hold(first);
  await server.call("DELETE", `runners/${first}`);
  await visit("runners");
  await doubleClick(row(first).getByRole("button", { name: "Drain" }), () => text("It is destroyed at once"));
  await answer(/^Drain runner/, "Go back");
  await focused(/^Drain$/);
  assert.equal((await runner(first)).idleBehavior, "hold");

  await page.keyboard.press("Enter");
  await doubleClick(dialog(/^Drain runner/).getByRole("button", { name: "Drain" }), () => heading("2 runners"));
  await focused(new RegExp(`^${others[0].slice(0, 10)}`));
  await doubleClick(row(others[0]).getByRole("button", { name: "Hold" }), () =>
    row(others[0]).getByText("held").waitFor(),
  );
  await focused(/^Resume$/);
  // A held Enter repeats, and is one gesture too.
  const second = row(others[1]).getByRole("button", { name: "Hold", disabled: false });
  await second.focus();
  await page.keyboard.down("Enter");
  await focused(/^Resume$/);
  await page.keyboard.down("Enter");
  await page.keyboard.up("Enter");
  await page.reload();
  await heading("2 runners");
  assert.deepEqual(
    (await leases()).map(({ idleBehavior }) => idleBehavior),
    ["hold", "hold"],
  );
});

test("Resume warns before it destroys a held runner, even if the page has not seen the lease end", async () => {
  const held = await server.claim(id);
  await hold(held);
  await visit(`runners/${held}`);
  await button("Resume").click();
  await button("Hold").click();
  await button("Resume").waitFor();

  const stale = await runner(held);
  await page.route(`**/runners/${held}`, (route) => route.fulfill({ json: stale }));
  await server.call("DELETE", `runners/${held}`);
  await button("Resume").click();
  await dialog(/^Resuming destroys/)
    .getByText("destroyed with its files")
    .waitFor();
  await page.unroute(`**/runners/${held}`);
  await page.keyboard.press("Escape");
  assert.equal((await runner(held)).state, "released");
  await confirm("Resume", "Resume and destroy");
  await heading("This runner is gone");
});

test("Resume on a lease that an update drains says why it cannot help, and offers a hold", async () => {
  const drained = await server.claim(id);
  // A ticket that waits keeps the lease busy.
  await start(drained, "true");
  await putEnvironment({ memoryLimit: 128 });
  await visit(`runners/${drained}`);
  await text("an update of its environment drains its lease");
  await button("Resume").click();
  await answer(/^Resuming would not keep/, "Hold it");
  await page.getByText("held", { exact: true }).waitFor();
  await button("Resume").click();
  await answer(/^Resuming destroys/, "Go back");
  assert.equal((await runner(drained)).idleBehavior, "hold");
});

test("a held runner's shell says that the lease has ended, and another opens", async () => {
  const held = await server.claim(id);
  await hold(held);
  await visit(`runners/${held}`);
  await button("Open a shell").click();
  await says(page, "Running");
  await page.keyboard.type("echo kept $((6 * 7)) | tee note\n");
  await shows(page, /kept 42/);
  await server.call("DELETE", `runners/${held}`);
  await says(page, "The lease has ended");
  await text("stays with its files for as long as it is held");
  await button("Open a shell").click();
  await says(page, "Running");
  await page.keyboard.type("cat note\n");
  await shows(page, /cat note\nkept 42/);
});

test("a change that ends leases says how many, and keeps them on request", async () => {
  await claims(12);
  const saveMemory = async (megabytes: string) => {
    await visit(`environments/${id}`);
    await field("Memory (MB)").fill(megabytes);
    await button("Save").click();
  };
  await saveMemory("128");
  await answer("This ends 12 leases", "Go back");
  assert.equal((await stored()).memoryLimit, 256);
  await button("Save").click();
  await answer("This ends 12 leases", "Keep the leases");
  await heading("Environments");
  assert.equal((await stored()).memoryLimit, 128);
  assert.deepEqual(
    (await leases()).map(({ idleBehavior }) => idleBehavior),
    Array(12).fill("run"),
  );

  await visit(`environments/${id}`);
  await button("Delete").click();
  await dialog("Delete Course?").getByText("This ends 12 leases").waitFor();
  await page.keyboard.press("Escape");
  await saveMemory("64");
  await answer("This ends 12 leases", "End the leases");
  await eventually(async () => assert.deepEqual(await leases(), []));
});

test("a lease that nobody was asked about is kept, and one past a new longest lease is announced", async () => {
  let late = "";
  const claimFirst = async (route: { continue(): Promise<void> }) => {
    late = await server.claim(id);
    await route.continue();
  };
  await page.route(/dryRun=false/, claimFirst, { times: 1 });
  await visit(`environments/${id}`);
  await field("Memory (MB)").fill("128");
  await button("Save").click();
  await heading("Environments");
  assert.deepEqual(
    (await leases()).map((lease) => [lease.id, lease.idleBehavior]),
    [[late, "run"]],
  );

  const limit = { image: "host", memoryLimit: 128, maxLeaseTime: 1 };
  await eventually(async () => assert.equal((await server.call("PUT", `${path()}?dryRun=true`, limit)).endsLeases, 1));
  await visit(`environments/${id}`);
  await field("Longest lease (s)").fill("1");
  await button("Save").click();
  await dialog("This ends 1 lease").getByText("in any case").waitFor();
  assert.equal(await page.getByRole("button", { name: "Keep" }).count(), 0);
  await answer("This ends 1 lease", "End the leases");
  await gone(late);
});

test("a stale form neither undoes another admin's change nor brings a deleted environment back", async () => {
  await visit(`environments/${id}`);
  await field("Name").fill("Mine");
  await putEnvironment({ memoryLimit: 512 });
  await button("Save").click();
  await dialog(/was changed after/)
    .getByText("Memory (MB): 256 → 512")
    .waitFor();
  assert.equal((await stored()).name, "Course");
  await answer(/was changed after/, "Merge it into the form");
  await button("Save").click();
  await heading("Environments");
  assert.deepEqual([(await stored()).name, (await stored()).memoryLimit], ["Mine", 512]);

  await visit(`environments/${id}`);
  await field("Name").fill("Again");
  await server.call("DELETE", path());
  await button("Save").click();
  await answer(/was deleted after/, "Keep the form");
  await assert.rejects(stored(), /404/);
  await putEnvironment({ name: "Theirs" });
  await button("Create").click();
  await refusedAt("Id", /is taken/i);
  assert.equal((await stored()).name, "Theirs");
});

test("a slow update goes on when the form is left, and the list shows it and its outcome", async (context) => {
  const waiting: Socket[] = [];
  const registry = createServer((socket) => waiting.push(socket));
  const hangUp = () => {
    registry.removeAllListeners("connection").on("connection", (socket) => socket.destroy());
    for (const socket of waiting) socket.destroy();
  };
  context.after(() => {
    hangUp();
    registry.close();
  });
  await visit("environments/new");
  await field("Name").fill("Slow");
  await field("Image").fill(`127.0.0.1:${await listen(registry)}/slow:1`);
  await button("Create").click();
  await text("This goes on if you leave");
  await page.getByRole("link", { name: "Leave" }).click();
  const update = updates().getByRole("listitem").filter({ hasText: "Slow" });
  await update.getByText("running").waitFor();
  await page.reload();
  await update.getByText("running").waitFor();
  hangUp();
  await update.getByText(/Not saved\. Image: /).waitFor();
  await update.getByRole("button", { name: "Dismiss" }).click();
  await update.waitFor({ state: "detached" });
});

test("the end of an update leaves another form alone", async () => {
  let release = () => {};
  const released = new Promise<void>((resolve) => {
    release = resolve;
  });
  await page.route(/dryRun=false/, (route) => released.then(() => route.continue()), { times: 1 });
  await visit(`environments/${id}`);
  await field("Name").fill("Renamed");
  await button("Save").click();
  await page.getByRole("link", { name: "Leave" }).click();
  await page.getByRole("link", { name: "New environment" }).click();
  await field("Name").fill("Half typed");
  const ended = page.waitForResponse(/dryRun=false/);
  release();
  await ended;
  await field("Warm runners").fill("0");
  assert.equal(await field("Name").inputValue(), "Half typed");
  await page.getByRole("link", { name: "Cancel" }).click();
  await updates().getByRole("listitem").filter({ hasText: "Renamed" }).getByText("succeeded").waitFor();
});

test("a past warm-up and too large a disk are warned of, and errors use the form's words", async () => {
  await visit(`environments/${id}`);
  await text("Times are in Europe/Berlin");
  await field("Exposed ports").fill("70000");
  await button("Save").click();
  await refusedAt("Exposed ports", /^must be a whole number from 0 to 65535$/i);
  await field("Exposed ports").fill("");
  await button("Add a warm-up window").click();
  await field("From").fill("2020-07-01T10:00");
  await field("Until").fill("2020-07-01T08:00");
  await button("Save").click();
  await text(/^Warm-up window 1, Until: must be later than From$/);
  await field("Until").fill("2020-07-01T12:00");
  await field("Disk (MB)").fill("4096");
  await button("Save").click();
  const question = dialog("Not all of this will apply as written");
  await question.getByText(/^Disk: a runner can write only \d+ of 4096 MB, .* “Memory” of 256 MB/).waitFor();
  await question.getByText(/^Warm-up window 1: it is in the past; it ended at 1 Jul 2020.* 12:00 CEST/).waitFor();
  await question.getByRole("button", { name: "Save anyway" }).click();
  await text(/^Past warm-up: 50 runners from 1 Jul 2020.* 10:00 CEST until/);
});

test("a window in the hour that a clock change repeats stays put, and the skipped hour is refused", async () => {
  const window = { from: "2099-10-25T00:30:00Z", until: "2099-10-25T01:30:00Z", poolSize: 5 };
  await putEnvironment({ warmUp: [window] });
  await visit(`environments/${id}`);
  await field("Name").fill("Exam");
  await button("Save").click();
  await text(/^Warm-up: 5 runners from .*2:30 CEST until .*2:30 CET$/);
  assert.deepEqual((await stored()).warmUp, [window]);

  await visit(`environments/${id}`);
  await field("From").fill("2099-03-29T02:30");
  await button("Save").click();
  await text("Warm-up window 1, From: there is no such time in Europe/Berlin");
  await field("From").fill("2099-10-25T02:10");
  await field("From: this hour comes twice").selectOption({ label: "After the clocks go back (GMT+1)" });
  await button("Save").click();
  await heading("Environments");
  assert.deepEqual((await stored()).warmUp, [{ ...window, from: "2099-10-25T01:10:00Z" }]);
  await fitsPhone(["environments", `environments/${id}`]);
});

test("signing out revokes the link's token, after the playground has given its runner back", async () => {
  const visitor = (await newPage(browser)).page;
  await visitor.goto(server.signInLink);
  await visitor.getByRole("link", { name: "Try" }).click();
  await visitor.getByRole("button", { name: "Shell" }).click();
  await says(visitor, "Running");
  const token = await visitor.evaluate(() => sessionStorage.getItem("tidepool.token"));
  const status = async () =>
    (await fetch(`${server.url}/api/v1/whoami`, { headers: { authorization: `Bearer ${token}` } })).status;
  assert.equal(await status(), 200);
  await visitor.getByRole("button", { name: "Sign out" }).click();
  await heading("Sign in to the console", visitor);
  assert.deepEqual([await status(), await leases()], [401, []]);
  await visitor.close();
});

test("the runners' filters and page are in the address, and Back returns to the row that was opened", async () => {
  const metadata = { student: { name: "Zoë Müller" } };
  const { runnerId } = await server.call("POST", "runners", { executionEnvironmentId: id, metadata });
  await putEnvironment({ prewarmingPoolSize: 54 });
  await visit("runners");
  await heading("55 runners");
  await field("Environment").selectOption("Course");
  await button("Next").click();
  await text("Page 2 of 2");
  await focused(/^Next$/);
  for (const key of ["Tab", "End", "ArrowUp"]) await page.keyboard.press(key);
  const opened = await page.getByRole("row").nth(4).getByRole("link").first().innerText();
  await page.keyboard.press("Enter");
  await heading(`Runner ${opened}`);
  await page.goBack();
  await focused(new RegExp(`^${opened}$`));
  assert.equal(new URL(page.url()).hash, `#/runners?environment=${id}&page=2`);

  await field("State").selectOption("leased");
  await field("Search").pressSequentially("müller zoë");
  await page.waitForURL(/state=leased&search=m%C3%BCller\+zo%C3%AB$/);
  await focused(/^Search$/);
  await page.reload();
  await row(runnerId).getByText("Zoë Müller").waitFor();
  assert.equal(await field("Search").inputValue(), "müller zoë");
  await field("Search").fill("nobody");
  await heading("No runner matches these filters");
  await page.goBack();
  await text("Page 2 of 2");
  assert.equal(await field("Search").inputValue(), "");
});

test("a runner's page shows its metadata and dot files, watches a program, and links to a preview", async () => {
  const metadata = { student: { name: "<img src=x> Ada" }, attempt: 2 };
  const { runnerId } = await server.call("POST", "runners", { executionEnvironmentId: id, metadata });
  const copy = [{ path: ".profile" }, { path: "site/index.html", text: "<h1>My site</h1>" }];
  await server.call("PATCH", `runners/${runnerId}/files`, { copy });
  const command = "python3 -u -m http.server -d site -b 127.0.0.1 8000";
  const { websocketUrl } = await start(runnerId, command);
  await page.evaluate(
    (url) => new Promise((resolve) => new WebSocket(url, "tidepool.v1").addEventListener("message", resolve)),
    `${server.url.replace("http", "ws")}/api/v1/${websocketUrl.split("/api/v1/")[1]}`,
  );

  await visit(`runners/${runnerId}`);
  const card = (name: string) => page.getByRole("region", { name });
  assert.match(await card("Metadata").innerText(), /student\.name\s+<img src=x> Ada/);
  await button("Browse").click();
  await card("Files").getByText(".profile").waitFor();
  await field("Dot files").uncheck();
  await card("Files").getByText(".profile").waitFor({ state: "detached" });
  await card("Files").getByRole("button", { name: "site" }).press("Enter");
  await focused(/^index\.html/);

  await card("Programs").getByText(command).waitFor();
  await button("Watch").click();
  const watched = card("Programs").locator("tidepool-terminal");
  const sees = (pattern: RegExp) =>
    eventually(async () =>
      assert.match(await watched.evaluate((terminal: TidepoolTerminal) => terminal.text), pattern),
    );
  await sees(/Serving HTTP/);
  await page.keyboard.press("Control+C");
  await button("Get a link").click();
  const [preview] = await Promise.all([
    page.waitForEvent("popup"),
    page.getByRole("link", { name: "Open port 8000" }).click(),
  ]);
  await heading("My site", preview);
  assert.equal(await preview.evaluate(() => window.opener), null);
  await preview.close();
  await sees(/GET \/ HTTP/);
  await button("Stop watching").click();
  await fitsPhone([`runners/${runnerId}`, "runners"]);
  assert.equal((await server.call("GET", `runners/${runnerId}/executions`)).executions.length, 1);
});

test("the playground runs a renamed file's present code, as the learner's own file", async () => {
  await visit("playground");
  const write = async (code: string) => {
    await page.getByLabel("Source code").click();
    await page.keyboard.press("Control+A");
    await page.keyboard.insertText(code);
    await button("Run").click();
  };
  await write('test -O "$0" && echo old and mine');
  await shows(page, /^old and mine$/);
  await field("File").fill("");
  await field("File").pressSequentially("sh it's.sh");
  await write("echo new; ls");
  await shows(page, /^new\n"sh it's\.sh"$/);
  await field("Command").fill("sh main.sh");
  await button("Run").click();
  await shows(page, /main\.sh: No such file/);
});

test("on a phone Run brings the terminal into view, and Stop keeps the focus", async (context) => {
  context.after(() => page.setViewportSize({ width: 1280, height: 800 }));
  await page.setViewportSize({ width: 360, height: 640 });
  await visit("playground");
  await field("Command").fill("echo hello; cat");
  await button("Run").click();
  await shows(page, /hello/);
  const [terminal, bar] = [await terminalOf(page).boundingBox(), await page.getByRole("navigation").boundingBox()];
  assert(terminal && bar && terminal.y >= 0 && terminal.y + terminal.height <= bar.y, JSON.stringify([terminal, bar]));
  await button("Stop").press("Enter");
  await says(page, "Stopped");
  await focused(/Stop$/);
  await button("More").click();
  await page.getByRole("link", { name: "API" }).click();
  await page.waitForURL(/#\/api$/);
});
