import xtermCss from "@xterm/xterm/css/xterm.css";
import { describe, usage } from "./ending";
import { makeKeyBar } from "./key-bar";
import { LineEditor } from "./line-editor";
import type { Exit, Stream } from "./protocol";
import { Screen } from "./screen";
import { Session } from "./session";
import ownCss from "./terminal.css";

export type State = "idle" | "connecting" | "running" | "reconnecting" | "exited" | "stopped" | "failed";

interface Details {
  state: { state: State };
  start: null;
  output: { stream: Stream; data: Uint8Array };
  reconnecting: null;
  resume: null;
  resize: { cols: number; rows: number };
  exit: Exit;
  error: { message: string };
}

type Events = { [Name in keyof Details as `tidepool-${Name}`]: CustomEvent<Details[Name]> };

declare global {
  interface HTMLElementTagNameMap {
    "tidepool-terminal": TidepoolTerminal;
  }
  interface HTMLElementEventMap extends Events {}
}

/** It first cancels an escape sequence that the gap may have cut. */
const SKIPPED = "\x18\x1b[0m\r\n[some output is left out]\r\n";

const encoder = new TextEncoder();

function part(name: string, tag = "div"): HTMLElement {
  const element = document.createElement(tag);
  element.part.add(name);
  return element;
}

/** `<tidepool-terminal>`. docs/browser.md is its reference. */
export class TidepoolTerminal extends HTMLElement {
  // HTML lowers the case of `websocketUrl`.
  static observedAttributes = ["websocket-url", "websocketurl", "screen-reader"];

  readonly #box = part("screen");
  readonly #keys = makeKeyBar((keys) => this.#screen?.press(keys));
  readonly #status = part("status");
  readonly #message = part("message", "span");
  readonly #usage = part("usage", "span");
  #screen?: Screen;
  #session?: Session;
  #editor?: LineEditor;
  #url = "";
  /** The URL is yet to be opened. A ticket works once, so moving the element must not open it again. */
  #fresh = false;
  #state: State = "idle";

  constructor() {
    super();
    const root = this.attachShadow({ mode: "open" });
    const sheet = new CSSStyleSheet();
    sheet.replaceSync(xtermCss + ownCss);
    root.adoptedStyleSheets = [sheet];
    this.#status.setAttribute("role", "status");
    this.#status.append(this.#message, this.#usage);
    this.#message.textContent = "Not running";
    root.append(this.#box, this.#keys, this.#status);
    // A colour that the page changes starts a transition, which is the only notice there is of it.
    this.#box.addEventListener("transitionend", ({ target }) => target === this.#box && this.#screen?.restyle());
  }

  connectedCallback() {
    // A value that was set before this script loaded hides the setter.
    const early = Object.getOwnPropertyDescriptor(this, "websocketUrl");
    if (early && Reflect.deleteProperty(this, "websocketUrl")) this.#setUrl(early.value);
    this.#screen ??= this.#makeScreen();
    this.#open();
  }

  disconnectedCallback() {
    // An element that is only moved is back by then.
    queueMicrotask(() => {
      if (this.isConnected) return;
      this.stop();
      this.#screen?.dispose();
      this.#screen = undefined;
    });
  }

  attributeChangedCallback(name: string, _old: string | null, value: string | null) {
    if (name !== "screen-reader") this.websocketUrl = value;
    else if (this.#screen) this.#screen.terminal.options.screenReaderMode = value !== null;
  }

  get websocketUrl(): string {
    return this.#url;
  }

  /** Starts that execution, and stops the one before. */
  set websocketUrl(url: string | null) {
    this.#setUrl(url);
    this.#open();
  }

  get state(): State {
    return this.#state;
  }

  get cols(): number {
    return this.#screen?.terminal.cols ?? 80;
  }

  get rows(): number {
    return this.#screen?.terminal.rows ?? 24;
  }

  /** What the screen and its scrollback show. */
  get text(): string {
    return this.#screen?.text ?? "";
  }

  send(data: string | Uint8Array) {
    this.#session?.send(typeof data === "string" ? encoder.encode(data) : data);
  }

  signal(name: string) {
    this.#session?.signal(name);
  }

  endInput() {
    this.#session?.endInput();
  }

  stop() {
    if (!this.#session) return;
    const message = this.#session.mode ? "Disconnected" : "Stopped";
    this.#session.stop();
    this.#screen?.hurry();
    this.#end("stopped", message);
  }

  clear() {
    this.#screen?.clear();
  }

  override focus() {
    this.#screen?.terminal.focus();
  }

  #setUrl(url: string | null) {
    if ((url ?? "") === this.#url) return;
    this.stop();
    this.#url = url ?? "";
    this.#fresh = this.#url !== "";
  }

  #makeScreen(): Screen {
    const screen = new Screen(this.#box);
    const { terminal } = screen;
    terminal.options.screenReaderMode = this.hasAttribute("screen-reader");
    terminal.onData((keys) => {
      // xterm.js answers a program's questions, such as where the cursor is. Old ones have had their answer.
      if (this.#session?.isReplaying && keys.startsWith("\x1b")) return;
      if (keys === "\x03") screen.hurry();
      if (this.#editor) this.#editor.type(keys);
      else if (keys === "\x03" && this.#session?.inputIsStuck) this.#session.interrupt();
      else this.send(keys);
    });
    terminal.onBinary((report) => this.send(Uint8Array.from(report, (byte) => byte.charCodeAt(0))));
    terminal.onResize(({ cols, rows }) => {
      this.#session?.resize(cols, rows);
      this.#emit("resize", { cols, rows });
    });
    return screen;
  }

  #open() {
    const screen = this.#screen;
    if (!screen || !this.#fresh) return;
    this.#fresh = false;
    try {
      this.#session = this.#connect(screen);
    } catch (error) {
      const refused = error instanceof DOMException && error.name === "SecurityError";
      return this.#fail(
        refused ? "A page on https needs a wss:// address." : "websocketUrl is not a ws(s):// address.",
      );
    }
    this.#accept(true);
    this.#session.resize(this.cols, this.rows);
    this.#show("connecting", "Connecting…");
  }

  #connect(screen: Screen): Session {
    const pipes = this.hasAttribute("pipes");
    const isCurrent = () => this.#session === session;
    const session: Session = new Session(this.#url, {
      started: (resumed) => {
        const watches = session.mode === "watch";
        if (watches && !resumed) this.#accept(false);
        this.#show("running", watches ? "Watching" : "Running");
        this.#emit(resumed ? "resume" : "start", null);
      },
      output: (stream, data, done) => {
        screen.write(stream, data, pipes || stream === "stderr", done);
        this.#emit("output", { stream, data });
      },
      skipped: () => screen.echo(SKIPPED),
      dropped: () => {
        if (!isCurrent()) return;
        this.#show("reconnecting", "Connection lost. Reconnecting…");
        this.#emit("reconnecting", null);
      },
      exited: (exit) => screen.drain(() => isCurrent() && this.#exit(exit)),
      failed: (message) => screen.drain(() => isCurrent() && this.#fail(message)),
    });
    const editor = new LineEditor({
      echo: (text) => screen.echo(text),
      erase: (character) => screen.erase(character),
      send: (text) => this.send(text),
      interrupt: () => session.interrupt(),
      endInput: () => session.endInput(),
    });
    this.#editor = pipes ? editor : undefined;
    return session;
  }

  #exit(exit: Exit) {
    this.#end("exited", describe(exit), exit);
    this.#emit("exit", exit);
  }

  #fail(message: string) {
    this.#end("failed", message);
    this.#emit("error", { message });
  }

  #end(state: State, message: string, exit?: Exit) {
    this.#session = this.#editor = undefined;
    this.#accept(false);
    this.#show(state, message, exit);
  }

  #accept(accepting: boolean) {
    this.#screen?.accept(accepting);
    this.#keys.disabled = !accepting;
  }

  #show(state: State, message: string, exit?: Exit) {
    this.#state = state;
    this.#status.dataset.state = exit?.reason === "exited" && exit.exitCode === 0 ? "succeeded" : state;
    this.#status.title = this.#message.textContent = message;
    this.#usage.textContent = exit ? usage(exit) : "";
    this.#emit("state", { state });
  }

  #emit<Name extends keyof Details>(name: Name, detail: Details[Name]) {
    this.dispatchEvent(new CustomEvent(`tidepool-${name}`, { detail, bubbles: true, composed: true }));
  }
}
