// The console's pages, in the order of the navigation.

import type { ComponentChildren } from "preact";
import type { History } from "./claims";
import { EnvironmentPage } from "./pages/environment";
import { Environments } from "./pages/environments";
import { Languages } from "./pages/languages";
import { Playground } from "./pages/playground";
import { ProblemPage } from "./pages/problem";
import { UPLOAD, UploadPage } from "./pages/problem-upload";
import { Problems } from "./pages/problems";
import { Reference } from "./pages/reference";
import { RunPage } from "./pages/run";
import { RunnerPage } from "./pages/runner";
import { Runners } from "./pages/runners";
import { Runs } from "./pages/runs";
import { Workers } from "./pages/workers";
import { Workspaces } from "./pages/workspaces";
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
  {
    name: "problems",
    label: "Problems",
    page: (id) => (id === UPLOAD ? <UploadPage /> : id ? <ProblemPage id={id} /> : <Problems />),
  },
  { name: "languages", label: "Languages", page: () => <Languages /> },
  { name: "workspaces", label: "Workspaces", page: () => <Workspaces /> },
  { name: "workers", label: "Workers", page: () => <Workers /> },
  { name: "playground", label: "Playground", page: () => <Playground /> },
  { name: "api", label: "API", page: () => <Reference /> },
];
