// A client for Tidepool. Requests and answers have the API's own field names.

export { Client, type GradeOptions } from "./client.js";
export { ApiError, InvalidWebhook, NoGrade, TidepoolError, Unreachable } from "./errors.js";
export type { Lease } from "./lease.js";
export type { Output } from "./protocol.js";
export type { paths } from "./schema.js";
export type { Signal, Terminal } from "./terminal.js";
export type { Abortable, Options } from "./transport.js";
export type * from "./types.js";
export { verifyWebhook, type WebhookHeaders } from "./webhook.js";
