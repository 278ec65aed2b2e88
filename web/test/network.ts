import { connect, createServer, type Socket } from "node:net";
import { listen } from "./server";

/** A TCP relay on loopback that fails as Wi-Fi does. */
export class BadNetwork {
  /** Bytes in one direction after which each connection is cut, in the middle of whatever message. */
  cutAfter = { up: Number.POSITIVE_INFINITY, down: Number.POSITIVE_INFINITY };
  /** While false, new connections are refused. */
  reachable = true;
  /** How many of the next connections are cut when the server answers, with none of that answer passed on. */
  answersToLose = 0;
  readonly #sockets = new Set<Socket>();
  readonly #muted = new WeakSet<Socket>();
  readonly #listener = createServer((client) => this.#relay(client));
  #target = 0;

  /** The same socket, reached through this network. */
  async route(websocketUrl: string): Promise<string> {
    const url = new URL(websocketUrl);
    this.#target = Number(url.port);
    url.port = String(await listen(this.#listener));
    return url.href;
  }

  cut() {
    for (const socket of this.#sockets) socket.destroy();
  }

  /** The connections stay open, and nothing arrives any more. */
  mute() {
    for (const socket of this.#sockets) this.#muted.add(socket);
  }

  close() {
    this.cut();
    this.#listener.close();
  }

  #relay(client: Socket) {
    if (!this.reachable) return void client.destroy();
    const server = connect(this.#target, "127.0.0.1");
    this.#pass(client, server, "up");
    if (this.answersToLose-- > 0) server.once("data", () => server.destroy()).on("close", () => client.destroy());
    else this.#pass(server, client, "down");
  }

  #pass(from: Socket, to: Socket, direction: "up" | "down") {
    let left = this.cutAfter[direction];
    this.#sockets.add(from);
    from.on("error", () => from.destroy());
    from.on("close", () => this.#muted.has(from) || to.end());
    from.on("data", (bytes) => {
      if (this.#muted.has(from)) return;
      to.write(bytes.subarray(0, Math.min(left, bytes.length)));
      left -= bytes.length;
      if (left <= 0) from.destroy();
    });
  }
}
