// Examples for the reference: the document's own, and where it has none, the least that a schema asks for.

import { DEEPEST, type Document, flatten, follow, type Message, type Route, type Schema } from "./openapi";

const ownExample = (schema: Schema) => schema.example ?? schema.examples?.[0];

export function exampleOf(document: Document, schema: Schema, depth = 0): unknown {
  const flat = flatten(document, schema);
  const given = ownExample(flat) ?? flat.enum?.[0];
  if (given !== undefined) return given;
  switch ([flat.type].flat().find((type) => type !== "null")) {
    case "string":
      return flat.format === "date-time" ? "2030-01-31T09:00:00Z" : "text";
    case "integer":
    case "number":
      return flat.minimum ?? 0;
    case "boolean":
      return true;
    case "array":
      return flat.items && depth < DEEPEST ? [exampleOf(document, flat.items, depth + 1)] : [];
    default: {
      const fields = Object.entries(depth < DEEPEST ? (flat.properties ?? {}) : {}).filter(
        ([name, field]) => flat.required?.includes(name) || ownExample(flatten(document, field)) !== undefined,
      );
      return Object.fromEntries(fields.map(([name, field]) => [name, exampleOf(document, field, depth + 1)]));
    }
  }
}

/** A request's or a response's body, if that is JSON. */
export function exampleBody(document: Document, message: Message): string | undefined {
  const json = follow(document, message).content?.["application/json"];
  return json && JSON.stringify(json.example ?? exampleOf(document, json.schema ?? {}), null, 2);
}

/** A call for a shell, whose variables stand for the token and for the parameters that are required. */
export function exampleCall(document: Document, { method, path, operation }: Route, server: string): string {
  const { parameters = [], requestBody, security } = operation;
  const variable = (name: string) => `$${name.replace(/[A-Z]/g, "_$&").toUpperCase()}`;
  const query = parameters
    .filter((it) => it.in === "query" && it.required)
    .map((it) => `${it.name}=${variable(it.name)}`);
  const url = server + path.slice(1).replace(/\{(\w+)\}/g, (_, name) => variable(name));
  const lines = [
    `curl ${method === "get" ? "" : `-X ${method.toUpperCase()} `}"${url}${query.length ? "?" : ""}${query.join("&")}"`,
  ];
  if (!security) lines.push('-H "Authorization: Bearer $TOKEN"');
  const [type] = Object.keys(requestBody?.content ?? {});
  const body = requestBody && exampleBody(document, requestBody);
  if (body) lines.push(`-d '${body.replaceAll("'", "'\\''")}'`);
  else if (type) lines.push(`-H "Content-Type: ${type}" --data-binary "@$FILE"`);
  return lines.join(" \\\n  ");
}
