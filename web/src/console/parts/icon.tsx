const PATHS = {
  environments: "M12 3 3 8l9 5 9-5zM3 12l9 5 9-5M3 16l9 5 9-5",
  runners: "M4 4h16v7H4zM4 13h16v7H4zM8 7.5h.01M8 16.5h.01",
  runs: "m3 6 2 2 3-4M12 6h9m-18 7 2 2 3-4m4 2h9M4 20h3m5 0h9",
  playground: "M3 4h18v16H3zM7 9l3 3-3 3m6 0h4",
  api: "m8 7-5 5 5 5m8-10 5 5-5 5M13.5 5l-3 14",
  problems: "M5 4h14v17H5zM9 3h6v3H9zM9 11h6m-6 4h4",
  languages: "M9 4C6 4 8 12 4 12c4 0 2 8 5 8m6-16c3 0 1 8 5 8-4 0-2 8-5 8",
  workspaces: "M3 5h18v4H3zM5 9v11h14V9m-9 4h4",
  workers: "M7 7h10v10H7zM10 3v4m4-4v4m-4 10v4m4-4v4M3 10h4m-4 4h4m10-4h4m-4 4h4",
  more: "M4 7h16M4 12h16M4 17h16",
  plus: "M12 5v14M5 12h14",
  play: "M7 4v16l13-8z",
  stop: "M6 6h12v12H6z",
  leave: "M10 4H5v16h5m5-12 4 4-4 4m4-4H10",
  theme: "M12 3a9 9 0 0 0 0 18 9 9 0 0 0 0-18v18m0-13h7m-7 4h9m-9 4h7",
  warning: "M12 4 2 20h20zM12 10v4m0 3h.01",
  file: "M6 3h8l5 5v13H6zM14 3v5h5",
  folder: "M3 5h7l2 3h9v11H3z",
  close: "M6 6l12 12M18 6 6 18",
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg class="icon" viewBox="0 0 24 24" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}
