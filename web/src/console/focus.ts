// Keeps the keyboard's place while pages change around it.

import type { RefObject } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";

const CONTROLS = "a[href], button:enabled, input:enabled, select:enabled, textarea:enabled, summary";
const ROWS_A_PAGE = 10;
/** How long after Back the link that was followed may take to be shown again. */
const RETURN_TIMEOUT_MS = 15_000;

/** Focuses any element. One that is no control does not become a stop for Tab. */
function tryFocus(element: Element | undefined): boolean {
  if (!(element instanceof HTMLElement)) return false;
  if (!element.matches(`${CONTROLS}, [tabindex], :disabled`)) element.tabIndex = -1;
  element.focus({ preventScroll: true });
  return document.activeElement === element && !element.matches(":disabled");
}

/** An element's place in its parent, as it was when the element got the focus. */
interface Place {
  element: Element;
  parent: HTMLElement;
  index: number;
}

function placesOf(element: Element): Place[] {
  const parent = element.parentElement;
  if (!parent || parent === document.body) return [];
  return [{ element, parent, index: [...parent.children].indexOf(element) }, ...placesOf(parent)];
}

/** When the focused element is removed or disabled, gives the focus to what took its place, or to what held it. */
export function keepFocus() {
  let places: Place[] = [];
  addEventListener("focusin", ({ target }) => {
    places = target instanceof Element ? placesOf(target) : [];
  });
  // A click on plain text takes the focus away on purpose.
  addEventListener("mousedown", ({ target, defaultPrevented }) => {
    if (!defaultPrevented && !places[0]?.element.contains(target as Node)) places = [];
  });
  const recover = () => {
    const last = places[0]?.element;
    if (!last || (last.isConnected && !last.matches(":disabled"))) return;
    if (document.activeElement !== document.body && document.activeElement !== last) return;
    for (const { parent, index } of places.filter(({ parent }) => parent.isConnected)) {
      if (tryFocus(parent.children[Math.min(index, parent.children.length - 1)]) || tryFocus(parent)) return;
    }
  };
  new MutationObserver(recover).observe(document.body, {
    subtree: true,
    childList: true,
    attributeFilter: ["disabled"],
  });
}

/** Focuses the link to `href` once the page has loaded it, unless the user has moved on. Returns the way to stop. */
function focusLinkWhenShown(main: HTMLElement, href: string): () => void {
  const observer = new MutationObserver(() => {
    const target = main.querySelector<HTMLElement>(`a[href="${CSS.escape(href)}"]`);
    if (document.activeElement !== main) return stop();
    if (!target) return;
    stop();
    target.focus({ preventScroll: true });
    target.scrollIntoView({ block: "center" });
  });
  const timer = setTimeout(() => stop(), RETURN_TIMEOUT_MS);
  const stop = () => {
    observer.disconnect();
    clearTimeout(timer);
  };
  observer.observe(main, { subtree: true, childList: true });
  return stop;
}

/** A new page starts at its top, as after a real load. Back returns to the link that was followed. */
export function usePageFocus(main: RefObject<HTMLElement | null>, page: string) {
  const shownPage = useRef(page);
  useLayoutEffect(() => {
    const onClick = ({ target }: MouseEvent) => {
      const link = (target as Element).closest("a[href^='#/']");
      if (link) history.replaceState(link.closest("main") && { followed: link.getAttribute("href") }, "");
    };
    addEventListener("click", onClick);
    return () => removeEventListener("click", onClick);
  }, []);
  useLayoutEffect(() => {
    if (page === shownPage.current || !main.current) return;
    shownPage.current = page;
    main.current.focus({ preventScroll: true });
    scrollTo(0, 0);
    const followed: string | undefined = history.state?.followed;
    return followed ? focusLinkWhenShown(main.current, followed) : undefined;
  }, [main, page]);
}

/** A table's key handler: arrows, Home, End, PageUp and PageDown go to the same control of another row. */
export function moveBetweenRows(event: KeyboardEvent) {
  const steps: Record<string, number | undefined> = {
    ArrowUp: -1,
    ArrowDown: 1,
    PageUp: -ROWS_A_PAGE,
    PageDown: ROWS_A_PAGE,
    Home: Number.NEGATIVE_INFINITY,
    End: Number.POSITIVE_INFINITY,
  };
  const [step, target] = [steps[event.key], event.target as HTMLElement];
  const row = target.closest("tr");
  if (!step || !row?.parentElement || event.altKey || target.matches("input, select, textarea")) return;
  const rows = [...row.parentElement.children].filter((each) => each.querySelector(CONTROLS));
  const column = [...row.querySelectorAll(CONTROLS)].indexOf(target);
  const next = rows[Math.max(0, Math.min(rows.length - 1, rows.indexOf(row) + step))];
  const controls = next?.querySelectorAll<HTMLElement>(CONTROLS);
  (controls?.[column] ?? controls?.[0])?.focus();
  event.preventDefault();
}
