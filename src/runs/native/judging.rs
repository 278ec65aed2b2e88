//! Checks and translates how a request is judged and scored: checkers, reports and groups.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use super::{
    checked::{Checked, inside, within},
    commands::{self, MAX_COMMAND_BYTES, compile_step, expand, find_language, missing_command, seconds},
    files::program_files,
    request::{GroupScore, RunChecker, RunGroup, RunRequest},
};
use crate::{
    languages::{Catalogue, Language},
    model::InvalidField,
    runs::job::{
        self, Case, Checker, File, Group, Job, MAX_TESTS, Patterns, Protocol, ScoreRule, Scoring, Step, TestReport,
    },
};

pub(super) const MAX_GROUPS: usize = 256;
pub(super) const MAX_ARGUMENTS: usize = 256;
const MAX_PASSES: u32 = 100;
const MAX_POINTS: f64 = 1e9;
/// The time that a checker gets for a case, and at least for compiling.
const CHECKER_TIME_LIMIT: Duration = Duration::from_secs(60);

impl RunRequest {
    /// Adds the request's checker, interactor, report and groups to `job`, which has its cases.
    pub(super) fn take_judging(&mut self, job: &mut Job, catalogue: &Catalogue, normalize: bool) -> Checked<()> {
        self.check_one_way_of_judging(&job.cases)?;
        let translate = |field: &str, given: Option<RunChecker>| {
            given
                .map(|given| translate_checker(given, catalogue, normalize).map_err(|error| inside(field, error)))
                .transpose()
        };
        job.checkers.extend(translate("checker", self.checker.take())?);
        job.interactor = translate("interactor", self.interactor.take())?;
        job.max_passes = self.max_passes;
        job.report = self.report.take().map(check_report).transpose().map_err(|error| inside("report", error))?;
        job.groups = groups(self.groups.take().unwrap_or_default(), &job.cases)?;
        Ok(())
    }

    /// Refuses a field that would have no effect.
    fn check_one_way_of_judging(&self, cases: &[Case]) -> Checked<()> {
        let [checker, interactor] =
            [&self.checker, &self.interactor].map(|given| given.as_ref().map(|given| given.protocol));
        let has_program = checker.or(interactor).is_some();
        if self.compare.is_some() && (has_program || self.report.is_some()) {
            return Err(InvalidField::new("compare", "has no effect with a checker, an interactor or a report"));
        }
        if self.report.is_some() && (has_program || cases.iter().any(|case| case.expected.is_some())) {
            let problem = "judges alone, so it goes with no checker, interactor or expectedOutput";
            return Err(InvalidField::new("report", problem));
        }
        if checker.is_some() && interactor == Some(Protocol::Icpc) {
            return Err(InvalidField::new("checker", "has nothing to read, since an icpc interactor judges alone"));
        }
        InvalidField::check_range("maxPasses", self.max_passes, 2..=MAX_PASSES)?;
        if self.max_passes.is_some() && interactor.or(checker) != Some(Protocol::Icpc) {
            return Err(InvalidField::new("maxPasses", "needs a checker or an interactor with the protocol icpc"));
        }
        Ok(())
    }
}

/// Makes a checker or an interactor with the default limits. Its language supplies the commands that are not given.
pub fn checker(
    protocol: Protocol,
    language: Option<&Language>,
    files: Vec<File>,
    compile: Option<String>,
    command: Option<String>,
) -> Result<Checker, InvalidField> {
    let supplied = |template: Option<&String>| {
        language.zip(template).map(|(language, template)| expand(language, template, &files)).transpose()
    };
    let line = match command {
        Some(line) => line,
        None => supplied(language.map(|language| &language.command))?.ok_or_else(missing_command)?,
    };
    let compile = match compile {
        Some(line) => Some(line),
        None => supplied(language.and_then(|language| language.compile.as_ref()))?,
    };
    let compile = compile.map(|line| compile_step(&line, language, None)).transpose()?;
    Ok(Checker {
        protocol,
        language: language.map(|language| language.id.clone()),
        environment: None,
        compile: compile.map(|step| Step { time_limit: step.time_limit.max(CHECKER_TIME_LIMIT), ..step }),
        run: Step { command: commands::command("command", &line)?, time_limit: CHECKER_TIME_LIMIT, ..Step::default() },
        files,
    })
}

fn translate_checker(given: RunChecker, catalogue: &Catalogue, normalize: bool) -> Checked<Checker> {
    let language = given.language.map(|name| find_language(catalogue, &name)).transpose()?.map(|found| &**found);
    let files = program_files(given.files, given.source, language, normalize)?;
    let mut checker = checker(given.protocol, language, files, given.compile, given.command)?;
    let arguments = given.arguments.unwrap_or_default();
    // In quotes, a character takes up to four bytes.
    let max_bytes = MAX_COMMAND_BYTES / 8;
    let bytes: usize = arguments.iter().map(String::len).sum();
    if arguments.len() > MAX_ARGUMENTS || bytes > max_bytes || arguments.iter().any(|word| word.contains('\0')) {
        let problem = format!("must be at most {MAX_ARGUMENTS} words of {max_bytes} bytes in all, without NUL");
        return Err(InvalidField::new("arguments", problem));
    }
    checker.run.arguments = arguments;
    checker.run.time_limit = seconds("timeLimit", given.time_limit)?.unwrap_or(CHECKER_TIME_LIMIT);
    Ok(checker)
}

fn check_report(report: TestReport) -> Checked<TestReport> {
    if let Some(path) = &report.path {
        Patterns::compile(std::slice::from_ref(path)).map_err(|error| InvalidField::new("path", error.problem))?;
    }
    let Some(tests) = &report.tests else { return Ok(report) };
    if !(1..=MAX_TESTS).contains(&tests.len()) {
        return Err(InvalidField::new("tests", format!("must have 1 to {MAX_TESTS} names, or be left out")));
    }
    let mut names = HashSet::new();
    for (index, name) in tests.iter().enumerate() {
        job::check_label(&format!("tests[{index}]"), name)?;
        if !names.insert(name) {
            return Err(InvalidField::new(format!("tests[{index}]"), "is listed twice"));
        }
    }
    Ok(report)
}

pub(super) fn check_points(points: Option<f64>) -> Checked<Option<f64>> {
    InvalidField::check_range("points", points, 0.0..=MAX_POINTS)?;
    Ok(points)
}

/// The positions of a group's first and last case.
#[derive(Clone, Copy)]
struct Span {
    first: usize,
    last: usize,
}

fn groups(given: Vec<RunGroup>, cases: &[Case]) -> Checked<Vec<Group>> {
    if given.len() > MAX_GROUPS {
        return Err(InvalidField::new("groups", format!("takes at most {MAX_GROUPS}")));
    }
    let mut spans = HashMap::<&str, Span>::new();
    for (index, case) in cases.iter().enumerate() {
        let Some(name) = &case.group else { continue };
        if !given.iter().any(|group| group.name == *name) {
            return Err(within("cases", index, InvalidField::new("group", "is not the name of one of groups")));
        }
        spans.entry(name).or_insert(Span { first: index, last: index }).last = index;
    }
    let mut groups = Vec::with_capacity(given.len());
    for (index, given) in given.into_iter().enumerate() {
        groups.push(group(given, &groups, &spans).map_err(|error| within("groups", index, error))?);
    }
    Ok(groups)
}

fn group(given: RunGroup, earlier: &[Group], spans: &HashMap<&str, Span>) -> Checked<Group> {
    job::check_label("name", &given.name)?;
    if earlier.iter().any(|group| group.name == given.name) {
        return Err(InvalidField::new("name", "is also that of an earlier group"));
    }
    let own = spans.get(&*given.name).ok_or_else(|| InvalidField::new("name", "is the group of no case"))?;
    let requires = given.requires.unwrap_or_default();
    for (index, name) in requires.iter().enumerate() {
        if spans.get(&**name).is_none_or(|required| required.last >= own.first) {
            let problem = "must name a group whose cases all come before this group's";
            return Err(InvalidField::new(format!("requires[{index}]"), problem));
        }
    }
    let score = match given.score.unwrap_or_default() {
        GroupScore::All => ScoreRule::All,
        GroupScore::Sum => ScoreRule::Sum,
        GroupScore::Min => ScoreRule::Min,
    };
    let scoring = Scoring { score, points: check_points(given.points)?, ..Scoring::default() };
    Ok(Group { name: given.name, requires, scoring, ..Group::default() })
}
