// Pictures of every page, in light, in dark and at phone width, into web/screenshots/.

import { join } from "node:path";
import { setTimeout as pause } from "node:timers/promises";
import { launch, newPage, says, shows, signIn } from "./browser";
import { ROOT, Server } from "./server";
import { teachingScenes } from "./teaching-screenshots";

const DAY_MS = 86_400_000;

const LOOKS = {
  light: { colorScheme: "light", viewport: { width: 1280, height: 760 } },
  dark: { colorScheme: "dark", viewport: { width: 1280, height: 760 } },
  phone: { colorScheme: "light", viewport: { width: 375, height: 760 } },
} as const;

async function populate(server: Server) {
  for (const [id, name, prewarmingPoolSize, memoryLimit] of [
    [0, "Python for beginners", 6, 256],
    [1, "Systems programming", 4, 512],
    [2, "Algorithms exam", 3, 256],
  ] as const) {
    const inDays = (days: number) => new Date((Math.ceil(Date.now() / DAY_MS) + days) * DAY_MS).toISOString();
    const warmUp = id === 2 ? [{ from: inDays(1.375), until: inDays(1.5), poolSize: 40 }] : null;
    const environment = { name, image: "host", prewarmingPoolSize, memoryLimit, warmUp };
    await server.call("PUT", `execution-environments/${id}`, environment);
  }
  await Promise.all([0, 0, 0, 1].map((environment) => server.claim(environment)));
  const metadata = { student: { name: "Student 17", group: "Tuesday" }, exercise: "week-3" };
  const runner = (await server.call("POST", "runners", { executionEnvironmentId: 0, metadata })).runnerId;
  await server.call("PUT", `runners/${runner}/idle-behavior`, { idleBehavior: "hold" });
  await server.call("PATCH", `runners/${runner}/files`, {
    copy: [{ path: "main.py" }, { path: ".bashrc" }, { path: "tests/" }],
  });
  return runner;
}

/** Real claims, for the plots. */
async function traffic(server: Server, seconds: number) {
  for (let step = 0, end = Date.now() + seconds * 1000; Date.now() < end; step++) {
    await server.call("DELETE", `runners/${await server.claim(step % 3)}`);
    await pause(450 + 350 * Math.sin(step / 14));
  }
}

const server = new Server();
const browser = await launch();
try {
  await server.start();
  const scenes = await teachingScenes(server);
  const runner = await populate(server);
  for (const [look, options] of Object.entries(LOOKS)) {
    const { page } = await newPage(browser, options);
    const shoot = async (name: string) => {
      await page.locator(".card, .empty").first().waitFor();
      await page.waitForFunction(() => !document.querySelector(".loading"));
      await page.evaluate(() => scrollTo(0, 0));
      await page.screenshot({ path: join(ROOT, `web/screenshots/${look}-${name}.png`), fullPage: true });
    };
    const visit = async (route: string, heading: string | RegExp) => {
      await page.goto(`${server.url}/#/${route}`);
      await page.getByRole("heading", { name: heading }).first().waitFor();
    };
    const press = (name: string) => page.getByRole("button", { name, exact: true }).click();

    await signIn(page, server, "", "wrong");
    await page.getByText("wrong or revoked").waitFor();
    await shoot("sign-in");
    await signIn(page, server);
    await traffic(server, look === "light" ? Number(process.argv[2] ?? 7) : 7);
    await shoot("updates");
    const dismiss = page.getByRole("button", { name: "Dismiss" });
    while ((await dismiss.count()) > 0) await dismiss.first().press("Enter");
    await shoot("environments");
    await visit("environments/1", "Limits");
    await page.getByLabel("Memory (MB)").fill("1");
    await press("Add a warm-up window");
    await press("Save");
    await page.locator(".error").waitFor();
    await shoot("environment");
    await page.getByLabel("Memory (MB)").fill("128");
    await page.getByLabel("Disk (MB)").fill("1000");
    await press("Save");
    await page.getByRole("dialog").waitFor();
    await shoot("dialog");
    await visit("runners", /\d runners/);
    await shoot("runners");
    await visit(`runners/${runner}`, "Terminal");
    await press("Browse");
    await press("Open a shell");
    await says(page, "Running");
    await page.keyboard.type("ls -l --color\n");
    await shows(page, /tests/);
    await press("Get a link");
    await page.getByRole("button", { name: "Watch" }).last().click();
    await page.getByText("Watching", { exact: true }).waitFor();
    await shoot("runner");
    await visit("playground", "Editor");
    await press("Run");
    await shows(page, /name\?/);
    await page.keyboard.type("Ada\n");
    await says(page, "Exited");
    await shoot("playground");
    for (const [name, route, prepare] of scenes) {
      await visit("nowhere", "Not found");
      await visit(route, /^(?!Not found|There is no such page)/);
      await prepare?.(page);
      await shoot(name);
    }
    await visit("runners/0-gone", "This runner is gone");
    await shoot("empty");
    await visit("runs/none", "This could not be loaded");
    await shoot("error");
    await page.close();
  }
} finally {
  await browser.close();
  await server.stop();
}
