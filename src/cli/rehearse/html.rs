//! Writes a report as one HTML page, which has no script and loads nothing.

use quick_xml::escape::escape;

use super::{
    plot::{Plot, Series, Unit},
    recording::{Sample, Step},
    report::{ErrorGroup, Interval, Outcome, Report, StepSummary},
};
use crate::cli::output::printable;

pub fn page(report: &Report) -> String {
    let class = match report.outcome {
        Outcome::Holds => "holds",
        Outcome::Fails => "fails",
        Outcome::Interrupted => "interrupted",
    };
    let headline = report.headline();
    let mut body = format!("<h1 class=\"{class}\">{headline}</h1>\n{}", element("p", &report.description()));
    if !report.cleaned_up {
        body += "<p class=\"warning\">Some of the rehearsal's leases or runs may be left on the server.</p>\n";
    }
    body.extend(report.headroom().map(|headroom| element("p", &headroom)));
    for (index, bottleneck) in report.bottlenecks.iter().enumerate() {
        let evidence: String = bottleneck.evidence.iter().map(|evidence| element("li", evidence)).collect();
        let setting = bottleneck.setting.map(|name| format!("<p>Setting: {}</p>", element("code", name)));
        body += &format!(
            "<section>{}<ul>{evidence}</ul>{}{}</section>\n",
            element("h2", &bottleneck.heading(index)),
            setting.unwrap_or_default(),
            element("p", &bottleneck.advice)
        );
    }
    body += "<h2>What learners waited for</h2>\n";
    body += &table(&Report::STEP_HEADINGS, report.steps.iter().map(StepSummary::cells));
    if !report.errors.is_empty() {
        body += "<h2>Errors</h2>\n";
        body += &table(&ErrorGroup::HEADINGS, report.errors.iter().map(ErrorGroup::cells));
    }
    body += "<h2>Over time</h2>\n";
    let played = report.steps.iter().filter(|step| !step.timeline.is_empty());
    body.extend(played.map(|step| step_plot(step, report.exam.length).figure()));
    body.extend(server_plots(report).map(|plot| plot.figure()));
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>Tidepool: {headline}</title>\n<style>\n{}</style>\n<main>\n{body}</main>\n\
         <footer>Rehearsal {}, seed {}</footer>\n</html>\n",
        include_str!("report.css"),
        report.exam.id,
        report.exam.seed
    )
}

/// Returns an element that holds `text` as text. All that the server has said goes through here.
fn element(name: &str, text: &str) -> String {
    format!("<{name}>{}</{name}>", escape(printable(text)))
}

fn table(headings: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let head: String = headings.iter().map(|heading| element("th", heading)).collect();
    let row =
        |cells: Vec<String>| format!("<tr>{}</tr>\n", cells.iter().map(|cell| element("td", cell)).collect::<String>());
    format!("<div class=\"table\"><table>\n<tr>{head}</tr>\n{}</table></div>\n", rows.map(row).collect::<String>())
}

fn step_plot(step: &StepSummary, length: f64) -> Plot {
    let series = |name, value: fn(&Interval) -> Option<f64>| Series {
        name,
        points: step.timeline.iter().filter_map(|interval| Some((interval.at, value(interval)?))).collect(),
    };
    let title = match step.step {
        Step::Claim => "Time to a lease",
        Step::Run => "Time of a Run",
        Step::Verdict => "Time to a verdict",
    };
    Plot {
        title: title.into(),
        unit: Unit::Seconds,
        length,
        series: vec![series("median", |interval| interval.median), series("95%", |interval| interval.p95)],
        goal: Some(step.goal),
        failures: step.timeline.iter().filter(|interval| interval.failed > 0).map(|interval| interval.at).collect(),
    }
}

/// The plots of the pool and the queue, as far as the server showed them.
fn server_plots(report: &Report) -> impl Iterator<Item = Plot> {
    let series = |name, value: fn(&Sample) -> Option<f64>| Series {
        name,
        points: report.samples.iter().filter_map(|sample| Some((sample.at, value(sample)?))).collect(),
    };
    let pool = vec![
        series("leased", |sample| Some(sample.pool.as_ref()?.runners.leased.into())),
        series("claims that wait", |sample| Some(sample.pool.as_ref()?.waiting_claims.into())),
        series("warm", |sample| Some(sample.pool.as_ref()?.available.into())),
        series("booting", |sample| Some(sample.pool.as_ref()?.runners.booting.into())),
    ];
    let queue = vec![
        series("being graded", |sample| Some(sample.queue.as_ref()?.running as f64)),
        series("waiting", |sample| Some(sample.queue.as_ref()?.ready as f64)),
    ];
    let length = report.exam.length;
    [("The environment's runners", pool), ("The server's graded runs", queue)]
        .into_iter()
        .filter(|(_, series)| !series[0].points.is_empty())
        .map(move |(title, series)| Plot {
            title: title.into(),
            unit: Unit::Count,
            length,
            series,
            goal: None,
            failures: Vec::new(),
        })
}
