// As much of OpenAPI as the reference shows.

/** Guards against a schema that contains itself. */
export const DEEPEST = 5;

export interface Schema {
  $ref?: string;
  type?: string | string[];
  description?: string;
  enum?: string[];
  format?: string;
  default?: unknown;
  example?: unknown;
  examples?: unknown[];
  minimum?: number;
  maximum?: number;
  required?: string[];
  properties?: Record<string, Schema>;
  additionalProperties?: Schema | boolean;
  items?: Schema;
  allOf?: Schema[];
  oneOf?: Schema[];
}

export interface Message {
  $ref?: string;
  description?: string;
  content?: Record<string, { schema?: Schema; example?: unknown }>;
}

export interface Operation {
  summary?: string;
  description?: string;
  tags?: string[];
  security?: object[];
  parameters?: { name: string; in: string; required?: boolean; description?: string; schema?: Schema }[];
  requestBody?: Message;
  responses?: Record<string, Message>;
}

export interface Route {
  path: string;
  method: string;
  operation: Operation;
}

export interface Document {
  info: { description?: string };
  tags?: { name: string }[];
  paths: Record<string, Record<string, Operation>>;
}

/** What a `$ref` points at, under what stands beside it. */
export function follow<T extends { $ref?: string }>(document: Document, { $ref, ...own }: T): T {
  let target: unknown = $ref ? document : {};
  for (const key of $ref?.split("/").slice(1) ?? []) target = (target as Record<string, unknown>)?.[key];
  return { ...(target as T), ...own };
}

/** One schema in place of references, `allOf`, and `oneOf` with null. */
export function flatten(document: Document, schema: Schema): Schema {
  const { allOf, oneOf, ...own } = follow(document, schema);
  const choices = oneOf?.filter(({ type }) => type !== "null") ?? [];
  const parts = [...(allOf ?? []), ...choices].map((part) => flatten(document, part)).concat(own);
  return {
    ...Object.assign({}, ...parts),
    properties: Object.assign({}, ...parts.map((part) => part.properties)),
    required: parts.flatMap((part) => part.required ?? []),
    enum: parts.flatMap((part) => part.enum ?? []),
  };
}

/** The type in words, and the schema whose fields are to be listed under it. */
export function explain(document: Document, schema: Schema): { words: string; inner: Schema } {
  const flat = flatten(document, schema);
  const element = flat.items ?? (typeof flat.additionalProperties === "object" ? flat.additionalProperties : undefined);
  if (element) {
    const { words, inner } = explain(document, element);
    return { words: `${flat.items ? "list" : "map"} of ${words}`, inner };
  }
  const names = flat.enum?.length ? flat.enum : [flat.type ?? "any"].flat().filter((type) => type !== "null");
  const range = flat.maximum === undefined ? "" : `, ${flat.minimum ?? 0} to ${flat.maximum}`;
  // The default of an object or a list says no more than those of its fields.
  const usual = flat.default === undefined || typeof flat.default === "object" ? "" : `, default ${flat.default}`;
  return { words: names.join(" | ") + range + usual, inner: flat };
}

/** A parameter, or a field of a body. */
export interface Field {
  name: string;
  /** Its type and its place, in words. */
  notes: string[];
  required: boolean;
  description?: string;
  fields: Field[];
}

/** The required fields come first, and then those that an example uses or that are required in some requests. */
function requiredFirst(fields: Field[], example: object = {}): Field[] {
  const rank = ({ name, required, description = "" }: Field) =>
    required ? 0 : name in example ? 1 : description.includes("Required") ? 2 : 3;
  return fields.sort((a, b) => rank(a) - rank(b));
}

function fieldOf(document: Document, name: string, schema: Schema, required: boolean, depth: number): Field {
  return {
    name,
    notes: [explain(document, schema).words],
    required,
    description: flatten(document, schema).description,
    fields: depth < DEEPEST ? fieldsOf(document, schema, depth + 1) : [],
  };
}

function fieldsOf(document: Document, schema: Schema, depth = 0): Field[] {
  const { properties = {}, required = [], example } = explain(document, schema).inner;
  return requiredFirst(
    Object.entries(properties).map(([name, field]) => fieldOf(document, name, field, required.includes(name), depth)),
    Object(example),
  );
}

export function parametersOf(document: Document, { parameters = [] }: Operation): Field[] {
  const fields = parameters.map(({ name, schema = {}, required = false, description, in: place }) => {
    const field = fieldOf(document, name, schema, required, 0);
    return { ...field, notes: [...field.notes, `in the ${place}`], description: description ?? field.description };
  });
  return requiredFirst(fields);
}

export function bodyFields(document: Document, message: Message = {}): Field[] {
  return Object.values(follow(document, message).content ?? {}).flatMap(({ schema = {} }) =>
    fieldsOf(document, schema),
  );
}

/** Whether a field's name or description contains `search`, which is in lower case. */
export const mentions = ({ name, description = "" }: Field, search: string) =>
  `${name} ${description}`.toLowerCase().includes(search);

/** The paths of a route's fields that mention `search`, or `undefined` if nothing of the route does. */
export function findIn(document: Document, { path, method, operation }: Route, search: string): string[] | undefined {
  const { summary, description, tags, requestBody, responses = {} } = operation;
  if (`${method} ${path} ${summary}`.toLowerCase().includes(search)) return [];
  const paths = (fields: Field[], prefix = ""): string[] =>
    fields.flatMap((field) => [
      ...(mentions(field, search) ? [prefix + field.name] : []),
      ...paths(field.fields, `${prefix}${field.name}.`),
    ]);
  // Every route has the same body for its errors.
  const answers = Object.entries(responses).flatMap(([status, response]) => (status < "400" ? response : []));
  const bodies = [requestBody, ...answers].flatMap((message) => bodyFields(document, message));
  const found = [...new Set(paths([...parametersOf(document, operation), ...bodies]))];
  const prose = [description, tags, requestBody?.description, ...Object.values(responses).map((it) => it.description)];
  return found.length > 0 || prose.join("\n").toLowerCase().includes(search) ? found : undefined;
}
