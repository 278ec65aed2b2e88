// Verifies the webhooks that the server posts.

import { Webhook, WebhookVerificationError } from "standardwebhooks";
import { InvalidWebhook } from "./errors.js";
import type { Run } from "./types.js";

/** The headers of a `Request`, or those of `node:http` and the frameworks on it. */
export type WebhookHeaders = Headers | Record<string, string | string[] | undefined>;

/** Returns the run in a webhook, or throws `InvalidWebhook`. `body` must be as it arrived, not parsed. */
export function verifyWebhook(body: string | Uint8Array, headers: WebhookHeaders, secret: string): Run {
  const entries = headers instanceof Headers ? [...headers] : Object.entries(headers);
  const texts = Object.fromEntries(entries.map(([name, value = ""]) => [name, String(value)]));
  try {
    return new Webhook(secret.trim()).verify(Buffer.from(body), texts) as Run;
  } catch (cause) {
    throw cause instanceof WebhookVerificationError ? new InvalidWebhook(cause.message, { cause }) : cause;
  }
}
