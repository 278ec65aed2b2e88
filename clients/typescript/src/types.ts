// Short names for the generated types.

import type { components, paths } from "./schema.js";

/** Every schema of the OpenAPI document, by its name. */
export type Schemas = components["schemas"];

export type ClaimRequest = Schemas["ClaimRequest"];
export type ExecutionEnd = Schemas["ExecutionEnd"];
export type ExecutionRequest = Schemas["ExecutionRequest"];
export type Run = Schemas["Run"];
export type RunRequest = Schemas["RunRequest"];
export type Verdict = Schemas["Verdict"];

/** The document's routes. A body that is no JSON is bytes here, where the generator makes it a string. */
export type Routes = { [Path in keyof paths]: { [Method in keyof paths[Path]]: WithBytes<paths[Path][Method]> } };

type WithBytes<Operation> = Operation extends { requestBody: { content: infer Content } }
  ? Omit<Operation, "requestBody"> & {
      requestBody: {
        content: { [Type in keyof Content]: Type extends "application/json" ? Content[Type] : Uint8Array };
      };
    }
  : Operation;
