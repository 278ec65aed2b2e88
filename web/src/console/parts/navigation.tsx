import { useState } from "preact/hooks";
import { Icon, type IconName } from "./icon";

/** A phone's bar has room for this many sections beside "More". */
const IN_THE_BAR = 4;

type NavigationProps = { sections: { name: IconName; label: string }[]; current: string };

export function Navigation({ sections, current }: NavigationProps) {
  const [expanded, setExpanded] = useState(false);
  const links = sections.map(({ name, label }, index) => (
    <a
      key={name}
      href={`#/${name}`}
      class={index >= IN_THE_BAR && !expanded ? "folded" : undefined}
      aria-current={name === current ? "page" : undefined}
      onClick={() => setExpanded(false)}
    >
      <Icon name={name} />
      {label}
    </a>
  ));
  const holdsCurrent = !expanded && sections.findIndex(({ name }) => name === current) >= IN_THE_BAR;
  return (
    <nav aria-label="Sections">
      {links.slice(0, IN_THE_BAR)}
      <button type="button" aria-expanded={expanded} aria-current={holdsCurrent} onClick={() => setExpanded(!expanded)}>
        <Icon name="more" />
        More
      </button>
      {links.slice(IN_THE_BAR)}
    </nav>
  );
}
