// The client's side of tidepool.v1, without I/O: what has arrived, and what is due to be sent.

import { StringDecoder } from "node:string_decoder";
import type { ExecutionEnd } from "./types.js";

const STDIN = Buffer.of(0);
const STDERR = 2;
/** Input that may be on its way unconfirmed. It is far below the server's 4 MiB, so that a signal is always heard. */
const INPUT_WINDOW = 512 << 10;
const INPUT_MESSAGE = 32 << 10;
const ACK_EVERY = 64 << 10;

/** A piece of a program's output. */
export interface Output {
  stream: "stdout" | "stderr";
  data: Buffer;
  /** `data` as UTF-8. A character that is split between two pieces is whole in the second. */
  text: string;
}

type Start = { type: "start"; resumeUrl: string; stdinOffset: number; resumeTime?: number; offset?: number };
type FromServer =
  Start | { type: "ack"; stdinOffset: number } | { type: "skip"; offset: number } | ({ type: "exit" } & ExecutionEnd);

/** One execution, over any number of connections. */
export class Protocol {
  resumeUrl?: string;
  resumeSeconds = 30;
  exit?: ExecutionEnd;
  /** The offset of the next byte of output. */
  received = 0;
  skipped = 0;
  #isLive = false;
  #unread: { output: Output; end: number }[] = [];
  #read = 0;
  #acknowledged = 0;
  #decoders = { stdout: new StringDecoder(), stderr: new StringDecoder() };
  /** The input from the offset `#confirmed` on, in pieces. The first `#sent` of them have left on this connection. */
  #input: Buffer[] = [];
  #written = 0;
  #confirmed = 0;
  #sent = 0;
  #sentOffset = 0;
  #inputHasEnded = false;
  #isEndDue = false;
  #size?: string;
  /** Messages that overtake input. */
  #urgent = new Set<string | Buffer>();

  get isInputBackedUp(): boolean {
    return this.#written - this.#confirmed > INPUT_WINDOW;
  }

  write(data: Buffer) {
    if (this.#inputHasEnded) throw new TypeError("the input has been ended");
    if (this.exit) return;
    for (let at = 0; at < data.length; at += INPUT_MESSAGE) this.#input.push(data.subarray(at, at + INPUT_MESSAGE));
    this.#written += data.length;
  }

  endInput() {
    this.#inputHasEnded = this.#isEndDue = true;
  }

  resize(cols: number, rows: number) {
    // The server would kill the program for a message that is out of range.
    if (![cols, rows].every((size) => Number.isInteger(size) && size >= 1 && size <= 65535)) {
      throw new RangeError("cols and rows must be whole numbers from 1 to 65535");
    }
    if (this.#size) this.#urgent.delete(this.#size);
    this.#size = JSON.stringify({ type: "resize", cols, rows });
    this.#urgent.add(this.#size);
  }

  signal(signal: string) {
    this.#urgent.add(JSON.stringify({ type: "signal", signal }));
  }

  /** Asks for a sign of life. The server answers empty input with an `ack`. */
  probe() {
    this.#urgent.add(STDIN);
  }

  /** Takes the next piece of output. Only what is taken is acknowledged, so a slow reader slows the program. */
  read(): Output | undefined {
    const next = this.#unread.shift();
    this.#read = next?.end ?? this.#read;
    return next?.output;
  }

  disconnected() {
    this.#isLive = false;
  }

  receive(message: Buffer, isBinary: boolean) {
    if (isBinary) {
      const [stream, data] = [message[0] === STDERR ? "stderr" : "stdout", message.subarray(1)] as const;
      this.received += data.length;
      this.#unread.push({ output: { stream, data, text: this.#decoders[stream].write(data) }, end: this.received });
      return;
    }
    const fields: FromServer = JSON.parse(message.toString());
    if (fields.type === "start") this.#start(fields);
    else if (fields.type === "ack") this.#confirm(fields.stdinOffset);
    else if (fields.type === "skip") this.#skipTo(fields.offset);
    else if (fields.type === "exit") {
      const { type: _, ...exit } = fields;
      this.exit = exit;
    }
  }

  /** Takes the messages that are due. */
  takeDue(): (string | Buffer)[] {
    if (!this.#isLive || this.exit) return [];
    const due = [...this.#urgent];
    this.#urgent.clear();
    if (this.#read - this.#acknowledged >= ACK_EVERY) {
      this.#acknowledged = this.#read;
      due.push(JSON.stringify({ type: "ack", offset: this.#read }));
    }
    while (this.#sentOffset - this.#confirmed < INPUT_WINDOW) {
      const piece = this.#input[this.#sent];
      if (!piece) break;
      due.push(Buffer.concat([STDIN, piece]));
      this.#sent++;
      this.#sentOffset += piece.length;
    }
    if (this.#isEndDue && this.#sentOffset === this.#written) {
      this.#isEndDue = false;
      due.push(JSON.stringify({ type: "eof" }));
    }
    return due;
  }

  #start({ resumeUrl, stdinOffset, resumeTime = this.resumeSeconds, offset = this.received }: Start) {
    if (!this.resumeUrl) this.received = offset;
    this.#skipTo(offset);
    this.resumeUrl = resumeUrl;
    this.resumeSeconds = resumeTime;
    this.#acknowledged = this.received;
    // What the last connection carried may be lost, so all that the server does not confirm is sent again.
    this.#confirm(stdinOffset);
    this.#sent = 0;
    this.#sentOffset = this.#confirmed;
    this.#isEndDue = this.#inputHasEnded;
    if (this.#size) this.#urgent.add(this.#size);
    this.#isLive = true;
  }

  /** Forgets the input up to `offset`, which may lie within a piece. */
  #confirm(offset: number) {
    let whole = 0;
    for (const piece of this.#input) {
      const count = Math.min(piece.length, Math.max(offset - this.#confirmed, 0));
      this.#confirmed += count;
      if (count < piece.length) {
        this.#input[whole] = piece.subarray(count);
        break;
      }
      whole++;
    }
    this.#input.splice(0, whole);
    this.#sent = Math.max(this.#sent - whole, 0);
  }

  #skipTo(offset: number) {
    this.skipped += Math.max(offset - this.received, 0);
    this.received = Math.max(this.received, offset);
  }
}
