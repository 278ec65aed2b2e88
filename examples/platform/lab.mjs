// One learner's lab: a lease with a workspace, and at most one program in it.

import { randomUUID } from "node:crypto";
import { call, except, Refusal, request } from "./tidepool.mjs";

const ENVIRONMENT = Number(process.env.TIDEPOOL_ENVIRONMENT ?? 0);
const WEB_PORT = 8000;
const STARTER_FILES = [
  { path: "main.py", text: 'name = input("Name? ")\nprint("Hello,", name)\n' },
  { path: "index.html", text: "<h1>My page</h1>\n" },
];

/** @typedef {{code: string, cols: number, rows: number}} Draft */

export class Lab {
  /** Whoever has it may watch. */
  watchKey = randomUUID();
  #learner;
  /** @type {string | undefined} */
  #runner;

  /** @param {string} learner */
  constructor(learner) {
    this.#learner = learner;
  }

  /** What a page needs after a load: the code, and the program if one still runs. */
  open() {
    return this.#withRunner(async (runner) => {
      const read = () => request("GET", `${runner}/files/raw?path=main.py`);
      let file = await read().catch(except(424));
      if (!file) {
        await call("PATCH", `${runner}/files`, { owner: "user", copy: STARTER_FILES });
        file = await read();
      }
      return { code: await file.text(), websocketUrl: await attach(runner, "write"), watchKey: this.watchKey };
    });
  }

  /** @param {Draft} draft */
  run(draft) {
    return this.#withRunner((runner) => start(runner, draft, "python3 main.py"));
  }

  /** @param {Draft} draft */
  serve(draft) {
    return this.#withRunner(async (runner) => {
      const { url } = await call("POST", `${runner}/previews`, { port: WEB_PORT });
      const command = `python3 -m http.server --bind 127.0.0.1 ${WEB_PORT}`;
      return { ...(await start(runner, draft, command)), previewUrl: url };
    });
  }

  stop() {
    return this.#withRunner(stopAll);
  }

  /**
   * A quick hint. The learner controls this runner, so a grade would come from a graded run.
   * @param {Draft} draft
   */
  check({ code }) {
    return this.#withRunner(async (runner) => {
      await save(runner, code);
      const execution = { command: "python3 main.py", stdin: "world\n", timeLimit: 10, mergeOutput: true };
      const { stdout, reason } = await call("POST", `${runner}/execute?wait=true`, execution);
      if (reason === "time_limit") return { message: "It took too long." };
      return { message: stdout.includes("Hello, world") ? "Well done!" : `It printed: ${stdout.slice(-1000)}` };
    });
  }

  /** The files, as a tar. */
  download() {
    return this.#withRunner((runner) => request("GET", `${runner}/files/archive`));
  }

  /** Watching claims nothing. */
  async watch() {
    return { websocketUrl: this.#runner && (await attach(this.#runner, "watch").catch(except(410))) };
  }

  /** @param {Draft} draft */
  async leave({ code }) {
    await this.#withRunner((runner) => save(runner, code));
    await this.release();
    const { saveError } = await call("GET", `workspaces/${this.#learner}`);
    if (saveError) throw new Refusal(507, { message: `Your latest changes were not kept: ${saveError}` });
    return { message: "Your files are kept. See you next time." };
  }

  /** Tidepool answers once it has saved the workspace. */
  async release() {
    if (this.#runner) await call("DELETE", this.#runner).catch(except(410));
    this.#runner = undefined;
  }

  async #claim() {
    const { runnerId } = await call("POST", "runners", {
      executionEnvironmentId: ENVIRONMENT,
      workspace: this.#learner,
      metadata: { course: "example", learner: this.#learner },
      // A lab that is left open ends by itself, but not under someone who types.
      inactivityTimeout: 600,
      activity: "input",
    }).catch((error) => {
      // Another tab, or this server before its restart, has the lease already.
      if (error.status === 409 && error.runnerId) return error;
      throw error;
    });
    this.#runner = `runners/${runnerId}`;
    return this.#runner;
  }

  /**
   * Does `work` in the lease. If that has ended, a new one brings the files back.
   * @template T
   * @param {(runner: string) => Promise<T>} work
   */
  async #withRunner(work) {
    try {
      if (this.#runner) return await work(this.#runner);
    } catch (error) {
      if (!(error instanceof Refusal && error.status === 410)) throw error;
    }
    return work(await this.#claim());
  }
}

/** @type {(runner: string, code: string) => Promise<void>} */
const save = (runner, code) =>
  call("PATCH", `${runner}/files`, { owner: "user", copy: [{ path: "main.py", text: code }] });

/** @type {(runner: string) => Promise<string[]>} */
const running = async (runner) => {
  /** @type {{executions: {executionId: string}[]}} */
  const { executions } = await call("GET", `${runner}/executions`);
  return executions.map(({ executionId }) => `${runner}/executions/${executionId}`);
};

/** @type {(runner: string) => Promise<object>} */
const stopAll = async (runner) => {
  for (const execution of await running(runner)) await call("DELETE", execution).catch(except(404));
  return {};
};

/** @type {(runner: string, draft: Draft, command: string) => Promise<{websocketUrl: string}>} */
const start = async (runner, { code, cols, rows }, command) => {
  await stopAll(runner);
  await save(runner, code);
  const execution = { command, cols, rows, timeLimit: 3600, detach: true, mergeOutput: true };
  const { websocketUrl } = await call("POST", `${runner}/execute`, execution);
  return { websocketUrl };
};

/** @type {(runner: string, mode: "watch" | "write") => Promise<string | undefined>} */
const attach = async (runner, mode) => {
  const [execution] = await running(runner);
  return execution && (await call("POST", `${execution}/attach`, { mode }).catch(except(404)))?.websocketUrl;
};
