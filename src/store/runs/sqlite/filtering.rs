//! Turns a filter into a query whose time follows the size of its page, and not the number of stored runs.
//!
//! One index leads: it gives runs from the newest down, and the other conditions are checked on each. SQLite's planner
//! cannot know which value is rare, so where several indexes could lead, a sample of each decides.

use rusqlite::{Connection, Result, params_from_iter, types::Value};

use crate::{
    model::run::{RunStatus, Seq},
    store::{
        runs::records::Filter,
        search::{SearchQuery, UNINDEXED},
    },
};

/// The entries of an index that tell how sparse it is.
const SAMPLE_SIZE: u32 = 200;

/// The indexes that are in the order of arrival, with the conditions that each serves. One that serves more comes first.
const INDEXES: [(&str, &[Column]); 10] = [
    ("runs_by_problem_and_verdict", &[Column::Problem, Column::Verdict]),
    ("runs_by_problem_and_environment", &[Column::Problem, Column::Environment]),
    ("runs_by_environment_and_verdict", &[Column::Environment, Column::Verdict]),
    ("runs_by_key", &[Column::Key]),
    ("runs_by_problem", &[Column::Problem]),
    ("runs_by_verdict", &[Column::Verdict]),
    ("runs_to_retry", &[Column::Failed]),
    ("runs_by_status", &[Column::Status]),
    ("runs_by_owner", &[Column::Owner]),
    ("runs_by_environment", &[Column::Environment]),
];

/// What a condition is about.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Column {
    Key,
    Problem,
    Verdict,
    Environment,
    Owner,
    Status,
    /// The run has failed, and has not been retried.
    Failed,
    /// No index serves it.
    Other,
}

/// A piece of SQL, with the values of its parameters.
#[derive(Clone, Default)]
pub(super) struct Sql {
    pub text: String,
    pub values: Vec<Value>,
}

impl Sql {
    fn new(text: impl Into<String>, values: impl IntoIterator<Item = Value>) -> Self {
        Self { text: text.into(), values: values.into_iter().collect() }
    }

    fn and(mut self, other: &Self) -> Self {
        self.text = format!("{} AND {}", self.text, other.text);
        self.values.extend_from_slice(&other.values);
        self
    }
}

/// A way to go through runs, the newest first.
enum Lead {
    Table,
    Index(&'static str, &'static [Column]),
    /// With the query for the index of grams.
    Search(String),
}

/// The part of a query from `FROM` on, or `None` if no run can match. `running` tells which queued runs are delivered.
pub(super) fn query(db: &Connection, filter: &Filter, running: &[Seq]) -> Result<Option<Sql>> {
    if filter.verdict.is_some() && filter.status.is_some_and(|status| status != RunStatus::Done) {
        return Ok(None);
    }
    let search = filter.search.as_deref().filter(|search| !search.is_empty()).map(SearchQuery::of);
    let conditions = conditions(filter, search.as_ref(), running);
    let before = filter.before.unwrap_or(Seq::MAX);
    // The running runs are few, and are looked up one by one.
    let leads = if filter.status == Some(RunStatus::Running) { Vec::new() } else { leads(&conditions, search) };
    let lead = sparsest(db, leads, &conditions, before)?;

    let (source, order) = match &lead {
        Lead::Table => ("runs NOT INDEXED".into(), "seq"),
        Lead::Index(name, _) => (format!("runs INDEXED BY {name}"), "seq"),
        Lead::Search(_) => {
            ("search_grams CROSS JOIN runs NOT INDEXED ON runs.seq = search_grams.rowid".into(), "search_grams.rowid")
        }
    };
    let Sql { text, values } = conditions.iter().fold(lead.range(before), |all, (_, condition)| all.and(condition));
    Ok(Some(Sql::new(
        format!("FROM {source} LEFT JOIN callbacks USING (seq) WHERE {text} ORDER BY {order} DESC"),
        values,
    )))
}

fn conditions(filter: &Filter, search: Option<&SearchQuery>, running: &[Seq]) -> Vec<(Column, Sql)> {
    let text = |value: &str| Some(Value::Text(value.into()));
    let running = || text(&serde_json::json!(running).to_string());
    let mut all = Vec::new();
    let mut add = |column, sql: &str, value: Option<Value>| all.push((column, Sql::new(sql, value)));
    if let Some(key) = &filter.key {
        add(Column::Key, "key = ?", text(key));
    }
    if let Some(problem) = &filter.problem {
        add(Column::Problem, "problem = ?", text(problem));
    }
    if let Some(verdict) = filter.verdict {
        add(Column::Verdict, "verdict = ?", text(verdict.as_str()));
    }
    if let Some(environment) = filter.environment {
        add(Column::Environment, "environment = ?", Some(environment.0.into()));
    }
    match &filter.owner {
        Some(name) if filter.problem.is_some() => add(Column::Other, "? IN (runs.owner, problem_owner)", text(name)),
        Some(name) => add(Column::Owner, "runs.owner = ?", text(name)),
        None => {}
    }
    // A verdict implies `done`. A status is no parameter, since a partial index must be seen to apply.
    match filter.status.filter(|_| filter.verdict.is_none()) {
        Some(RunStatus::Failed) => add(Column::Failed, "runs.status = 'failed' AND retried_as IS NULL", None),
        Some(RunStatus::Running) => {
            add(Column::Other, "runs.status = 'queued' AND seq IN (SELECT value FROM json_each(?))", running());
        }
        Some(RunStatus::Queued) => {
            add(Column::Status, "runs.status = 'queued'", None);
            add(Column::Other, "seq NOT IN (SELECT value FROM json_each(?))", running());
        }
        Some(status) => add(Column::Status, &format!("runs.status = '{}'", status.as_str()), None),
        None => {}
    }
    if let Some(dialect) = filter.dialect {
        add(Column::Other, "dialect = ?", text(dialect.as_str()));
    }
    if filter.not_retried {
        add(Column::Other, "retried_as IS NULL", None);
    }
    if let Some(search) = search {
        let searched = format!("(SELECT substr(text, {}) FROM search WHERE search.seq = runs.seq)", search.skipped + 1);
        add(Column::Other, &format!("instr({searched}, ?) > 0"), text(&search.text));
    }
    all
}

/// The indexes that could lead, without those that another one improves on.
fn leads(conditions: &[(Column, Sql)], search: Option<SearchQuery>) -> Vec<Lead> {
    let is_given = |column: &Column| conditions.iter().any(|(given, _)| given == column);
    let mut leads = Vec::new();
    for (name, columns) in INDEXES.into_iter().filter(|(_, columns)| columns.iter().all(is_given)) {
        let serves_more =
            |lead: &Lead| matches!(lead, Lead::Index(_, its) if columns.iter().all(|it| its.contains(it)));
        if !leads.iter().any(serves_more) {
            leads.push(Lead::Index(name, columns));
        }
    }
    leads.extend(search.map(|search| Lead::Search(format!("({}) OR {UNINDEXED}", search.grams.join(" ")))));
    leads
}

/// The lead with the fewest runs, or of those with many, the one whose newest reach furthest back.
fn sparsest(db: &Connection, mut leads: Vec<Lead>, conditions: &[(Column, Sql)], before: Seq) -> Result<Lead> {
    if leads.len() <= 1 {
        return Ok(leads.pop().unwrap_or(Lead::Table));
    }
    let (mut best, mut least) = (Lead::Table, (u32::MAX, None));
    for lead in leads {
        let sample = lead.sample(db, conditions, before)?;
        if sample < least {
            (best, least) = (lead, sample);
        }
        if least.0 == 0 {
            break;
        }
    }
    Ok(best)
}

impl Lead {
    /// The condition for its runs that are older than `before`.
    fn range(&self, before: Seq) -> Sql {
        match self {
            Self::Table | Self::Index(..) => Sql::new("seq < ?", [before.into()]),
            Self::Search(grams) => {
                Sql::new("search_grams MATCH ? AND search_grams.rowid < ?", [grams.clone().into(), before.into()])
            }
        }
    }

    /// Counts its newest runs up to `SAMPLE_SIZE`, and gives the oldest of those. It reads only the index.
    fn sample(&self, db: &Connection, conditions: &[(Column, Sql)], before: Seq) -> Result<(u32, Option<Seq>)> {
        let (source, columns) = match self {
            Self::Table => ("runs".into(), &[][..]),
            Self::Index(name, columns) => (format!("runs INDEXED BY {name}"), *columns),
            Self::Search(_) => ("search_grams".into(), &[][..]),
        };
        let served = conditions.iter().filter(|(column, _)| columns.contains(column));
        let Sql { text, values } = served.fold(self.range(before), |all, (_, condition)| all.and(condition));
        let newest = format!("SELECT rowid AS seq FROM {source} WHERE {text} ORDER BY rowid DESC LIMIT {SAMPLE_SIZE}");
        db.prepare_cached(&format!("SELECT count(*), min(seq) FROM ({newest})"))?
            .query_one(params_from_iter(values), |row| Ok((row.get(0)?, row.get(1)?)))
    }
}
