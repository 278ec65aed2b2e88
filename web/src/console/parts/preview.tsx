import { size } from "../../format";
import { request } from "../api";
import { useLoad } from "../hooks";
import { Text, When } from "./basics";
import { Dialog } from "./dialog";
import { Picture, pictureType, SIGNATURE_BYTES, SVG } from "./picture";

const PREVIEW_BYTES = 200_000;

/** Without a type of its own, so that the browser never renders a learner's file. */
export function save(path: string, content: BlobPart) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  link.download = path.slice(path.lastIndexOf("/") + 1);
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

export const getBlob = async (route: string) => (await request("GET", route)).blob();

/** A plain link cannot carry the token. */
export const download = async (name: string, route: string) => save(name, await getBlob(route));

async function examine(blob: Blob) {
  const start = new Uint8Array(await blob.slice(0, SIGNATURE_BYTES).arrayBuffer());
  return { blob, picture: pictureType(String.fromCharCode(...start)), text: await blob.slice(0, PREVIEW_BYTES).text() };
}

function Content({ name, blob, picture, text }: { name: string } & Awaited<ReturnType<typeof examine>>) {
  if (picture) {
    return (
      <>
        <Picture name={name} content={blob} type={picture} />
        {picture === SVG && <Text label={`Its source, ${size(blob.size)}`} text={text} />}
      </>
    );
  }
  if (text === "") return <p class="muted">This file is empty.</p>;
  if (text.includes("\0")) return <p class="muted">This is not text. It has {size(blob.size)}.</p>;
  return <Text label={size(blob.size)} text={text} />;
}

/** Shows a user's file as a picture or as text, and never as a page. */
export function Preview({ name, load, closed }: { name: string; load(): Promise<Blob>; closed(): void }) {
  const loaded = useLoad(name, async () => examine(await load()));
  const { data } = loaded;
  const button = data && (
    <button type="button" class="primary" onClick={() => save(name, data.blob)}>
      Download
    </button>
  );
  return (
    <Dialog title={name} closed={closed} buttons={button}>
      <When loaded={loaded}>{(file) => <Content name={name} {...file} />}</When>
    </Dialog>
  );
}
