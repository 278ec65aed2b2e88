//! Turns the entries of a zip into the files of a package, whichever system and tool packed it.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
};

use crate::{config::Limit, model::InvalidField};

/// The file in which tools keep a time limit that they have derived.
pub const TIME_LIMIT_FILE: &str = ".timelimit";
pub(super) const MAX_PATH_BYTES: usize = 1024;
/// The most links that one path leads through, which ends a loop.
const MAX_LINKS: usize = 16;
/// The work that following all links may take, for each entry that a package may have. A step along a path counts
/// as `STEP_WORK` plus the bytes that it looks up. A usual link takes about 2,000.
const WORK_PER_ENTRY: usize = 8 << 10;
const STEP_WORK: usize = 64;
/// What is read of a package. The rest is for other tools: statements, generators, input validators and the like.
const USED: [&str; 9] = [
    "problem.yaml",
    TIME_LIMIT_FILE,
    "domjudge-problem.ini",
    "data",
    "output_validator",
    "output_validators",
    "static_validator",
    "include",
    "submissions",
];
/// What file managers leave in folders and zips.
const LITTER: [&str; 3] = ["__macosx", "thumbs.db", "desktop.ini"];

/// A file of the zip.
#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub index: usize,
    /// As the zip declares it.
    pub size: u64,
    pub executable: bool,
}

pub(super) enum Node {
    File(Entry),
    /// A symbolic link, with its target.
    Link(String),
}

type Checked<T> = Result<T, InvalidField>;

/// Whether a file or folder with this name is no part of a package.
pub fn is_ignored(name: &str) -> bool {
    name.starts_with(['.', '-']) && name != TIME_LIMIT_FILE || LITTER.contains(&name.to_lowercase().as_str())
}

/// The path that an entry's name stands for. Some tools on Windows separate its parts with backslashes.
pub(super) fn entry_path(name: &str) -> Checked<String> {
    let parts: Vec<&str> = name.split(['/', '\\']).filter(|part| !matches!(*part, "" | ".")).collect();
    if name.len() > MAX_PATH_BYTES || name.contains('\0') {
        let problem = format!("must be a name of at most {MAX_PATH_BYTES} bytes without NUL");
        return Err(InvalidField::new(format!("{name:.200}"), problem));
    }
    if is_absolute(name) || parts.contains(&"..") {
        return Err(InvalidField::new(name, "would lie outside the package's folder"));
    }
    Ok(parts.join("/"))
}

fn is_absolute(path: &str) -> bool {
    matches!(path.as_bytes(), [b'/' | b'\\', ..] | [b'A'..=b'Z' | b'a'..=b'z', b':', b'/' | b'\\', ..])
}

/// The files that are read of the package, by their paths from its root. Links are replaced by what they lead to.
pub(super) fn package_files(nodes: BTreeMap<String, Node>, limit: Limit) -> Checked<BTreeMap<String, Entry>> {
    let root = find_root(&nodes)?;
    let inside = nodes.into_iter().filter_map(|(path, node)| Some((path.strip_prefix(&root)?.to_owned(), node)));
    let tree = Tree { nodes: inside.collect(), work_left: Cell::new(WORK_PER_ENTRY * limit.as_usize()) };
    let mut found = Found { files: BTreeMap::new(), visited: 0, limit };
    for (path, node) in &tree.nodes {
        if matches!(node, Node::Link(_)) {
            tree.follow(path)?;
        }
        if USED.contains(&path.split('/').next().unwrap_or_default().to_lowercase().as_str()) {
            tree.add(path.clone(), path, 0, &mut found)?;
        }
    }
    Ok(found.files)
}

/// The folder that holds the package, with a final slash, or nothing if that is the zip itself.
fn find_root(nodes: &BTreeMap<String, Node>) -> Checked<String> {
    let mut roots = BTreeSet::new();
    for path in nodes.keys().filter(|path| !path.split('/').any(is_ignored)) {
        let folded = format!("/{}", path.to_ascii_lowercase());
        let marker = folded.strip_suffix("/problem.yaml").map(str::len).or_else(|| folded.find("/data/secret/"));
        roots.extend(marker.map(|length| (path[..length].matches('/').count(), &path[..length])));
    }
    match (roots.pop_first(), roots.pop_first()) {
        (Some((depth, first)), Some((other_depth, other))) if depth == other_depth => {
            Err(InvalidField::new(other, format!("is a second package beside {first}; put one at a time")))
        }
        (first, _) => Ok(first.map_or("", |(_, root)| root).into()),
    }
}

struct Tree {
    nodes: BTreeMap<String, Node>,
    work_left: Cell<usize>,
}

struct Found {
    files: BTreeMap<String, Entry>,
    visited: u64,
    limit: Limit,
}

impl Tree {
    /// The path that `link` leads to, which may not exist.
    fn follow(&self, link: &str) -> Checked<String> {
        let escapes = || InvalidField::new(link, "is a link that leads outside the package's folder");
        let mut unread: Vec<&str> = link.rsplit('/').collect();
        let (mut reached, mut links) = (Vec::new(), 0);
        while let Some(part) = unread.pop() {
            self.spend(STEP_WORK, link)?;
            match part {
                "" | "." => continue,
                ".." => _ = reached.pop().ok_or_else(escapes)?,
                _ => reached.push(part),
            }
            let path = reached.join("/");
            self.spend(path.len(), link)?;
            if let Some(Node::Link(target)) = self.nodes.get(&path) {
                links += 1;
                if links > MAX_LINKS {
                    return Err(too_many_links(link));
                }
                if is_absolute(target) {
                    return Err(escapes());
                }
                reached.pop();
                unread.extend(target.rsplit(['/', '\\']));
            }
        }
        Ok(reached.join("/"))
    }

    fn spend(&self, work: usize, link: &str) -> Checked<()> {
        let spent = || InvalidField::new(format!("{link:.200}"), "is one of too many links with long paths");
        self.work_left.set(self.work_left.get().checked_sub(work).ok_or_else(spent)?);
        Ok(())
    }

    /// Adds the node at `real` under the path `shown`, which `links` links have led to it.
    fn add(&self, shown: String, real: &str, links: usize, found: &mut Found) -> Checked<()> {
        found.visited += 1;
        if found.visited > 2 * found.limit.max || found.files.len() >= found.limit.as_usize() {
            return Err(InvalidField::new(shown, format!("makes the package's files more than {}", found.limit)));
        }
        if shown.split('/').any(is_ignored) {
            return Ok(());
        }
        if links > MAX_LINKS || shown.len() > MAX_PATH_BYTES {
            return Err(too_many_links(&shown));
        }
        if let Some(Node::File(entry)) = self.nodes.get(real) {
            return match found.files.insert(in_usual_case(&shown), *entry) {
                Some(_) => Err(InvalidField::new(shown, "differs from another entry only in its letter case")),
                None => Ok(()),
            };
        }
        let target = self.follow(real)?;
        if self.nodes.contains_key(&target) {
            return self.add(shown, &target, links + 1, found);
        }
        let folder = if target.is_empty() { target } else { target + "/" };
        let mut inside = under(&self.nodes, &folder).peekable();
        if inside.peek().is_none() {
            return Err(InvalidField::new(shown, "is a link to something that the package lacks"));
        }
        inside.try_for_each(|rest| self.add(format!("{shown}/{rest}"), &format!("{folder}{rest}"), links + 1, found))
    }
}

fn too_many_links(path: &str) -> InvalidField {
    InvalidField::new(format!("{path:.200}"), format!("leads through more than {MAX_LINKS} links"))
}

/// The rest of each path that starts with `prefix`.
pub(super) fn under<'a, T>(paths: &'a BTreeMap<String, T>, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    paths.range(prefix.to_owned()..).map_while(move |(path, _)| path.strip_prefix(prefix))
}

/// Puts the names that the format fixes into lower case, since Windows and macOS find them in any.
fn in_usual_case(path: &str) -> String {
    let mut parts: Vec<String> = path.split('/').map(str::to_owned).collect();
    parts[0].make_ascii_lowercase();
    let is_data = parts[0] == "data";
    let fixes_second = is_data || parts[0] == "include" || parts[0] == "submissions";
    if let Some(second) = parts.get_mut(1).filter(|_| fixes_second) {
        second.make_ascii_lowercase();
    }
    let last = parts.len() - 1;
    for (index, part) in parts.iter_mut().enumerate().filter(|_| is_data) {
        let folded = part.to_ascii_lowercase();
        let Some((stem, suffix)) = folded.rsplit_once('.') else { continue };
        if index == last && ["testdata", "test_group"].contains(&stem) {
            *part = folded;
        } else if index == last || suffix == "files" {
            part.replace_range(stem.len() + 1.., suffix);
            // The files of a case keep their names.
            break;
        }
    }
    parts.join("/")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::ProblemSettings;

    /// Each line is an entry's name, or `NAME -> TARGET`. Gives each file's path, and the line that it comes from.
    fn files(lines: &[&str]) -> Result<Vec<String>, String> {
        let list = || {
            let mut nodes = BTreeMap::new();
            for (index, line) in lines.iter().enumerate() {
                let file = (*line, Node::File(Entry { index, size: 0, executable: false }));
                let (name, node) =
                    line.split_once(" -> ").map_or(file, |(name, target)| (name, Node::Link(target.into())));
                nodes.insert(entry_path(name)?, node);
            }
            package_files(nodes, ProblemSettings::default().package_entries)
        };
        let found = list().map_err(|error| error.to_string())?;
        Ok(found.iter().map(|(path, entry)| format!("{path}={}", entry.index)).collect())
    }

    #[test]
    fn top_folders_litter_backslashes_and_letter_case_make_no_difference() {
        let zipped = [
            r"a\Sum\Problem.YAML",
            r"a\Sum\Data\Secret\Big.IN",
            "a/Sum/Data/Secret/Big.Files/Keep.TXT",
            "a/Sum/Data/Secret/Thumbs.db",
            "a/Sum/.timelimit",
            "a/Sum/statement/problem.tex",
            "a/Sum/Data/.DS_Store",
            "__MACOSX/a/Sum/._problem.yaml",
        ];
        let expected = [".timelimit=4", "data/secret/Big.files/Keep.TXT=2", "data/secret/Big.in=1", "problem.yaml=0"];
        assert_eq!(files(&zipped).unwrap(), expected);
    }

    #[test]
    fn links_to_files_folders_and_other_links_are_followed() {
        let linked =
            ["pool/1.in", "data/secret/a -> ../../pool", "data/secret/b/2.in -> ../a/1.in", "data/sample -> secret/b"];
        assert_eq!(files(&linked).unwrap(), ["data/sample/2.in=0", "data/secret/a/1.in=0", "data/secret/b/2.in=0"]);
    }

    #[test]
    fn an_entry_that_escapes_loops_or_dangles_is_named() {
        for (line, words) in [
            ("p/../../x", "p/../../x: would lie outside"),
            (r"..\x", r"..\x: would lie outside"),
            ("/x", "/x: would lie outside"),
            (r"C:\x", r"C:\x: would lie outside"),
            ("p/data/x -> ../../q", "data/x: is a link that leads outside"),
            ("p/statement/x -> /q", "statement/x: is a link that leads outside"),
            ("p/data/x -> x", "data/x: leads through more than"),
            ("p/data/x -> ..", "leads through more than"),
            ("p/data/x -> y", "data/x: is a link to something that the package lacks"),
            ("p/Problem.yaml", "only in its letter case"),
            ("q/problem.yaml", "q/: is a second package beside p/"),
        ] {
            let error = files(&["p/problem.yaml", line]).unwrap_err();
            assert!(error.contains(words), "{line}: {error}");
        }
    }

    #[test]
    fn links_that_multiply_files_meet_the_bound() {
        let link = |number: usize| format!("data/{}/{} -> ../{}", number / 10, number % 10, number / 10 + 1);
        let lines: Vec<String> = (0..90).map(link).chain(["data/9/x".into()]).collect();
        let error = files(&lines.iter().map(String::as_str).collect::<Vec<_>>()).unwrap_err();
        assert!(error.contains("TIDEPOOL_PROBLEMS_PACKAGE_ENTRIES"), "{error}");
    }

    #[test]
    fn many_links_into_a_long_chain_meet_the_bound() {
        let chain = (0..15).map(|number| format!("l{number} -> l{}/{}", number + 1, "x".repeat(1000)));
        let lines: Vec<String> = chain.chain((0..2000).map(|number| format!("m{number} -> l0"))).collect();
        let lines: Vec<&str> = lines.iter().map(String::as_str).collect();
        assert!(files(&lines[..100]).is_ok());
        assert!(files(&lines).unwrap_err().contains("too many links with long paths"));
    }

    crate::fuzz::target!(fuzzed_names_and_links_are_refused_or_stay_in_the_package);
    fn fuzzed_names_and_links_are_refused_or_stay_in_the_package() -> crate::fuzz::Target {
        let sample = "p\\Problem.YAML\np/pool/1.in\np/data/secret/a -> ../../pool\np/data/sample/B.Files/c -> ../../secret/a/1.in";
        crate::fuzz::text(1000, &[sample], |text| {
            let Ok(found) = files(&text.lines().collect::<Vec<_>>()) else { return false };
            let paths = found.iter().map(|line| line.rsplit_once('=').unwrap().0);
            assert!(paths.flat_map(|path| path.split('/')).all(|part| !["", ".", ".."].contains(&part)), "{found:?}");
            true
        })
    }
}
