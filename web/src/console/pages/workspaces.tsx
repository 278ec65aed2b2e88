import { count, size } from "../../format";
import { get, request } from "../api";
import { type Action, useAction, useLoad } from "../hooks";
import { Ago, Card, Empty, Header, Problem, Table, When } from "../parts/basics";
import { ActionButton, Pager, SearchBox, Select } from "../parts/controls";
import { Danger } from "../parts/dialog";
import { download } from "../parts/preview";
import { useQuery } from "../route";

const PAGE_SIZE = 50;
/** The most that the API lists at once. */
const REQUEST_SIZE = 1000;

interface Workspace {
  name: string;
  size: number;
  runnerId: string | null;
  savedAt: string | null;
  expiresAt: string | null;
  saveError: string | null;
}

interface Owner {
  name: string;
  count: number;
  size: number;
}

type WorkspaceList = { workspaces: Workspace[]; next: string | null; owners: Owner[] };

/** The first of a token's workspaces after `after` whose names contain `search`: a page, and one more if there is one. */
async function find(owner: string, search: string, after: string): Promise<Workspace[]> {
  const found: Workspace[] = [];
  const limit = String(search ? REQUEST_SIZE : PAGE_SIZE + 1);
  for (let next: string | null = after; next !== null && found.length <= PAGE_SIZE; ) {
    const list: WorkspaceList = await get(`workspaces?${new URLSearchParams({ owner, limit, after: next })}`);
    found.push(...list.workspaces.filter(({ name }) => name.toLowerCase().includes(search)));
    next = list.next;
  }
  return found;
}

type RowProps = { owner: string; workspace: Workspace; action: Action; reload(): void };

function Row({ owner, workspace: { name, runnerId, savedAt, expiresAt, ...workspace }, action, reload }: RowProps) {
  const route = (rest = "") => `workspaces/${name}${rest}?${new URLSearchParams({ owner })}`;
  return (
    <tr>
      <td class="whole">
        {name}
        {workspace.saveError && <p class="reason">Its last save failed: {workspace.saveError}</p>}
      </td>
      <td data-label="Size" class="unbroken">
        {size(workspace.size)}
      </td>
      <td data-label="Saved">{savedAt ? <Ago time={savedAt} /> : "not yet"}</td>
      <td data-label="Kept until">
        {runnerId ? (
          <a href={`#/runners/${runnerId}`}>in use</a>
        ) : (
          expiresAt && <time dateTime={expiresAt}>{new Date(expiresAt).toLocaleDateString()}</time>
        )}
      </td>
      <td class="actions">
        <div class="row end">
          <ActionButton action={action} work={() => download(`${name}.tar`, route("/archive"))}>
            Download
          </ActionButton>
          {!runnerId && (
            <Danger
              label="Delete"
              question={`Delete the workspace ${name}?`}
              consequence={`Its files (${size(workspace.size)}) are removed for good. The next lease with this name starts empty.`}
              action={() => request("DELETE", route()).then(reload)}
            />
          )}
        </div>
      </td>
    </tr>
  );
}

function List({ owners, changed }: { owners: Owner[]; changed(): void }) {
  const [query, setQuery] = useQuery();
  const [owner, search] = [query.get("owner") ?? owners[0]?.name ?? "", query.get("search") ?? ""];
  // The last name of every page on the way. No name has a comma.
  const marks = query.get("after")?.split(",") ?? [];
  const load = () => find(owner, search.trim().toLowerCase(), marks.at(-1) ?? "");
  const loaded = useLoad(`${owner} ${query}`, load, ["runner"]);
  const action = useAction();
  const last = loaded.data?.[PAGE_SIZE] && loaded.data[PAGE_SIZE - 1];
  const turn = (to: string[]) => () => setQuery({ after: to.join() });
  const reload = () => {
    loaded.reload();
    changed();
  };
  return (
    <Card title="Kept workspaces">
      <div class="filters">
        <SearchBox
          label="Search"
          placeholder="A part of the name"
          value={search}
          changed={(search) => setQuery({ search, after: "" }, "replace")}
        />
        <Select
          label="Token"
          value={owner}
          options={owners.map((it) => [it.name, `${it.name}: ${count(it.count, "workspace")}, ${size(it.size)}`])}
          changed={(owner) => setQuery({ owner, after: "" })}
        />
      </div>
      <Problem error={action.error} />
      {(last || marks.length > 0) && (
        <Pager
          label={`Page ${marks.length + 1}`}
          previous={marks.length > 0 && turn(marks.slice(0, -1))}
          next={last && turn([...marks, last.name])}
        />
      )}
      <When loaded={loaded}>
        {(workspaces) =>
          workspaces.length === 0 ? (
            <Empty icon="workspaces" title="No workspace matches" />
          ) : (
            <Table columns={["Workspace", "Size", "Saved", "Kept until", ""]}>
              {workspaces.slice(0, PAGE_SIZE).map((workspace) => (
                <Row key={workspace.name} owner={owner} workspace={workspace} action={action} reload={reload} />
              ))}
            </Table>
          )
        }
      </When>
    </Card>
  );
}

export function Workspaces() {
  const loaded = useLoad("owners", () => get<WorkspaceList>("workspaces?limit=1"), []);
  return (
    <>
      <Header title="Workspaces" about="Learners' files, kept from one lease to the next." />
      <When loaded={loaded}>
        {({ owners }) =>
          owners.length === 0 ? (
            <Empty icon="workspaces" title="No workspaces yet">
              <p>
                A platform starts one by naming a <code>workspace</code> when it claims a runner.
              </p>
            </Empty>
          ) : (
            <List owners={owners} changed={loaded.reload} />
          )
        }
      </When>
    </>
  );
}
