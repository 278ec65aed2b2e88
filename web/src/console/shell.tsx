import { useEffect, useRef } from "preact/hooks";
import { get, messageOf, request } from "./api";
import { useClaims } from "./claims";
import { follow } from "./events";
import { usePageFocus } from "./focus";
import { useLoad } from "./hooks";
import { Brand, Empty, Header, Notice } from "./parts/basics";
import { Icon } from "./parts/icon";
import { Navigation } from "./parts/navigation";
import { ThemeSwitch } from "./parts/theme";
import { useRoute } from "./route";
import { SECTIONS } from "./sections";
import type { Identity } from "./types";

function NotFound() {
  return (
    <>
      <Header title="Not found" />
      <Empty icon="environments" title="There is no such page">
        <a href="#/">Go to the environments</a>
      </Empty>
    </>
  );
}

export function Shell({ admin, signOut }: { admin: Identity; signOut(): void }) {
  const [section = "environments", id] = useRoute().path;
  const claims = useClaims();
  const version = useLoad("version", () => get<string>("version"));
  const ready = useLoad("ready", () => request("GET", "ready"), []);
  const main = useRef<HTMLElement>(null);
  const place = `${section}/${id}`;
  useEffect(follow, []);
  usePageFocus(main, place);

  return (
    <div class="shell">
      <button type="button" class="skip" onClick={() => main.current?.focus()}>
        Skip to the content
      </button>
      <header class="sidebar">
        <Brand />
        <Navigation sections={SECTIONS} current={section} />
        <div class="account">
          <p>
            <strong>{admin.authenticated ? admin.name : "No authentication"}</strong>
            <small>{version.data && `Version ${version.data}`}</small>
          </p>
          <ThemeSwitch />
          {admin.authenticated && (
            <button type="button" class="quiet" aria-label="Sign out" title="Sign out" onClick={signOut}>
              <Icon name="leave" />
            </button>
          )}
        </div>
      </header>
      <main ref={main} tabIndex={-1}>
        {ready.error !== undefined && (
          <Notice tone="warn">
            <strong>The server is not ready.</strong> {messageOf(ready.error)}
          </Notice>
        )}
        <div key={place} class="stack">
          {SECTIONS.find(({ name }) => name === section)?.page(id, claims) ?? <NotFound />}
        </div>
      </main>
    </div>
  );
}
