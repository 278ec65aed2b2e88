import { useState } from "preact/hooks";
import { request } from "../api";
import { useLoad } from "../hooks";
import { Card, Empty, Header, When } from "../parts/basics";
import { Fold } from "../parts/fold";
import { save } from "../parts/preview";
import { type Document, explain, flatten, follow, type Message, type Operation, type Schema } from "./openapi";

const METHOD_TONES: Record<string, string> = { get: "info", post: "good", put: "warn", patch: "warn", delete: "bad" };
/** Guards against a schema that contains itself. */
const DEEPEST = 5;

async function load() {
  const [{ parse }, response] = await Promise.all([import("yaml"), request("GET", "openapi.yaml")]);
  const text = await response.text();
  return { text, document: parse(text) as Document };
}

/** Descriptions use no Markdown but backticks. */
function Prose({ text }: { text?: string }) {
  if (!text) return null;
  return <p>{text.split("`").map((piece, index) => (index % 2 ? <code key={index}>{piece}</code> : piece))}</p>;
}

type FieldProps = { document: Document; name: string; schema: Schema; notes: string[]; about?: string; depth: number };

function Field({ document, name, schema, notes, about, depth }: FieldProps) {
  const { words, inner } = explain(document, schema);
  return (
    <li>
      <code class="name">{name}</code> <small>{[words, ...notes].join(" · ")}</small>
      <Prose text={about ?? flatten(document, schema).description} />
      {depth < DEEPEST && <Fields document={document} schema={inner} depth={depth + 1} />}
    </li>
  );
}

function Fields({ document, schema, depth }: { document: Document; schema: Schema; depth: number }) {
  const fields = Object.entries(schema.properties ?? {}).map(([name, field]) => {
    const notes = schema.required?.includes(name) ? ["required"] : [];
    return <Field key={name} document={document} name={name} schema={field} notes={notes} depth={depth} />;
  });
  return fields.length > 0 ? <ul class="schema">{fields}</ul> : null;
}

function Body({ document, message }: { document: Document; message: Message }) {
  const [type, { schema = {} } = {}] = Object.entries(message.content ?? {})[0] ?? [];
  if (type && type !== "application/json") return <small>{type}</small>;
  return <Fields document={document} schema={explain(document, schema).inner} depth={0} />;
}

function Details({ document, operation }: { document: Document; operation: Operation }) {
  const { description, parameters = [], requestBody, responses = {}, security } = operation;
  return (
    <>
      <Prose text={description} />
      {security?.every((way) => Object.keys(way).length === 0) && <p class="muted">Needs no token.</p>}
      {parameters.length > 0 && (
        <div>
          <h3>Parameters</h3>
          <ul class="schema">
            {parameters.map(({ name, schema = {}, description, ...rest }) => {
              const notes = [`in the ${rest.in}`, ...(rest.required ? ["required"] : [])];
              return (
                <Field
                  key={name}
                  document={document}
                  name={name}
                  schema={schema}
                  notes={notes}
                  about={description}
                  depth={0}
                />
              );
            })}
          </ul>
        </div>
      )}
      {requestBody && (
        <div>
          <h3>Body</h3>
          <Body document={document} message={requestBody} />
        </div>
      )}
      <div>
        <h3>Answers</h3>
        {Object.entries(responses).map(([status, response]) => (
          <div key={status} class="answer">
            <span class={`badge ${status < "400" ? "good" : "bad"}`}>{status}</span>
            <div>
              <Prose text={follow(document, response).description} />
              {status < "400" && <Body document={document} message={follow(document, response)} />}
            </div>
          </div>
        ))}
      </div>
    </>
  );
}

function Routes({ document, search }: { document: Document; search: string }) {
  const routes = Object.entries(document.paths)
    .flatMap(([path, methods]) => Object.entries(methods).map(([method, operation]) => ({ path, method, operation })))
    .filter(({ path, method, operation }) => `${method} ${path} ${operation.summary}`.toLowerCase().includes(search));
  const tagOf = (operation: Operation) => operation.tags?.[0] ?? "Other";
  const tags = new Set([
    ...(document.tags ?? []).map(({ name }) => name),
    ...routes.map(({ operation }) => tagOf(operation)),
  ]);
  const card = (tag: string) => {
    const folds = routes
      .filter(({ operation }) => tagOf(operation) === tag)
      .map(({ path, method, operation }) => {
        const summary = (
          <>
            <span class={`badge method ${METHOD_TONES[method]}`}>{method.toUpperCase()}</span>
            <code class="grow">{path}</code>
            <small>{operation.summary?.replaceAll("`", "")}</small>
          </>
        );
        return (
          <Fold key={method + path} summary={summary}>
            <Details document={document} operation={operation} />
          </Fold>
        );
      });
    return (
      folds.length > 0 && (
        <Card key={tag} title={tag}>
          {folds}
        </Card>
      )
    );
  };
  return routes.length === 0 ? <Empty icon="api" title="No route matches" /> : [...tags].map(card);
}

export function Reference() {
  const loaded = useLoad("openapi", load);
  const [search, setSearch] = useState("");
  const about = (
    <>
      Send a token as <code>Authorization: Bearer</code> or <code>Poseidon-Token</code>. Errors are JSON with a{" "}
      <code>message</code>.
    </>
  );
  return (
    <>
      <Header title="API reference" about={about}>
        <input
          type="search"
          aria-label="Search"
          placeholder="Search the routes"
          onInput={({ currentTarget }) => setSearch(currentTarget.value.trim().toLowerCase())}
        />
        <button type="button" disabled={!loaded.data} onClick={() => save("openapi.yaml", loaded.data?.text ?? "")}>
          openapi.yaml
        </button>
      </Header>
      <When loaded={loaded}>{({ document }) => <Routes document={document} search={search} />}</When>
    </>
  );
}
