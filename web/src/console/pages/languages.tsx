import { count } from "../../format";
import { get, listEnvironments, nameOf } from "../api";
import { useLoad } from "../hooks";
import { Card, Empty, Header, When } from "../parts/basics";
import { Fold } from "../parts/fold";
import type { Environment, Language } from "../types";

const load = () => Promise.all([get<{ languages: Language[] }>("languages"), listEnvironments()]);

/** `served` has one language's entry for each environment. The first is the default. */
function Entry({ served, environments }: { served: Language[]; environments: Environment[] }) {
  const [language] = served;
  if (!language) return null;
  const summary = (
    <>
      <span class="grow">
        <strong>{language.name}</strong> <code class="muted">{language.id}</code>
      </span>
      <small>{served.length > 1 && count(served.length, "environment")}</small>
      <span>{[...new Set(served.map(({ version }) => version))].join(", ")}</span>
    </>
  );
  const place = ({ executionEnvironmentId: id, version, preparation }: Language, index: number) => {
    const environment = environments.find((each) => each.id === id);
    return (
      <span key={id} class="line">
        <a href={`#/environments/${id}`}>{environment ? nameOf(environment) : id}</a> has {version}
        {index === 0 && served.length > 1 && ", and is the default"}
        {preparation && preparation !== "off" && ` (prepared files: ${preparation})`}
      </span>
    );
  };
  const commands = { "Source file": language.sourceName, Compile: language.compile, Run: language.command };
  return (
    <Fold summary={summary}>
      <dl class="given">
        <dt>Served by</dt>
        <dd>{served.map(place)}</dd>
        {Object.entries(commands).map(
          ([name, text]) =>
            text && (
              <>
                <dt>{name}</dt>
                <dd>
                  <code>{text}</code>
                </dd>
              </>
            ),
        )}
      </dl>
    </Fold>
  );
}

export function Languages() {
  const loaded = useLoad("languages", load, ["environment"]);
  return (
    <>
      <Header title="Languages" about="What a submission may be written in, and how each is compiled and run." />
      <When loaded={loaded}>
        {([{ languages }, environments]) => {
          const ids = [...new Set(languages.map(({ id }) => id))];
          return ids.length === 0 ? (
            <Empty icon="languages" title="No environment serves a language">
              <p>
                List them in an <a href="#/environments">environment</a>'s languages, or <code>*</code> for all that its
                image has.
              </p>
            </Empty>
          ) : (
            <Card title={count(ids.length, "language")}>
              {ids.map((id) => (
                <Entry key={id} served={languages.filter((each) => each.id === id)} environments={environments} />
              ))}
            </Card>
          );
        }}
      </When>
    </>
  );
}
