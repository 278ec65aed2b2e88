import { size } from "../../format";
import { useLoad } from "../hooks";
import { Text, When } from "./basics";
import { Dialog } from "./dialog";

const PREVIEW_BYTES = 200_000;

/** Without a type of its own, so that the browser never renders a learner's file. */
export function save(path: string, content: BlobPart) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  link.download = path.slice(path.lastIndexOf("/") + 1);
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

export function Preview({ name, load, closed }: { name: string; load(): Promise<Blob>; closed(): void }) {
  const loaded = useLoad(name, async () => {
    const blob = await load();
    return { blob, text: await blob.slice(0, PREVIEW_BYTES).text() };
  });
  const { data } = loaded;
  const download = data && (
    <button type="button" class="primary" onClick={() => save(name, data.blob)}>
      Download
    </button>
  );
  return (
    <Dialog title={name} closed={closed} buttons={download}>
      <When loaded={loaded}>
        {({ blob, text }) =>
          text === "" || text.includes("\0") ? (
            <p class="muted">{text ? `This is not text. It has ${size(blob.size)}.` : "This file is empty."}</p>
          ) : (
            <Text label={size(blob.size)} text={text} />
          )
        }
      </When>
    </Dialog>
  );
}
