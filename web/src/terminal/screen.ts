import { FitAddon } from "@xterm/addon-fit";
import { Terminal } from "@xterm/xterm";
import { erasure } from "./erase";
import { Feed } from "./feed";
import type { Stream } from "./protocol";
import { scrollByTouch } from "./touch";
import { setCharacterWidths } from "./widths";

const SCROLLBACK_LINES = 5000;
/** Leaves the modes that a program may have died in: colours, mouse reports, a hidden cursor. */
const SOFT_RESET = "\x1b[!p\x1b[?1000l\x1b[?1002l\x1b[?1003l";

/** What keys do while no program takes them. */
const SCROLL_KEYS: Record<string, ((terminal: Terminal) => void) | undefined> = {
  ArrowUp: (terminal) => terminal.scrollLines(-1),
  ArrowDown: (terminal) => terminal.scrollLines(1),
  PageUp: (terminal) => terminal.scrollPages(-1),
  PageDown: (terminal) => terminal.scrollPages(1),
  Home: (terminal) => terminal.scrollToTop(),
  End: (terminal) => terminal.scrollToBottom(),
};

/** xterm.js in a box: sized to it, coloured by its styles, and not a trap for the keyboard. */
export class Screen {
  readonly terminal = new Terminal({
    scrollback: SCROLLBACK_LINES,
    // For the widths of characters.
    allowProposedApi: true,
    lineHeight: 1.15,
    minimumContrastRatio: 4.5,
    cursorInactiveStyle: "outline",
    // Output stays text: a program cannot make a link that opens.
    linkHandler: { activate() {} },
  });
  readonly #feed = new Feed((text, done) => this.terminal.write(text, done));
  readonly #fit = new FitAddon();
  readonly #box: HTMLElement;
  readonly #observer = new ResizeObserver(() => this.fit());
  readonly #cleanup = new AbortController();
  #decoders = decoders();
  #escaped = false;
  #accepting = false;

  constructor(box: HTMLElement) {
    this.#box = box;
    this.restyle();
    this.terminal.loadAddon(this.#fit);
    setCharacterWidths(this.terminal);
    this.terminal.attachCustomKeyEventHandler((event) => this.#isOurs(event));
    this.terminal.open(box);
    this.fit();
    this.#observer.observe(box);
    scrollByTouch(box, this.terminal, this.#cleanup.signal);
    this.accept(false);
  }

  /** Takes the font and colours that the page gave the element. */
  restyle() {
    const { fontFamily, fontSize, color, backgroundColor: background } = getComputedStyle(this.#box);
    const theme = { background, foreground: color, cursor: color, selectionBackground: "#5aa9c866" };
    this.terminal.options = { fontFamily, fontSize: Number.parseFloat(fontSize) || 14, theme };
  }

  fit() {
    // A hidden element keeps its last size.
    if (this.#box.clientWidth > 0 && this.#box.clientHeight > 0) this.#fit.fit();
  }

  /** Whether a program is there to take keys. */
  accept(accepting: boolean) {
    this.#accepting = accepting;
    this.terminal.options.disableStdin = !accepting;
    this.#feed.push(SOFT_RESET + (accepting ? "\x1b[?25h" : "\x1b[?25l"));
    if (accepting) this.#decoders = decoders();
  }

  /** Each stream has its own decoder, since the other may cut into one of its characters. */
  write(stream: Stream, bytes: Uint8Array, isPipe: boolean, done: () => void) {
    const text = this.#decoders[stream].decode(bytes, { stream: true });
    this.#feed.push(isPipe ? text.replaceAll("\n", "\r\n") : text, done);
  }

  echo(text: string) {
    this.#feed.push(text);
  }

  /** Takes back the echo of the last character. */
  erase(character: string) {
    this.#feed.pushComputed(() => erasure(this.terminal, character));
  }

  /** As if these keys were typed. A program may have asked for another form of the arrows. */
  press(keys: string) {
    this.terminal.input(this.terminal.modes.applicationCursorKeysMode ? keys.replace("\x1b[", "\x1bO") : keys);
  }

  /** Catches up with a flood, of which a MiB can be waiting, and ends at the same screen. */
  hurry() {
    this.#feed.skipAhead(SCROLLBACK_LINES + this.terminal.rows);
  }

  /** Calls back when all that was written is on the screen. */
  drain(done: () => void) {
    this.hurry();
    this.#feed.push(this.#decoders.stdout.decode() + this.#decoders.stderr.decode(), done);
  }

  /** In the stream of writes, so that it also clears what is still to be parsed. */
  clear() {
    this.#feed.push(`\x18\x1bc${this.#accepting ? "" : "\x1b[?25l"}`);
  }

  get text(): string {
    const buffer = this.terminal.buffer.active;
    let text = "";
    for (let row = 0; row < buffer.length; row++) {
      const line = buffer.getLine(row);
      text += (row > 0 && !line?.isWrapped ? "\n" : "") + line?.translateToString(true);
    }
    return text.trimEnd();
  }

  dispose() {
    this.#observer.disconnect();
    this.#cleanup.abort();
    this.#feed.dispose();
    this.terminal.dispose();
  }

  /** False leaves a key to the browser. */
  #isOurs(event: KeyboardEvent): boolean {
    if (event.type !== "keydown" || event.key === "Shift") return true;
    const afterEscape = this.#escaped;
    this.#escaped = event.key === "Escape";
    const scroll = this.#accepting || event.altKey ? undefined : SCROLL_KEYS[event.key];
    if (scroll && this.terminal.buffer.active.baseY > 0) {
      event.preventDefault();
      scroll(this.terminal);
    }
    if (!this.#accepting || (event.key === "Tab" && (afterEscape || event.shiftKey))) return false;
    const key = event.ctrlKey && !event.altKey ? event.key.toLowerCase() : "";
    if (key === "c" && this.terminal.hasSelection()) {
      // After the browser has copied it, so that a second Ctrl-C interrupts.
      setTimeout(() => this.terminal.clearSelection());
      return false;
    }
    return key !== "v";
  }
}

const decoders = () => ({ stdout: new TextDecoder(), stderr: new TextDecoder() });
