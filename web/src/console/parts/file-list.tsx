import { useState } from "preact/hooks";
import { Icon } from "./icon";
import { Portions } from "./portions";
import { Preview } from "./preview";

export interface ListedFile {
  /** A directory's ends in a slash. */
  path: string;
  note?: string;
  /** Left out if the content has not been kept. */
  load?(): Promise<Blob>;
}

export const fromBase64 = (content: string) => new Blob([Uint8Array.from(atob(content), (byte) => byte.charCodeAt(0))]);

/** Stored files, each of which opens in a preview. */
export function FileList({ files }: { files: ListedFile[] }) {
  const [open, setOpen] = useState<ListedFile>();
  const entry = (file: ListedFile, index: number) => {
    const isDirectory = file.path.endsWith("/");
    return (
      <li key={index}>
        <button type="button" disabled={isDirectory || !file.load} onClick={() => setOpen(file)}>
          <Icon name={isDirectory ? "folder" : "file"} />
          <bdi>{file.path}</bdi>
          <small>{file.note}</small>
        </button>
      </li>
    );
  };
  return (
    <>
      <Portions items={files} size={50}>
        {(shown) => <ul class="files">{shown.map(entry)}</ul>}
      </Portions>
      {open?.load && <Preview name={open.path} load={open.load} closed={() => setOpen(undefined)} />}
    </>
  );
}
