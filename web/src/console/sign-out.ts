import { hasStatus, request, setToken } from "./api";
import type { Identity } from "./types";

/** The name of the token that a sign-in link is exchanged for. No other token can have it. */
const LINK_TOKEN = "console";

const chores = new Set<() => unknown>();

/** For work that still needs the token, such as giving a runner back. Returns the way to withdraw it. */
export function beforeSignOut(chore: () => unknown): () => void {
  chores.add(chore);
  return () => chores.delete(chore);
}

/** Forgets the token. A link's token is revoked too, since only this tab has it. Fails if that one still works. */
export async function signOut(admin: Identity) {
  await Promise.allSettled([...chores].map((chore) => chore()));
  try {
    if (admin.name === LINK_TOKEN) await request("DELETE", `tokens/${LINK_TOKEN}`);
  } catch (error) {
    if (!hasStatus(error, 401, 404)) throw error;
  } finally {
    setToken(null);
  }
}
