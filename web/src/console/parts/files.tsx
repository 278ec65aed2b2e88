import { useState } from "preact/hooks";
import { size } from "../../format";
import { get, request } from "../api";
import { useLoad } from "../hooks";
import type { FileEntry } from "../types";
import { Card, Empty, When } from "./basics";
import { Icon } from "./icon";
import { Preview } from "./preview";

const SHOWN_ENTRIES = 500;
/** A file passes through the page's memory, since a plain link cannot carry the token. */
const LARGEST_FILE = 64 << 20;

/** A runner's working directory. It is listed again when `version` changes. */
export function Files({ runner, inspect, version }: { runner: string; inspect: boolean; version: number }) {
  const [directories, setDirectories] = useState<string[]>([]);
  const [open, setOpen] = useState<FileEntry>();
  const [showsDotFiles, setShowsDotFiles] = useState(true);
  const query = (...names: string[]) => {
    const [path, asAdmin] = [[".", ...directories, ...names].join("/"), String(inspect)];
    return new URLSearchParams({ path, recursive: "false", inspect: asAdmin, privilegedExecution: asAdmin });
  };
  const route = `runners/${runner}/files?${query("")}&hidden=${showsDotFiles}`;
  const listing = useLoad(`${route} ${version}`, () => get<{ files: FileEntry[] }>(route));
  const read = async (file: FileEntry) => {
    const response = await request("GET", `runners/${runner}/files/raw?${query(file.name)}`);
    if (Number(response.headers.get("content-length")) <= LARGEST_FILE) return response.blob();
    await response.body?.cancel();
    throw new Error(`The console opens files of up to ${size(LARGEST_FILE)}. The API serves any size.`);
  };
  const tools = (
    <>
      <label class="check">
        <input type="checkbox" checked={showsDotFiles} onChange={() => setShowsDotFiles(!showsDotFiles)} /> Dot files
      </label>
      {directories.length > 0 && (
        <button type="button" onClick={() => setDirectories(directories.slice(0, -1))}>
          Up
        </button>
      )}
      <button type="button" onClick={listing.reload}>
        Refresh
      </button>
    </>
  );
  const entry = (file: FileEntry) => (
    <li key={file.name}>
      <button
        type="button"
        disabled={!"-dl".includes(file.entryType)}
        onClick={() => (file.entryType === "d" ? setDirectories([...directories, file.name]) : setOpen(file))}
      >
        <Icon name={file.entryType === "d" ? "folder" : "file"} />
        <bdi>{file.name}</bdi>
        <small>{file.linkTarget ? `→ ${file.linkTarget}` : file.entryType === "-" && size(file.size)}</small>
      </button>
    </li>
  );
  return (
    <Card title={["Files", ...directories].join(" / ")} tools={tools}>
      <When loaded={listing}>
        {({ files }) =>
          files.length === 0 ? (
            <Empty icon="folder" title="No files here" />
          ) : (
            <ul class="files">
              {files.slice(0, SHOWN_ENTRIES).map(entry)}
              {files.length > SHOWN_ENTRIES && <li class="more">And {files.length - SHOWN_ENTRIES} more</li>}
            </ul>
          )
        }
      </When>
      {open && <Preview name={open.name} load={() => read(open)} closed={() => setOpen(undefined)} />}
    </Card>
  );
}
