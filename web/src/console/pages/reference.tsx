import { request } from "../api";
import { useLoad } from "../hooks";
import { Card, Empty, Header, Text, When } from "../parts/basics";
import { SearchBox } from "../parts/controls";
import { Fold } from "../parts/fold";
import { save } from "../parts/preview";
import { useQuery } from "../route";
import {
  bodyFields,
  type Document,
  type Field,
  findIn,
  follow,
  type Message,
  mentions,
  parametersOf,
  type Route,
} from "./openapi";
import { exampleBody, exampleCall } from "./openapi-examples";

const METHOD_TONES: Record<string, string> = { get: "info", post: "good", put: "warn", patch: "warn", delete: "bad" };
const SHOWN_FINDS = 3;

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

function Fields({ fields, search }: { fields: Field[]; search: string }) {
  if (fields.length === 0) return null;
  return (
    <ul class="schema">
      {fields.map((field) => (
        <li key={field.name}>
          <code class="name">{search && mentions(field, search) ? <mark>{field.name}</mark> : field.name}</code>{" "}
          {field.required && <span class="badge info">required</span>} <small>{field.notes.join(" · ")}</small>
          <Prose text={field.description} />
          <Fields fields={field.fields} search={search} />
        </li>
      ))}
    </ul>
  );
}

function Body({ document, message, search }: { document: Document; message: Message; search: string }) {
  const types = Object.keys(message.content ?? {});
  return (
    <>
      {types.some((type) => type !== "application/json") && <small>{types.join(" or ")}</small>}
      <Fields fields={bodyFields(document, message)} search={search} />
    </>
  );
}

function Details({ document, route, search }: { document: Document; route: Route; search: string }) {
  const { description, requestBody, responses = {}, security } = route.operation;
  const parameters = parametersOf(document, route.operation);
  return (
    <>
      <Prose text={description} />
      {security?.every((way) => Object.keys(way).length === 0) && <p class="muted">Needs no token.</p>}
      <Text label="Example" text={exampleCall(document, route, new URL(".", location.href).href)} />
      {parameters.length > 0 && (
        <div>
          <h3>Parameters</h3>
          <Fields fields={parameters} search={search} />
        </div>
      )}
      {requestBody && (
        <div>
          <h3>Body</h3>
          <Prose text={requestBody.description} />
          <Body document={document} message={requestBody} search={search} />
        </div>
      )}
      <div>
        <h3>Answers</h3>
        {Object.entries(responses).map(([status, response]) => (
          <div key={status} class="answer">
            <span class={`badge ${status < "400" ? "good" : "bad"}`}>{status}</span>
            <div>
              <Prose text={follow(document, response).description} />
              {status < "400" && <Text label="Its form" text={exampleBody(document, response)} />}
              {status < "400" && <Body document={document} message={follow(document, response)} search={search} />}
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
    .flatMap((route) => {
      const finds = findIn(document, route, search);
      return finds ? { route, finds, tag: route.operation.tags?.[0] ?? "Other" } : [];
    });
  const fold = ({ route, finds }: (typeof routes)[number]) => {
    const { method, path, operation } = route;
    const summary = (
      <>
        <span class={`badge method ${METHOD_TONES[method]}`}>{method.toUpperCase()}</span>
        <span class="grow">
          <code>{path}</code>
          {finds.length > 0 && (
            <span class="line finds">
              {finds.slice(0, SHOWN_FINDS).map((name) => (
                <mark key={name}>{name}</mark>
              ))}
            </span>
          )}
        </span>
        <small>{operation.summary?.replaceAll("`", "")}</small>
      </>
    );
    return (
      <Fold key={method + path} summary={summary}>
        <Details document={document} route={route} search={search} />
      </Fold>
    );
  };
  const tags = new Set([...(document.tags ?? []).map(({ name }) => name), ...routes.map(({ tag }) => tag)]);
  const card = (name: string) => {
    const folds = routes.filter(({ tag }) => tag === name).map(fold);
    return (
      folds.length > 0 && (
        <Card key={name} title={name}>
          {folds}
        </Card>
      )
    );
  };
  return routes.length === 0 ? <Empty icon="api" title="No route matches" /> : [...tags].map(card);
}

export function Reference() {
  const loaded = useLoad("openapi", load);
  const [query, setQuery] = useQuery();
  const search = query.get("search") ?? "";
  const about = (
    <>
      Send a token as <code>Authorization: Bearer</code> or <code>Poseidon-Token</code>. Errors are JSON with a{" "}
      <code>message</code>.
    </>
  );
  return (
    <>
      <Header title="API reference" about={about}>
        <SearchBox
          label="Search"
          placeholder="A route, a field or a word"
          value={search}
          changed={(search) => setQuery({ search }, "replace")}
        />
        <button type="button" disabled={!loaded.data} onClick={() => save("openapi.yaml", loaded.data?.text ?? "")}>
          openapi.yaml
        </button>
      </Header>
      <When loaded={loaded}>
        {({ document }) => <Routes document={document} search={search.trim().toLowerCase()} />}
      </When>
    </>
  );
}
