import { Outbox } from "./outbox";
import {
  type Exit,
  type FromClient,
  type FromServer,
  type Mode,
  STDERR,
  STDIN,
  type Start,
  type Stream,
  SUBPROTOCOL,
  via,
} from "./protocol";

/** For a server that does not say how long it keeps the program. */
const RESUME_SECONDS = 30;
/** The server counts from when it notices a drop, which can be later than the page does. */
const NOTICE_MS = 30_000;
/** For this long after a drop the tries stay close, so that a restarted server is found at once. */
const EAGER_MS = 15_000;
/** Nothing runs yet, so a server that is out of reach is soon reported. */
const FIRST_TRIES = 4;
/** Scripts cannot see pings. After this much silence the server is asked for a sign of life. */
const SILENCE_MS = 5000;
/** The first `start` also waits for the runner. */
const FIRST_START_MS = 45_000;
const LATER_START_MS = 10_000;
const ACK_BYTES = 64 << 10;
/** Close codes that mean a fault on the way. With 4000, an earlier try of our own arrived late and took over. */
const DROPPED = new Set([1001, 1005, 1006, 1011, 1012, 1013, 1014, 4000]);

/** The server refuses with 4000 plus an HTTP status, since a browser would hide that status. */
const [UNKNOWN_TICKET, RUNNER_GONE, TOO_MANY_VIEWERS] = [4404, 4410, 4429];

export interface Listener {
  started(resumed: boolean): void;
  /** Call `done` once the bytes are shown: the program is slowed to that pace. */
  output(stream: Stream, bytes: Uint8Array, done: () => void): void;
  /** A watcher lagged, and misses some output. */
  skipped(): void;
  dropped(): void;
  exited(exit: Exit): void;
  failed(message: string): void;
}

/** One execution, carried over as many connections as it takes. */
export class Session {
  readonly #url: string;
  readonly #listener: Listener;
  /** Lets a used ticket work again, for when the first connection drops before its `start` has arrived. */
  readonly #retryKey = Array.from(crypto.getRandomValues(new Uint8Array(32)), (n) => (n % 16).toString(16)).join("");
  readonly #input = new Outbox();
  readonly #cleanup = new AbortController();
  #socket?: WebSocket;
  /** Given up, but left open until another has taken over: their close frame would kill the program. */
  #abandoned: WebSocket[] = [];
  #live = false;
  #resumeUrl?: URL;
  #resumeMs = 0;
  #mode?: Mode;
  #tries = 0;
  #droppedAt = 0;
  #timer?: ReturnType<typeof setTimeout>;
  #heard = false;
  #probed = false;
  #received = 0;
  #shown = 0;
  #acknowledged = 0;
  #replayEnd = 0;
  #size?: FromClient;
  #signals = new Set<string>();
  #eof: "no" | "due" | "sent" = "no";
  #stopping = false;

  constructor(url: string, listener: Listener) {
    this.#url = url;
    this.#listener = listener;
    // Back on a network, perhaps another one: the old connection cannot be trusted.
    const online = () => this.#resumeUrl && this.#drop();
    globalThis.addEventListener("online", online, { signal: this.#cleanup.signal });
    this.#connect();
  }

  send(bytes: Uint8Array) {
    if (this.#eof !== "no" || this.#mode === "watch") return;
    this.#input.push(bytes);
    this.#flush();
  }

  /** Set once it has started, if it attached to a program that was running. */
  get mode(): Mode | undefined {
    return this.#mode;
  }

  /** The screen is still taking output from before it attached. */
  get isReplaying(): boolean {
    return this.#shown < this.#replayEnd;
  }

  get inputIsStuck(): boolean {
    return this.#input.isStuck;
  }

  /** Discards the input that has not left yet, as a terminal does on Ctrl-C. */
  interrupt() {
    if (this.#live) this.#input.dropUnsent();
    this.signal("SIGINT");
  }

  signal(name: string) {
    this.#signals.add(name);
    this.#flush();
  }

  resize(cols: number, rows: number) {
    this.#size = { type: "resize", cols, rows };
    this.#say(this.#size);
  }

  endInput() {
    if (this.#eof === "no") this.#eof = "due";
    this.#flush();
  }

  /** Sends a close frame, which kills a program that is not detached. Without a connection, it first gets one. */
  stop() {
    this.#stopping = true;
    if (this.#live || !this.#resumeUrl) this.#finish();
  }

  #connect() {
    const url = new URL(this.#resumeUrl ?? this.#url);
    url.searchParams.set("stdinAcks", "true");
    url.searchParams.set("resumes", "true");
    url.searchParams.set("closeCodes", "true");
    if (this.#resumeUrl) url.searchParams.set("offset", String(this.#received));
    else url.searchParams.set("retryKey", this.#retryKey);
    const socket = new WebSocket(url, SUBPROTOCOL);
    socket.binaryType = "arraybuffer";
    socket.onmessage = ({ data }: MessageEvent<string | ArrayBuffer>) => {
      this.#heard = true;
      if (typeof data === "string") this.#hear(JSON.parse(data));
      else this.#output(new Uint8Array(data));
    };
    socket.onclose = ({ code, reason }) => this.#closed(code, reason);
    this.#socket = socket;
    this.#after(this.#resumeUrl ? LATER_START_MS : FIRST_START_MS, () => this.#drop());
  }

  #closed(code: number, reason: string) {
    const resumes = this.#resumeUrl !== undefined;
    // A viewer's place may still be taken by its own lost connection.
    if (DROPPED.has(code) || (resumes && code === TOO_MANY_VIEWERS)) this.#drop();
    else if (code === RUNNER_GONE) this.#fail("The lease has ended, and the program with it.");
    else if (code !== UNKNOWN_TICKET) this.#fail(`The server closed the connection${reason ? `: ${reason}` : "."}`);
    else this.#fail(resumes ? "The program ended while the connection was lost." : "The link is used or expired.");
  }

  #hear(message: FromServer) {
    if (message.type === "start") {
      this.#start(message);
    } else if (message.type === "skip") {
      this.#skipTo(message.offset);
    } else if (message.type === "ack") {
      this.#input.acknowledge(message.stdinOffset);
      this.#flush();
    } else if (message.type === "exit") {
      const { type: _, ...exit } = message;
      this.#finish();
      if (!this.#stopping) this.#listener.exited(exit);
    }
  }

  #start({ resumeUrl, stdinOffset, resumeTime = RESUME_SECONDS, mode, offset = this.#received, replayed = 0 }: Start) {
    if (this.#stopping) return this.#finish();
    const resumed = this.#resumeUrl !== undefined;
    this.#resumeUrl = via(this.#url, resumeUrl);
    this.#resumeMs = resumeTime * 1000 + NOTICE_MS;
    this.#mode = mode;
    if (resumed) this.#skipTo(offset);
    else [this.#received, this.#shown, this.#replayEnd] = [offset, offset, offset + replayed];
    this.#live = true;
    this.#tries = 0;
    this.#acknowledged = this.#received;
    for (const socket of this.#abandoned.splice(0)) socket.close();
    this.#input.rewind(stdinOffset);
    if (this.#eof === "sent") this.#eof = "due";
    if (this.#size) this.#say(this.#size);
    this.#flush();
    this.#watch();
    this.#listener.started(resumed);
  }

  #skipTo(offset: number) {
    if (offset <= this.#received) return;
    this.#received = offset;
    this.#listener.skipped();
  }

  #output(message: Uint8Array) {
    const bytes = message.subarray(1);
    this.#received += bytes.length;
    const end = this.#received;
    this.#listener.output(message[0] === STDERR ? "stderr" : "stdout", bytes, () => {
      this.#shown = end;
      if (this.#shown - this.#acknowledged >= ACK_BYTES) this.#acknowledge();
    });
  }

  #acknowledge() {
    if (this.#shown <= this.#acknowledged) return;
    this.#acknowledged = this.#shown;
    this.#say({ type: "ack", offset: this.#shown });
  }

  #flush() {
    if (!this.#live) return;
    for (const signal of this.#signals) this.#say({ type: "signal", signal });
    this.#signals.clear();
    for (const chunk of this.#input.take()) this.#sendInput(chunk);
    if (this.#eof === "due" && !this.#input.hasUnsent) {
      this.#eof = "sent";
      this.#say({ type: "eof" });
    }
  }

  #sendInput(bytes: Uint8Array) {
    const message = new Uint8Array(bytes.length + 1);
    message[0] = STDIN;
    message.set(bytes, 1);
    this.#socket?.send(message);
  }

  #say(message: FromClient) {
    if (this.#live) this.#socket?.send(JSON.stringify(message));
  }

  /** Notices a connection that has died without a word. The server answers empty input with an `ack`. */
  #watch() {
    if (!this.#heard && this.#probed) return this.#drop();
    this.#probed = !this.#heard;
    if (this.#probed) this.#sendInput(new Uint8Array());
    this.#heard = false;
    this.#acknowledge();
    this.#after(SILENCE_MS, () => this.#watch());
  }

  #drop() {
    const wasLive = this.#live;
    this.#abandon();
    if (wasLive) this.#droppedAt = performance.now();
    this.#tries++;
    const lostFor = performance.now() - this.#droppedAt;
    if (!this.#resumeUrl && this.#tries >= FIRST_TRIES) {
      this.#fail("Cannot connect: the server is out of reach.");
    } else if (this.#resumeUrl && lostFor > this.#resumeMs) {
      this.#fail("The connection was lost for too long.");
    } else {
      // With jitter, since a whole lecture hall loses its Wi-Fi at once.
      const longest = this.#resumeUrl && lostFor < EAGER_MS ? 800 : 3000;
      this.#after(Math.min(100 * 2 ** this.#tries, longest) * (0.5 + Math.random() / 2), () => this.#connect());
      if (wasLive) this.#listener.dropped();
    }
  }

  #abandon() {
    const socket = this.#socket;
    this.#socket = undefined;
    this.#live = false;
    if (!socket) return;
    socket.onmessage = socket.onclose = null;
    // A handshake that hangs would hold up the next one, and ending it sends no frame.
    if (socket.readyState === WebSocket.CONNECTING) socket.close();
    else if (socket.readyState === WebSocket.OPEN) this.#abandoned.push(socket);
  }

  #fail(message: string) {
    this.#finish();
    if (!this.#stopping) this.#listener.failed(message);
  }

  #finish() {
    clearTimeout(this.#timer);
    this.#cleanup.abort();
    this.#abandon();
    for (const socket of this.#abandoned.splice(0)) socket.close(1000);
  }

  #after(ms: number, action: () => void) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(action, ms);
  }
}
