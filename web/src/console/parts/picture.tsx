// A user's file as a picture. It is only ever the source of an <img>, where an SVG runs and loads nothing.

import { useLayoutEffect, useRef, useState } from "preact/hooks";

export const SVG = "image/svg+xml";
/** Enough of a file's start for `pictureType`. */
export const SIGNATURE_BYTES = 1024;

const SIGNATURES: [RegExp, string][] = [
  [/^\x89PNG\r\n/, "image/png"],
  [/^\xff\xd8\xff/, "image/jpeg"],
  [/^GIF8[79]a/, "image/gif"],
  [/^RIFF.{4}WEBP/s, "image/webp"],
  [/^BM.{4}\0{4}/s, "image/bmp"],
  [/^(\xef\xbb\xbf)?\s*(<[?!][^>]*>\s*)*<svg[\s>]/, SVG],
];

/** Goes by the content, since a learner chooses the name. `start` has one character for each byte. */
export const pictureType = (start: string) => SIGNATURES.find(([signature]) => signature.test(start))?.[1];

export function Picture({ name, content, type }: { name: string; content: Blob; type: string }) {
  const image = useRef<HTMLImageElement>(null);
  const [broken, setBroken] = useState(false);
  useLayoutEffect(() => {
    const element = image.current;
    if (!element) return;
    const url = URL.createObjectURL(new Blob([content], { type }));
    const revoke = () => URL.revokeObjectURL(url);
    // Opened in a tab of its own, an SVG would be a document of the console's origin. So its address ends at once.
    if (type === SVG) element.addEventListener("load", revoke, { once: true });
    element.src = url;
    return revoke;
  }, [content, type]);
  if (broken) return <p class="muted">This picture is damaged.</p>;
  return <img ref={image} class="picture" alt={name} onError={() => setBroken(true)} />;
}
