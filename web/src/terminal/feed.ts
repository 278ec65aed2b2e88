/** xterm.js yields to the page only between writes, so each must be quick to parse. */
const SLICE = 4096;

/** Text that only prints and moves down, so that leaving it out changes no mode. */
const isPlain = (text: string) => !/[^\P{Cc}\r\n\t]/u.test(text);

type Write = (text: string, done: () => void) => void;

/** Output on its way to xterm.js, a slice at a time. It waits here, where a flood can still be skipped. */
export class Feed {
  readonly #write: Write;
  #waiting: { text: string; compute?(): string; done?(): void }[] = [];
  #writing = false;

  constructor(write: Write) {
    this.#write = write;
  }

  push(text: string, done?: () => void) {
    let at = 0;
    for (; at + SLICE < text.length; at += SLICE) this.#waiting.push({ text: text.slice(at, at + SLICE) });
    this.#waiting.push({ text: text.slice(at), done });
    this.#next();
  }

  /** For text that depends on what the screen shows once all before it is written. */
  pushComputed(compute: () => string) {
    // Until then a control character stands for it, so that it is never skipped.
    this.#waiting.push({ text: "\x1b", compute });
    this.#next();
  }

  /** Leaves out plain text that more than `kept` lines of plain text follow: it would scroll away unseen. */
  skipAhead(kept: number) {
    let lines = 0;
    for (const [index, slice] of [...this.#waiting.entries()].reverse()) {
      // After a line of plain text, a slice is not the rest of an escape sequence.
      const before = this.#waiting[index - 1]?.text ?? "";
      if (!isPlain(slice.text)) lines = 0;
      else if (lines > kept && before.includes("\n") && isPlain(before)) slice.text = "";
      else lines += slice.text.split("\r\n").length - 1;
    }
  }

  dispose() {
    this.#waiting = [];
  }

  #next() {
    const slice = this.#writing ? undefined : this.#waiting.shift();
    if (!slice) return;
    this.#writing = true;
    this.#write(slice.compute?.() ?? slice.text, () => {
      this.#writing = false;
      slice.done?.();
      this.#next();
    });
  }
}
