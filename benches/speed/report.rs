//! The table of results, printed row by row.

use std::{fmt, fs, path::PathBuf, process::ExitCode};

use crate::{
    measure::{Samples, Scale, cores},
    peers::binary_in,
    support::Backend,
};

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

impl Target {
    fn holds(self, value: f64) -> bool {
        match self {
            Self::AtMost(most) => value <= most,
            Self::AtLeast(least) => value >= least,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtMost(most) => write!(f, "at most {most}"),
            Self::AtLeast(least) => write!(f, "at least {least}"),
        }
    }
}

/// One side of a comparison: what it is, the number that is compared, and how it is shown.
pub struct Figure {
    what: String,
    value: f64,
    shown: String,
}

/// With three significant digits or more.
fn digits(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { (2.0 - value.abs().log10().floor()).clamp(0.0, 3.0) };
    format!("{value:.*}", decimals as usize)
}

impl Figure {
    pub fn median(what: impl Into<String>, samples: &Samples) -> Self {
        let (median, p99) = (digits(samples.median() * 1e3), digits(samples.p99() * 1e3));
        let shown = format!("{median} ms (p99 {p99}, n = {})", samples.0.len());
        Self { what: what.into(), value: samples.median(), shown }
    }

    pub fn p99(what: impl Into<String>, samples: &Samples) -> Self {
        Self { value: samples.p99(), ..Self::median(what, samples) }
    }

    pub fn amount(what: impl Into<String>, value: f64, unit: &str) -> Self {
        Self { what: what.into(), value, shown: format!("{} {unit}", digits(value)) }
    }

    /// Also shows how long each piece of the work took.
    pub fn with(self, samples: &Samples) -> Self {
        Self { shown: format!("{}; each {}", self.shown, Self::median("", samples).shown), ..self }
    }
}

pub struct Report {
    missed: usize,
    lost_output: bool,
    notes: Vec<String>,
}

impl Report {
    pub fn begin(backend: Backend, scale: Scale) -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let processors = read("/proc/cpuinfo");
        let model = processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        let cgroups = if fs::exists("/sys/fs/cgroup/cgroup.controllers").unwrap_or(false) { 2 } else { 1 };
        println!(
            "Backend `{}` on {} cores of {}, Linux {}, cgroup v{cgroups}, load {} at the start.",
            backend.name(),
            cores(),
            model.map_or("an unnamed processor", |(_, name)| name),
            read("/proc/sys/kernel/osrelease").trim(),
            read("/proc/loadavg").split(' ').next().unwrap_or_default(),
        );
        match scale {
            Scale::Full => println!("Times are medians."),
            Scale::Quick => println!("Times are medians. Quick mode: counts and sizes are a tenth of the targets'."),
            Scale::Trial => println!("A debug build, at a small scale: these figures mean nothing."),
        }
        println!("\n| Work | Tidepool | Against | Baseline | Result | Target | |\n|---|---|---|---|---|---|---|");
        Self { missed: 0, lost_output: false, notes: Vec::new() }
    }

    fn row(&mut self, ours: &Figure, baseline: Option<&Figure>, result: f64, unit: &str, target: Target) {
        let (against, theirs) = baseline.map_or(("", ""), |figure| (&figure.what, &figure.shown));
        let verdict = if target.holds(result) { "met" } else { "**missed**" };
        self.missed += usize::from(!target.holds(result));
        let Figure { what, shown, .. } = ours;
        println!("| {what} | {shown} | {against} | {theirs} | {} {unit} | {target} | {verdict} |", digits(result));
    }

    /// Ours divided by the baseline.
    pub fn ratio(&mut self, ours: Figure, baseline: Figure, target: Target) {
        self.row(&ours, Some(&baseline), ours.value / baseline.value, "times", target);
    }

    /// The baseline's time divided by ours.
    pub fn faster(&mut self, ours: Figure, baseline: Figure, times: f64) {
        self.row(&ours, Some(&baseline), baseline.value / ours.value, "times faster", Target::AtLeast(times));
    }

    /// Our time less the baseline's.
    pub fn added(&mut self, ours: Figure, baseline: Figure, milliseconds: f64) {
        let added = (ours.value - baseline.value) * 1e3;
        self.row(&ours, Some(&baseline), added, "ms more", Target::AtMost(milliseconds));
    }

    /// A time whose target is a time.
    pub fn within(&mut self, ours: Figure, milliseconds: f64) {
        self.row(&ours, None, ours.value * 1e3, "ms", Target::AtMost(milliseconds));
    }

    pub fn megabytes(&mut self, what: String, kilobytes: f64, most: f64) {
        let figure = Figure::amount(what, kilobytes / 1024.0, "MB");
        self.row(&figure, None, figure.value, "MB", Target::AtMost(most));
    }

    pub fn losses(&mut self, what: String, lost: usize) {
        self.lost_output |= lost > 0;
        let figure = Figure { what, value: lost as f64, shown: format!("{lost} lost") };
        self.row(&figure, None, figure.value, "lost", Target::AtMost(0.0));
    }

    /// The binary of the system that `group` compares with. Without one, the report says that the group did not run.
    pub fn peer(&mut self, group: &str, variable: &str) -> Option<PathBuf> {
        let binary = binary_in(variable);
        if binary.is_none() {
            self.note(format!("The group `{group}` did not run: {variable} names no binary."));
        }
        binary
    }

    pub fn note(&mut self, note: String) {
        self.notes.push(note);
    }

    /// A missed speed depends on the machine. Lost output does not, and fails the run.
    pub fn end(self) -> ExitCode {
        println!("\nTargets missed: {}.", self.missed);
        self.notes.iter().for_each(|note| println!("{note}"));
        if self.lost_output { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }
}
