//! The manual may name only what exists: pages, headings, files, suites, settings, commands and flags.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::support::binary;

/// A Markdown page, split into its fenced blocks and the text around them.
struct Page {
    path: PathBuf,
    prose: String,
    blocks: String,
}

impl Page {
    fn read(path: PathBuf) -> Self {
        let text = fs::read_to_string(&path).unwrap();
        let (mut prose, mut blocks, mut is_fenced) = (String::new(), String::new(), false);
        for line in text.split_inclusive('\n') {
            if line.trim_start().starts_with("```") {
                is_fenced = !is_fenced;
            } else if is_fenced {
                blocks += line;
            } else {
                prose += line;
            }
        }
        Self { path, prose, blocks: blocks.replace("\\\n", "") }
    }

    fn all() -> Vec<Self> {
        let docs = fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path());
        let docs = docs.filter(|path| path.extension().is_some_and(|suffix| suffix == "md"));
        docs.chain(["README.md".into()]).map(Self::read).collect()
    }

    /// The targets of its links, except those to other sites.
    fn links(&self) -> impl Iterator<Item = &str> {
        let targets = self.prose.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        targets.filter(|target| !target.contains("://"))
    }

    /// The anchors that GitHub gives its headings.
    fn anchors(&self) -> impl Iterator<Item = String> {
        self.prose.lines().filter(|line| line.starts_with('#')).map(|line| {
            let title = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            title.chars().filter(|&letter| letter.is_alphanumeric() || "-_".contains(letter)).collect()
        })
    }

    /// Each code span, and each line of a fenced block.
    fn code(&self) -> impl Iterator<Item = &str> {
        self.prose.split('`').skip(1).step_by(2).chain(self.blocks.lines())
    }
}

/// Fails with all the faults that `find` reports for any page.
#[track_caller]
fn check_pages(mut find: impl FnMut(&Page) -> Vec<String>) {
    let mut faults = String::new();
    for page in Page::all() {
        faults.extend(find(&page).iter().map(|fault| format!("{}: {fault}\n", page.path.display())));
    }
    assert!(faults.is_empty(), "\n{faults}");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    check_pages(|page| {
        let leads_somewhere = |link: &str| {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let path = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            path.exists() && (anchor.is_empty() || Page::read(path).anchors().any(|found| found == anchor))
        };
        page.links().filter(|link| !leads_somewhere(link)).map(|link| format!("broken link to {link}")).collect()
    });
}

#[test]
fn the_readme_links_to_every_page() {
    let readme = Page::read("README.md".into());
    let is_listed = |page: &Page| page.path == readme.path || readme.links().any(|link| Path::new(link) == page.path);
    check_pages(|page| if is_listed(page) { Vec::new() } else { vec!["the README does not list it".into()] });
}

#[test]
fn every_file_and_suite_exists() {
    const FOLDERS: [&str; 8] = [".ci/", "benches/", "deploy/", "examples/", "fuzz/", "src/", "templates/", "tests/"];
    // These name a reader's own files, an object in Kubernetes, and a template of the Helm chart.
    const OTHERS: [&str; 5] =
        ["src/*.c", "deploy/tidepool", "templates/namespace.yaml", "templates/rbac.yaml", "templates/policies.yaml"];
    check_pages(|page| {
        let mut paths = Vec::new();
        for code in page.code() {
            let words: Vec<_> = code.split_whitespace().collect();
            let is_ours = |word: &str| FOLDERS.iter().any(|folder| word.starts_with(folder)) && !OTHERS.contains(&word);
            paths.extend(words.iter().filter(|word| is_ours(word)).map(|word| word.to_string()));
            for (at, _) in words.iter().enumerate().filter(|(_, word)| **word == "--test") {
                let Some(suite) = words.get(at + 1).filter(|name| name.starts_with(char::is_lowercase)) else {
                    continue;
                };
                paths.push(format!("tests/{suite}"));
                let modules = words[at..].iter().filter_map(|word| word.strip_suffix("::"));
                paths.extend(modules.map(|module| format!("tests/{suite}/{module}")));
            }
        }
        let exists = |path: &String| Path::new(path).exists() || Path::new(&format!("{path}.rs")).exists();
        paths.iter().filter(|path| !exists(path)).map(|path| format!("there is no {path}")).collect()
    });
}

/// The `TIDEPOOL_*` names in `text`. A prefix, which ends in `_`, is none.
fn variables(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words.filter(|word| word.starts_with("TIDEPOOL_") && !word.ends_with('_'))
}

/// The content of all text files below `folder`.
fn sources(folder: &Path) -> String {
    let read = |entry: fs::DirEntry| match entry.file_type().unwrap().is_dir() {
        true => sources(&entry.path()),
        false => fs::read_to_string(entry.path()).unwrap_or_default(),
    };
    fs::read_dir(folder).unwrap().map(|entry| read(entry.unwrap())).collect()
}

#[test]
fn every_variable_is_a_setting_or_is_in_the_code() {
    // The settings' page is generated, and has a test of its own.
    let mut text = fs::read_to_string("docs/settings.md").unwrap();
    text.extend(
        [".ci", "benches", "fuzz", "src", "templates", "tests", "web/test"].map(|folder| sources(Path::new(folder))),
    );
    let known: BTreeSet<_> = variables(&text).collect();
    check_pages(|page| {
        let unknown = page.code().flat_map(variables).filter(|name| !known.contains(name));
        unknown.map(|name| format!("nothing reads {name}")).collect()
    });
}

/// The words of each call of `tidepool` in `code`, up to the command that it runs in a runner.
fn calls(code: &str) -> impl Iterator<Item = Vec<&str>> {
    code.split(['(', ')', ';', '#']).flat_map(|part| part.split(" | ")).filter_map(|command| {
        let mut words = command.split_whitespace().skip_while(|word| word.contains('=') || ["$", "do"].contains(word));
        let program = words.next()?;
        ["tidepool", "target/release/tidepool"]
            .contains(&program)
            .then(|| words.take_while(|word| *word != "--").collect())
    })
}

/// What `--help` prints for each command, which is asked only once.
#[derive(Default)]
struct Help(BTreeMap<Vec<String>, String>);

impl Help {
    fn of(&mut self, command: &[String]) -> &str {
        self.0.entry(command.to_vec()).or_insert_with(|| {
            String::from_utf8(Command::new(binary()).args(command).arg("--help").output().unwrap().stdout).unwrap()
        })
    }

    /// Returns the first of `words` that is no command or flag of `tidepool`.
    fn unknown<'a>(&mut self, words: &[&'a str]) -> Option<&'a str> {
        let mut command = Vec::new();
        for word in words.iter().take_while(|word| word.starts_with(char::is_lowercase)) {
            let Some((_, commands)) = self.of(&command).split_once("Commands:") else { break };
            if !commands.contains(&format!("\n  {word} ")) {
                return Some(word);
            }
            command.push(word.to_string());
        }
        let known: Vec<_> = self.of(&command).split_whitespace().collect();
        let mut flags = words.iter().map(|word| word.trim_matches(['[', ']'])).filter(|word| word.starts_with("--"));
        flags.find(|flag| !known.contains(flag))
    }
}

#[test]
fn every_command_and_flag_exists() {
    let mut help = Help::default();
    check_pages(|page| {
        let unknown = page.code().flat_map(calls).filter_map(|words| Some((help.unknown(&words)?, words.join(" "))));
        unknown.map(|(word, call)| format!("{word} is unknown in `tidepool {call}`")).collect()
    });
    assert!(help.0.len() > 20, "few calls were found: {:?}", help.0.keys());
}
