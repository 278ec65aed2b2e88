// What the console's test files share: a server, a page that is signed in, and ways to find things on it.

import assert from "node:assert/strict";
import { after, afterEach } from "node:test";
import type { BrowserContextOptions, Locator } from "playwright-core";
import { launch, newPage, signIn } from "./browser";
import { eventually, Server } from "./server";

const PHONE = { width: 360, height: 740 };

/** Waits until the texts of all that `locator` finds match, with bars between them and their white space reduced. */
export const reads = (locator: Locator, pattern: RegExp) =>
  eventually(async () => assert.match((await locator.allInnerTexts()).join(" | ").replace(/\s+/g, " "), pattern));

type Options = { variables?: Record<string, string>; context?: BrowserContextOptions };

/** Call it at the top of a file. It cleans up after the file's tests, and checks the page after each. */
export async function openConsole({ variables, context }: Options = {}) {
  const server = new Server();
  const browser = await launch();
  after(async () => {
    await browser.close();
    await server.stop();
  });
  await server.start(variables);
  const { page, faults } = await newPage(browser, context);
  afterEach(async () => {
    const injected = page.locator(":is(main, dialog) :is(img:not([src^='blob:']), script)");
    assert.equal(await injected.count(), 0, "a user's text became markup");
    assert.deepEqual(faults.splice(0), []);
  });

  const visit = (route: string) => page.goto(`${server.url}/#/${route}`);
  const heading = (name: string, on = page) => on.getByRole("heading", { name, exact: true }).waitFor();
  const button = (name: string) => page.getByRole("button", { name, exact: true });
  const field = (name: string) => page.getByLabel(name, { exact: true }).and(page.locator("input, textarea, select"));
  const text = (words: string | RegExp) => page.getByText(words).first().waitFor();

  /** Clicks a button that asks first, and agrees. */
  const confirm = async (name: string, answer = name) => {
    await button(name).click();
    await page.getByRole("dialog").getByRole("button", { name: answer }).click();
  };

  /** Waits until the focused element's text matches. The page as a whole never counts as focused. */
  const focused = (pattern: RegExp) =>
    eventually(async () => {
      const name = await page.evaluate(() => {
        const element = document.activeElement;
        return element?.matches("body, main") ? null : (element?.ariaLabel ?? element?.textContent);
      });
      assert.match(name ?? assert.fail("the focus is at the page's top"), pattern);
    });

  /** The field has the focus, is marked, and is described by the problem. */
  const refusedAt = (name: string, problem: RegExp) =>
    eventually(async () => {
      const input = field(name).and(page.locator(":focus[aria-invalid=true]"));
      assert.match(await page.locator(`#${await input.getAttribute("aria-describedby")}`).innerText(), problem);
    });

  const fitsPhone = async (routes: string[]) => {
    const before = page.viewportSize() ?? PHONE;
    await page.setViewportSize(PHONE);
    try {
      for (const route of routes) {
        await visit("nowhere");
        await heading("Not found");
        await visit(route);
        await page.locator("main :is(.card, .empty)").first().waitFor();
        await eventually(async () => assert.equal(await page.locator(".loading").count(), 0));
        const overflowing = await page.evaluate(
          (width) =>
            [...document.querySelectorAll("main *, nav *")]
              .filter((element) => element.getBoundingClientRect().right > width)
              .map((element) => element.outerHTML.slice(0, 80)),
          PHONE.width,
        );
        assert.deepEqual(overflowing, [], route);
      }
    } finally {
      await page.setViewportSize(before);
    }
  };

  await signIn(page, server);
  await heading("Environments");
  return { server, browser, page, faults, visit, heading, button, field, text, confirm, focused, refusedAt, fitsPhone };
}
