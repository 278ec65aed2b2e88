// The errors that the client throws.

import type { Run, Schemas } from "./types.js";

/** The base of all errors of this package. */
export class TidepoolError extends Error {
  override name = this.constructor.name;
}

/** The server refused a request. `body` is its answer. */
export class ApiError extends TidepoolError {
  constructor(
    readonly status: number,
    readonly body: Schemas["Error"],
  ) {
    super(`${status}: ${body.message}`);
  }
}

/** No answer came, or a terminal's connection was lost for good. */
export class Unreachable extends TidepoolError {}

/** A run failed or was cancelled. That is not the learner's doing, and must not become a mark. */
export class NoGrade extends TidepoolError {
  constructor(readonly run: Run) {
    super(`run ${run.id} has no grade: ${run.error ?? run.status}`);
  }
}

/** A webhook's signature is missing, wrong or too old. */
export class InvalidWebhook extends TidepoolError {}
