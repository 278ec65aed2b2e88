//! Reads the Test Anything Protocol, up to version 14 with its subtests.

use std::collections::BTreeMap;

use super::entry::{self, Entry, MAX_DEPTH};
use crate::runs::outcome::TestStatus;

/// The spaces by which a subtest is indented.
const INDENT: usize = 4;

/// The name of the missing test that stands for the rest of a report without a plan.
pub const NO_PLAN: &str = "(the rest)";

/// Adds the tests in `text`, and a missing one for each that its plan promises. Other output may stand between them.
pub fn read(text: &str, entries: &mut Vec<Entry>) -> Result<(), String> {
    let mut stream = Stream {
        first: entries.len(),
        entries,
        depths: Vec::new(),
        planned: None,
        inner_plans: BTreeMap::new(),
        takes_comments: false,
    };
    let mut lines = text.lines().peekable();
    while let Some(line) = lines.next() {
        let (indent, content) = split_indent(line);
        if let Some(test) = parse_test(content).filter(|_| indent % INDENT == 0 && indent / INDENT < MAX_DEPTH) {
            let test = stream.add(test, indent / INDENT)?;
            // What stands in a block of YAML is no test, whatever it looks like.
            if let Some(start) = lines.next_if(|next| split_indent(next).0 > indent && next.trim() == "---") {
                let end = start.trim_end().replace("---", "...");
                let block: Vec<&str> = lines.by_ref().take_while(|line| line.trim_end() != end).collect();
                read_diagnostics(&block, split_indent(start).0, test);
                stream.takes_comments = false;
            }
        } else if content.starts_with("Bail out!") {
            let mut entry = Entry::new("(bailed out)", "", TestStatus::Failed);
            entry.add_to_message(content);
            entry::push(stream.entries, entry)?;
            break;
        } else if let Some(count) = parse_plan(content) {
            // cmocka prints a plan for each group.
            if indent == 0 {
                stream.planned = Some(count.saturating_add(stream.planned.unwrap_or(0)));
            } else {
                let skips_all = count == 0 && content.to_ascii_lowercase().contains("skip");
                stream.inner_plans.insert(indent / INDENT, InnerPlan { count, skips_all });
            }
            stream.takes_comments = false;
        } else if let Some(comment) = content.strip_prefix('#') {
            stream.comment(comment.trim());
        }
    }
    stream.finish()
}

/// The plan of a suite's subtests.
#[derive(Default)]
struct InnerPlan {
    count: usize,
    /// Whether the plan is `1..0 # SKIP`.
    skips_all: bool,
}

struct Stream<'a> {
    entries: &'a mut Vec<Entry>,
    /// The first of the entries that come from this stream.
    first: usize,
    /// How deep each of those is nested.
    depths: Vec<usize>,
    planned: Option<usize>,
    /// The plans of the suites whose own line is still to come, by the depth of their subtests.
    inner_plans: BTreeMap<usize, InnerPlan>,
    /// Comments explain the failure of the last test.
    takes_comments: bool,
}

impl Stream<'_> {
    /// Adds a test. The deeper ones just before it are its subtests.
    fn add(&mut self, mut test: Entry, depth: usize) -> Result<&mut Entry, String> {
        let count = self.depths.iter().rev().take_while(|inner| **inner > depth).count();
        let subtests = &mut self.entries[self.first + self.depths.len() - count..];
        subtests.iter_mut().for_each(|subtest| subtest.add_outer_scope(&test.name));
        let has = |status: TestStatus| subtests.iter().any(|subtest| subtest.status == status);
        let [has_failure, has_missing, has_skip] =
            [TestStatus::Failed, TestStatus::Missing, TestStatus::Skipped].map(has);
        // A suite that fails although its tests pass has a failure of its own.
        test.is_suite = count > 0 && (test.status != TestStatus::Failed || has_failure);
        self.takes_comments = test.status == TestStatus::Failed;
        // This test ends every deeper suite, so all their plans are dropped. Only its own is checked.
        let plan = self.inner_plans.split_off(&(depth + 1)).remove(&(depth + 1)).unwrap_or_default();
        let reported = self.depths.iter().rev().take(count).filter(|inner| **inner == depth + 1).count();
        // Frameworks call a suite `ok` whose tests were skipped, and a case may list only the suite.
        if test.status == TestStatus::Passed {
            if has_failure {
                test.status = TestStatus::Failed;
            } else if count > 0 && reported < plan.count {
                // No subtest stands for the missing ones, so the suite counts as a test.
                (test.status, test.is_suite) = (TestStatus::Missing, false);
                test.add_to_message(&format!("it has {reported} subtests, but its plan says {}", plan.count));
            } else if has_missing {
                test.status = TestStatus::Missing;
            } else if has_skip || plan.skips_all {
                test.status = TestStatus::Skipped;
                test.add_to_message("some or all of its subtests were skipped");
            }
        }
        self.depths.push(depth);
        entry::push(self.entries, test)?;
        Ok(self.entries.last_mut().expect("it has been added"))
    }

    fn comment(&mut self, comment: &str) {
        self.takes_comments &= !comment.starts_with("Subtest");
        if let Some(test) = self.entries.last_mut().filter(|_| self.takes_comments) {
            test.add_to_message(&format!("{comment}\n"));
        }
    }

    fn finish(self) -> Result<(), String> {
        let reported = self.depths.iter().filter(|depth| **depth == 0).count();
        let missing = |name: &str| Entry::new(name, "", TestStatus::Missing);
        match self.planned {
            None if self.depths.is_empty() => Ok(()),
            None => entry::push(self.entries, missing(NO_PLAN)),
            Some(planned) if planned < reported => Err(format!("it has {reported} tests, but its plan says {planned}")),
            Some(planned) => {
                (reported..planned).try_for_each(|index| entry::push(self.entries, missing(&(index + 1).to_string())))
            }
        }
    }
}

fn split_indent(line: &str) -> (usize, &str) {
    let content = line.trim_start_matches(' ');
    (line.len() - content.len(), content.trim_end())
}

fn parse_plan(line: &str) -> Option<usize> {
    line.strip_prefix("1..")?.split('#').next()?.trim().parse().ok()
}

/// Reads a line such as `not ok 2 - adds # SKIP not yet`.
fn parse_test(line: &str) -> Option<Entry> {
    let (has_passed, rest) =
        line.strip_prefix("not ok").map(|rest| (false, rest)).or(line.strip_prefix("ok").map(|rest| (true, rest)))?;
    let rest = if rest.is_empty() { rest } else { rest.strip_prefix(' ')?.trim_start() };
    let (word, after) = rest.split_once(' ').unwrap_or((rest, ""));
    let (number, rest) = if word.bytes().all(|byte| byte.is_ascii_digit()) { (word, after) } else { ("", rest) };
    let is_directive = |&(at, _): &(usize, &str)| {
        let word = rest[at + 1..].trim_start().get(..4).unwrap_or_default();
        (at == 0 || rest[..at].ends_with(' '))
            && (word.eq_ignore_ascii_case("skip") || word.eq_ignore_ascii_case("todo"))
    };
    let (description, directive) =
        rest.split_at(rest.match_indices('#').find(is_directive).map_or(rest.len(), |(at, _)| at));
    let directive = directive.trim_start_matches(['#', ' ']);
    let status = match directive.chars().next() {
        Some('s' | 'S') => TestStatus::Skipped,
        _ if has_passed => TestStatus::Passed,
        Some(_) => TestStatus::Skipped,
        None => TestStatus::Failed,
    };
    let description = description.trim();
    let name = description.strip_prefix("- ").unwrap_or(description).replace("\\#", "#").replace("\\\\", "\\");
    // cmocka gives a skipped test's name as the reason.
    let reason = directive.split_once(' ').map_or("", |(_, reason)| reason.trim());
    let name = [name.as_str(), reason].into_iter().find(|name| !name.is_empty()).unwrap_or(number);
    let mut entry = Entry::new(name, "", status);
    entry.add_to_message(directive);
    Some(entry)
}

/// Takes the time and the reason from a test's block of YAML, whose keys have `indent`.
///
/// Frameworks write blocks that no parser of YAML accepts, and a learner could write one that takes for ever.
fn read_diagnostics(block: &[&str], indent: usize, test: &mut Entry) {
    let value = |key: &str| {
        let at = block.iter().position(|line| line.get(indent..).is_some_and(|rest| rest.starts_with(key)))?;
        let first = block[at][indent + key.len()..].trim();
        let is_inner = |line: &&&str| line.trim().is_empty() || split_indent(line).0 > indent;
        let further =
            block[at + 1..].iter().take_while(is_inner).map(|line| line.get(indent + 2..).unwrap_or_default());
        let is_quoted = |quote: char| first.strip_prefix(quote)?.strip_suffix(quote);
        Some(match first.starts_with(['|', '>']) {
            true => further.collect::<Vec<_>>().join("\n"),
            false => is_quoted('\'').or(is_quoted('"')).unwrap_or(first).to_owned(),
        })
    };
    test.time_ms = value("duration_ms:").and_then(|time| entry::milliseconds(&time, 1.0));
    if test.status == TestStatus::Failed {
        test.add_to_message(&value("error:").or_else(|| value("message:")).unwrap_or_else(|| block.join("\n")));
    }
}
