import { count, size } from "../../format";
import { get } from "../api";
import { useLoad } from "../hooks";
import { Ago, Card, Empty, Header, Table, When } from "../parts/basics";
import { SearchBox } from "../parts/controls";
import { Icon } from "../parts/icon";
import { Portions } from "../parts/portions";
import { useQuery } from "../route";
import type { ProblemSummary } from "../run-types";
import { UPLOAD } from "./problem-upload";

export const listProblems = async () => (await get<{ problems: ProblemSummary[] }>("problems")).problems;

function Row({ problem }: { problem: ProblemSummary }) {
  return (
    <tr>
      <td class="whole">
        <a href={`#/problems/${problem.id}`}>{problem.id}</a> <bdi class="muted">{problem.name}</bdi>
      </td>
      <td data-label="Cases">{problem.caseCount}</td>
      <td data-label="Size" class="unbroken">
        {size(problem.bytes)}
      </td>
      <td data-label="Owner">{problem.owner}</td>
      <td data-label="Shared with">{problem.sharedWith?.join(", ") || "–"}</td>
      <td data-label="Changed">
        <Ago time={problem.updatedAt} />
      </td>
    </tr>
  );
}

function List({ problems }: { problems: ProblemSummary[] }) {
  const [query, setQuery] = useQuery();
  const search = query.get("search") ?? "";
  const found = problems.filter(({ id, name = "" }) =>
    `${id} ${name}`.toLowerCase().includes(search.trim().toLowerCase()),
  );
  const changed = (search: string) => setQuery({ search }, "replace");
  return (
    <Card
      title={count(found.length, "problem")}
      tools={<SearchBox label="Search" placeholder="An id or a title" value={search} changed={changed} />}
    >
      {found.length === 0 ? (
        <Empty icon="problems" title="No problem matches" />
      ) : (
        <Portions items={found} size={200}>
          {(shown) => (
            <Table columns={["Problem", "Cases", "Size", "Owner", "Shared with", "Changed"]}>
              {shown.map((problem) => (
                <Row key={problem.id} problem={problem} />
              ))}
            </Table>
          )}
        </Portions>
      )}
    </Card>
  );
}

export function Problems() {
  const loaded = useLoad("problems", listProblems, []);
  const none = (
    <Empty icon="problems" title="No problems yet">
      <p>
        Upload a package in the ICPC format, or store a folder of cases with <code>tidepool problems put</code>.
      </p>
    </Empty>
  );
  return (
    <>
      <Header title="Problems" about="Cases, limits and judging, stored once for a whole class.">
        <a class="button primary" href={`#/problems/${UPLOAD}`}>
          <Icon name="plus" />
          Upload a package
        </a>
      </Header>
      <When loaded={loaded}>{(problems) => (problems.length === 0 ? none : <List problems={problems} />)}</When>
    </>
  );
}
