// Real web applications in a runner without a network, through previews.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import type { Browser, Page } from "playwright-core";
import { launch, newPage, signIn } from "./browser";
import { eventually, Server, TOKEN } from "./server";

const server = new Server();
let browser: Browser;

before(async () => {
  await server.start();
  const environment = { image: "host", prewarmingPoolSize: 0, cpuLimit: 1000, memoryLimit: 1024, networkAccess: false };
  await server.call("PUT", "execution-environments/1", environment);
  browser = await launch();
});

after(async () => {
  await browser?.close();
  await server.stop();
});

/** Starts `command` in a new lease, in which it runs to the lease's end. Gives the preview of port 8000. */
async function serve(command: string, files: Record<string, string> = {}): Promise<string> {
  const runner = `runners/${await server.claim(1)}`;
  const copy = Object.entries(files).map(([path, text]) => ({ path, text }));
  await server.call("PATCH", `${runner}/files`, { owner: "user", copy });
  // If it ends by itself, its output says why.
  const ended = ({ reason, stdout }: Record<string, string>) => reason === "exited" && console.log(stdout);
  server.call("POST", `${runner}/execute?wait=true`, { command, mergeOutput: true }).then(ended, () => {});
  return (await server.call("POST", `${runner}/previews`, { port: 8000 })).url;
}

async function tab(context: { after(work: () => unknown): void }): Promise<Page> {
  const { page } = await newPage(browser);
  context.after(() => page.close());
  return page;
}

const FLASK = {
  "app.py": `
from flask import Flask, redirect, render_template_string, request, session, url_for
app = Flask(__name__)
app.secret_key = "test"
@app.get("/")
def form():
    return '<form method=post action=/notes/new><input name=note aria-label=Note><button>Add</button></form>'
@app.post("/notes/new")
def add():
    session["note"] = request.form["note"]
    return redirect(url_for("notes", _external=True))
@app.get("/notes/")
def notes():
    return render_template_string('<link rel=stylesheet href=/static/app.css><h1>{{ session.note }}</h1>')
`,
  "static/app.css": "h1 { color: rgb(1, 2, 3) }",
};
const RUN_FLASK = "/usr/bin/python3 -m flask run --port 8000";

async function addNote(page: Page, url: string, note: string) {
  await page.goto(url);
  await page.getByLabel("Note").fill(note);
  await page.getByRole("button").click();
  await page.getByRole("heading", { name: note }).waitFor();
}

test("a Flask app with a form, a session and absolute paths appears once it listens", async (context) => {
  const page = await tab(context);
  const url = await serve(`sleep 3; ${RUN_FLASK}`, FLASK);
  await addNote(page, url, "Grüße");
  assert.equal(page.url(), `${url}notes/`);
  const colour = () => page.getByRole("heading").evaluate((heading) => getComputedStyle(heading).color);
  await eventually(async () => assert.equal(await colour(), "rgb(1, 2, 3)"));
});

test("a learner's page can use neither the console nor a neighbour's preview", async (context) => {
  const page = await tab(context);
  const [neighbour, own] = await Promise.all([serve(RUN_FLASK, FLASK), serve(RUN_FLASK, FLASK)]);
  await signIn(page, server);
  await page.getByRole("link", { name: "Runners" }).first().waitFor();
  await addNote(page, neighbour, "private");
  await addNote(page, own, "mine");

  const found = await page.evaluate(
    async ([api, neighbour]) => {
      const read = (url: string) =>
        fetch(url, { credentials: "include" }).then(
          (answer) => answer.status,
          () => "blocked",
        );
      const storage = JSON.stringify([sessionStorage, localStorage, document.cookie, document.referrer]);
      // A flood of cookies for the common domain is how a page would push out or replace a credential.
      for (let index = 0; index < 200; index++) {
        // biome-ignore lint/suspicious/noDocumentCookie: it is what a learner's script would do
        document.cookie = `c${index}=x; domain=localhost; path=/`;
      }
      const answers = await Promise.all([`${api}/api/v1/runners`, `${neighbour}notes/`, "/api/v1/runners"].map(read));
      return { storage, answers };
    },
    [server.url, neighbour],
  );
  assert.deepEqual(found.answers, ["blocked", "blocked", 404]);
  for (const secret of [TOKEN, new URL(neighbour).hostname]) assert(!found.storage.includes(secret));
  await page.goto(`${neighbour}notes/`);
  await page.getByRole("heading", { name: "private" }).waitFor();
});

test("a Jupyter notebook runs a cell", async (context) => {
  const page = await tab(context);
  const cell = { cell_type: "code", source: "print(6 * 7000)", metadata: {}, outputs: [], execution_count: null };
  const metadata = { kernelspec: { name: "python3", display_name: "Python 3" } };
  const notebook = JSON.stringify({ cells: [cell], metadata, nbformat: 4, nbformat_minor: 4 });
  const options = "--no-browser --port 8000 --NotebookApp.token= --NotebookApp.allow_remote_access=True";
  const url = await serve(`PATH=/usr/bin jupyter-notebook ${options}`, { "lab.ipynb": notebook });
  await page.goto(`${url}notebooks/lab.ipynb`);
  await page.getByText("7000").first().waitFor();
  // A cell that is run before the kernel has connected stays empty.
  await eventually(async () => {
    await page.getByText("7000").first().click();
    await page.keyboard.press("Control+Enter");
    await page.getByText("42000").waitFor({ timeout: 3000 });
  });
});

test("a turtle draws where the learner clicks, through noVNC", async (context) => {
  const page = await tab(context);
  const drawing = `
import turtle
turtle.setup(400, 300, 0, 0)
turtle.dot(100, "#ff0000")
turtle.onscreenclick(lambda x, y: turtle.dot(100, "#0000ff"))
turtle.done()
`;
  const command = `export PATH=/usr/bin DISPLAY=:1
    Xtigervnc :1 -geometry 400x300 -SecurityTypes None -localhost &
    until [ -S /tmp/.X11-unix/X1 ]; do sleep 0.1; done
    python3 drawing.py &
    websockify --web /usr/share/novnc 127.0.0.1:8000 127.0.0.1:5901`;
  await page.goto(`${await serve(command, { "drawing.py": drawing })}vnc_lite.html`);
  const canvas = page.locator("canvas").first();
  const hasDot = (wanted: number[]) =>
    eventually(async () => {
      const pixel = await canvas.evaluate((it: HTMLCanvasElement) => [
        ...(it.getContext("2d")?.getImageData(220, 170, 1, 1).data ?? []),
      ]);
      // The picture may come as a JPEG.
      assert.deepEqual(
        pixel.slice(0, 3).map((value) => Math.round(value / 255)),
        wanted,
      );
    });
  await hasDot([1, 0, 0]);
  await canvas.click();
  await hasDot([0, 0, 1]);
});
