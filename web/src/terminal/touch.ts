// Scrolling with a finger, which xterm.js does not have.

import type { Terminal } from "@xterm/xterm";

/** A flick's speed falls to about a third in this time. */
const GLIDE_MS = 325;
/** In pixels a millisecond. A slower glide stops. */
const MIN_SPEED = 0.05;
/** A finger that rested this long before it was lifted does not flick. */
const REST_MS = 80;

/** Lets a finger drag and flick the scrollback in `box`. Where there is no more of it, the page scrolls as usual. */
export function scrollByTouch(box: HTMLElement, terminal: Terminal, signal: AbortSignal) {
  let finger: { y: number; time: number } | undefined;
  let [speed, leftOver, frame] = [0, 0, 0];

  /** Moves the text up by `pixels`. Returns false if it is at that end already. */
  const scroll = (pixels: number): boolean => {
    const { viewportY, baseY } = terminal.buffer.active;
    if (pixels < 0 ? viewportY === 0 : viewportY === baseY) return false;
    leftOver += (pixels * terminal.rows) / box.clientHeight;
    terminal.scrollLines(Math.trunc(leftOver));
    leftOver %= 1;
    return true;
  };
  const glide = (since: number) => {
    frame = requestAnimationFrame(() => {
      const now = performance.now();
      speed *= Math.exp((since - now) / GLIDE_MS);
      if (!signal.aborted && Math.abs(speed) > MIN_SPEED && scroll(speed * (now - since))) glide(now);
    });
  };

  const onStart = ({ touches, timeStamp }: TouchEvent) => {
    cancelAnimationFrame(frame);
    speed = leftOver = 0;
    // Two fingers zoom the page.
    finger = touches[0] && touches.length === 1 ? { y: touches[0].clientY, time: timeStamp } : undefined;
  };
  const onMove = (event: TouchEvent) => {
    const y = event.touches[0]?.clientY;
    if (!finger || y === undefined || y === finger.y) return;
    const moved = event.cancelable && scroll(finger.y - y);
    if (moved) event.preventDefault();
    speed = moved ? (finger.y - y) / Math.max(event.timeStamp - finger.time, 8) : 0;
    finger = { y, time: event.timeStamp };
  };
  const onEnd = ({ timeStamp }: TouchEvent) => {
    if (finger && timeStamp - finger.time < REST_MS) glide(performance.now());
    finger = undefined;
  };
  box.addEventListener("touchstart", onStart, { signal, passive: true });
  box.addEventListener("touchmove", onMove, { signal, passive: false });
  box.addEventListener("touchend", onEnd, { signal });
}
