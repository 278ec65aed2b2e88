//! Holds the imports to the architecture page: its table of who may import whom, and no circles.

mod graph;

use std::{collections::BTreeSet, path::Path, sync::LazyLock};

use graph::Graph;

static PAGE: LazyLock<String> = LazyLock::new(|| std::fs::read_to_string("docs/architecture.md").unwrap());

fn sources() -> Graph {
    graph::read(Path::new("src"))
}

/// The rows of the page's table: each folder or file of `src/`, with those that it may import.
fn table() -> Graph {
    let names = |cell: &str| -> Vec<String> {
        let quoted = cell.split('`').skip(1).step_by(2);
        quoted.map(|name| name.trim_end_matches(".rs").trim_end_matches('/').replace('/', "::")).collect()
    };
    let rows = PAGE.lines().skip_while(|line| !line.starts_with("| In `src/`")).skip(2);
    let mut table = Graph::new();
    for row in rows.take_while(|line| line.starts_with('|')) {
        let cells: Vec<_> = row.trim_matches('|').split('|').collect();
        table.insert(names(cells[0]).remove(0), names(cells[2]).into_iter().collect());
    }
    table
}

/// The row that a module belongs to: the longest name that it starts with.
fn row_of<'a>(table: &'a Graph, module: &str) -> &'a str {
    let rows = table.keys().filter(|row| format!("{module}::").starts_with(&format!("{row}::")));
    rows.max_by_key(|row| row.len()).unwrap_or_else(|| panic!("the architecture page has no row for {module}"))
}

/// The modules that the page says every other may import.
fn shared() -> BTreeSet<&'static str> {
    let paragraph = PAGE.split("\n\n").find(|paragraph| paragraph.starts_with("All may import")).unwrap();
    paragraph.split('.').next().unwrap().split('`').skip(1).step_by(2).collect()
}

/// Every module that `start` uses, directly or through others.
fn reachable<'a>(graph: &'a Graph, start: &str) -> BTreeSet<&'a str> {
    let mut seen = BTreeSet::new();
    let mut pending: Vec<&String> = graph[start].iter().collect();
    while let Some(module) = pending.pop() {
        if seen.insert(module.as_str()) {
            pending.extend(&graph[module]);
        }
    }
    seen
}

/// The groups of files that use each other.
fn circles(graph: &Graph) -> BTreeSet<Vec<&str>> {
    let circle_of = |module: &String| {
        let leads_back = |other: &&str| reachable(graph, other).contains(module.as_str());
        reachable(graph, module).into_iter().filter(leads_back).collect::<Vec<_>>()
    };
    graph.keys().map(circle_of).filter(|circle| !circle.is_empty()).collect()
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let graph = sources();
    let mut imports = Vec::new();
    for circle in circles(&graph) {
        for module in &circle {
            let within: Vec<_> = graph[*module].iter().filter(|import| circle.contains(&import.as_str())).collect();
            imports.push(format!("{module} imports {within:?}"));
        }
    }
    assert!(imports.is_empty(), "these imports form circles:\n{}", imports.join("\n"));
}

#[test]
fn the_architecture_page_lists_exactly_the_imports_that_there_are() {
    let (table, shared) = (table(), shared());
    let mut unused: BTreeSet<_> =
        table.iter().flat_map(|(from, all)| all.iter().map(move |to| (&**from, &**to))).collect();
    let mut unlisted = Vec::new();
    for (module, imports) in sources().iter().filter(|(module, _)| !module.is_empty()) {
        for import in imports {
            let (from, to) = (row_of(&table, module), row_of(&table, import));
            unused.remove(&(from, to));
            let is_free = from == to || shared.contains(to) && !shared.contains(from);
            if !is_free && !table[from].contains(to) {
                unlisted.push(format!("{module} imports {import}"));
            }
        }
    }
    assert!(unlisted.is_empty() && unused.is_empty(), "not on the page: {unlisted:#?}\nonly on the page: {unused:?}");
    assert_eq!(circles(&table), BTreeSet::new());
}

#[test]
fn an_import_is_seen_through_a_re_export_a_macro_and_a_full_path_but_not_in_tests() {
    let directory = tempfile::tempdir().unwrap();
    for (file, source) in [
        ("lib.rs", "mod a; mod b; mod c; mod d; pub use b::B;"),
        ("a.rs", "use crate::B; pub struct A;"),
        ("b.rs", "pub struct B; fn f() { println!(\"{}\", crate::c::C); }"),
        ("c.rs", "pub const C: u8 = size_of::<super::a::A>(); #[cfg(test)] use crate::d::D;"),
        ("d.rs", "use crate::a::A; pub struct D;"),
    ] {
        std::fs::write(directory.path().join(file), source).unwrap();
    }
    assert_eq!(circles(&graph::read(directory.path())), [vec!["a", "b", "c"]].into());
}
