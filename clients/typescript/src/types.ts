// Short names for the generated types.

import type { components } from "./schema.js";

/** Every schema of the OpenAPI document, by its name. */
export type Schemas = components["schemas"];

export type ClaimRequest = Schemas["ClaimRequest"];
export type ExecutionEnd = Schemas["ExecutionEnd"];
export type ExecutionRequest = Schemas["ExecutionRequest"];
export type Run = Schemas["Run"];
export type RunRequest = Schemas["RunRequest"];
export type Verdict = Schemas["Verdict"];
