// The console's pages, in the order of the navigation.

import type { ComponentChildren } from "preact";
import type { History } from "./claims";
import { EnvironmentPage } from "./pages/environment";
import { Environments } from "./pages/environments";
import { Playground } from "./pages/playground";
import { Reference } from "./pages/reference";
import { RunPage } from "./pages/run";
import { RunnerPage } from "./pages/runner";
import { Runners } from "./pages/runners";
import { Runs } from "./pages/runs";
import type { IconName } from "./parts/icon";

export interface Section {
  /** The first part of its path, and its icon. */
  name: IconName;
  label: string;
  /** `id` is the second part of the path. */
  page(id: string | undefined, claims: History): ComponentChildren;
}

export const SECTIONS: Section[] = [
  {
    name: "environments",
    label: "Environments",
    page: (id, claims) => (id ? <EnvironmentPage id={id} /> : <Environments claims={claims} />),
  },
  { name: "runners", label: "Runners", page: (id) => (id ? <RunnerPage id={id} /> : <Runners />) },
  { name: "runs", label: "Runs", page: (id) => (id ? <RunPage id={id} /> : <Runs />) },
  { name: "playground", label: "Playground", page: () => <Playground /> },
  { name: "api", label: "API", page: () => <Reference /> },
];
