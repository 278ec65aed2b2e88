//! Prints a report on the terminal.

use super::report::{ErrorGroup, Report, StepSummary};
use crate::cli::output::{self, printable};

pub fn print(report: &Report) {
    let line = |text: &str| output::line(printable(text));
    line(&format!("{}\n", report.description()));
    table(&Report::STEP_HEADINGS, report.steps.iter().map(StepSummary::cells));
    if !report.errors.is_empty() {
        table(&ErrorGroup::HEADINGS, report.errors.iter().map(ErrorGroup::cells));
    }
    for (index, bottleneck) in report.bottlenecks.iter().enumerate() {
        line(&bottleneck.heading(index));
        bottleneck.evidence.iter().for_each(|evidence| line(&format!("  - {}", evidence.replace('\n', "\n    "))));
        if let Some(setting) = bottleneck.setting {
            line(&format!("  Setting: {setting}"));
        }
        line(&format!("  {}\n", bottleneck.advice));
    }
    if let Some(headroom) = report.headroom() {
        line(&headroom);
    }
    line(&format!("{}.", report.headline()));
}

fn table(headings: &[&str], rows: impl Iterator<Item = Vec<String>>) {
    let headings: Vec<String> = headings.iter().map(|heading| heading.to_uppercase()).collect();
    output::table(&headings.iter().map(String::as_str).collect::<Vec<_>>(), rows);
    output::line("");
}
