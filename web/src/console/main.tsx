import { render } from "preact";
import { useEffect, useState } from "preact/hooks";
import { get, hasStatus, messageOf, post, SIGNED_OUT, setToken } from "./api";
import { guardClicks } from "./clicks";
import { keepFocus } from "./focus";
import { SignIn } from "./pages/sign-in";
import { applyTheme } from "./parts/theme";
import { Shell } from "./shell";
import { signOut } from "./sign-out";
import type { Identity } from "./types";
import "./styles/base.css";
import "./styles/parts.css";
import "./styles/pages.css";
import "./styles/teaching.css";

type Visitor = { admin: Identity } | { admin?: undefined; problem?: string };

async function identify(): Promise<Visitor> {
  const identity = await get<Identity>("whoami");
  if (identity.role === "admin") return { admin: identity };
  setToken(null);
  return { problem: `The token ${identity.name} is a client's. The console needs an admin's.` };
}

const codeInAddress = () => location.hash.match(/^#code=(.+)/)?.[1];

async function arrive(): Promise<Visitor> {
  const code = codeInAddress();
  let problem: string | undefined;
  if (code) {
    location.replace("#/");
    try {
      setToken((await post<{ token: string }>("sign-in", { code })).token);
    } catch (error) {
      problem = hasStatus(error, 401) ? "That link is used or has expired. Sign in with a token." : messageOf(error);
    }
  }
  return identify().catch((error) => ({ problem: hasStatus(error, 401) ? problem : messageOf(error) }));
}

function App() {
  const [visitor, setVisitor] = useState<Visitor>();
  useEffect(() => {
    arrive().then(setVisitor);
    addEventListener("hashchange", () => codeInAddress() && arrive().then(setVisitor));
    const problem = "Your token no longer works. Sign in again.";
    addEventListener(SIGNED_OUT, () => setVisitor((old) => (old?.admin ? { problem } : old)));
  }, []);

  const signIn = async (token: string) => {
    setToken(token);
    const refused = (error: unknown) => {
      setToken(null);
      return { problem: hasStatus(error, 401) ? "That token is wrong or revoked." : messageOf(error) };
    };
    setVisitor(await identify().catch(refused));
  };
  const leave = (admin: Identity) =>
    signOut(admin).then(
      () => setVisitor({}),
      (error) => {
        const advice = "It works until the server stops, or until “tidepool token revoke console”.";
        setVisitor({
          problem: `You are signed out, but the link's token is not revoked. ${messageOf(error)} ${advice}`,
        });
      },
    );

  if (!visitor) return null;
  return visitor.admin ? (
    <Shell admin={visitor.admin} signOut={() => leave(visitor.admin)} />
  ) : (
    <SignIn problem={visitor.problem} signIn={signIn} />
  );
}

applyTheme();
guardClicks();
keepFocus();
render(<App />, document.getElementById("app") as HTMLElement);
