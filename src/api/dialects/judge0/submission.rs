//! Reads and checks the fields of a submission.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Serialize;
use serde_json::{Map, Value, json};
use url::Url;

use super::{
    archive::Archive,
    languages::{self, ARCHIVED},
    limits::{Bound, Bounds, decimal},
    words::shell_words,
};
use crate::{
    api::dialects::input::{self, MAX_QUOTED, decode_base64, scalar},
    config::Settings,
    languages::Judge0Mapping,
    model::InvalidField,
    runs::{InstalledLanguage, RunError},
};

const MAX_OPTION_CHARS: usize = 512;
const BLANK: &str = "can't be blank";

/// What is wrong with a submission, by field. It is the body of a 422.
#[derive(Debug, Default, Serialize)]
pub struct Problems(BTreeMap<String, Vec<String>>);

impl Problems {
    pub fn of(field: &str, problem: impl Into<String>) -> Self {
        Self([(field.into(), vec![problem.into()])].into())
    }

    fn add(&mut self, field: &str, problem: impl Into<String>) {
        self.0.entry(field.into()).or_default().push(problem.into());
    }
}

impl From<InvalidField> for Problems {
    /// Names the field of a submission that the native one was made from.
    fn from(InvalidField { field, problem }: InvalidField) -> Self {
        match &*field {
            "files" => Self::of("additional_files", problem),
            "cases" => Self::of("number_of_runs", problem),
            _ if field.ends_with("expectedOutput") => Self::of("expected_output", problem),
            _ => Self::of(&field, problem),
        }
    }
}

/// A valid submission, with its defaults filled in.
pub struct Submission {
    pub installed: InstalledLanguage,
    pub mapping: Judge0Mapping,
    pub source_code: Option<Vec<u8>>,
    pub stdin: Option<Vec<u8>>,
    pub expected_output: Option<Vec<u8>>,
    /// As words of the shell.
    pub compiler_options: String,
    /// As words of the shell.
    pub arguments: String,
    pub limits: Limits,
    pub merges_streams: bool,
    pub archive: Option<Archive>,
    pub callback: Option<Url>,
    /// All of it under Judge0's names, as a client reads it back. Texts are in base64.
    pub fields: Map<String, Value>,
}

/// Times are in seconds, and sizes in KB.
pub struct Limits {
    pub cpu_time: f64,
    pub wall_time: f64,
    pub memory: u64,
    pub memory_is_per_process: bool,
    pub stack: u64,
    pub processes: u64,
    pub file_size: u64,
    pub runs: u64,
}

/// What a submission is checked against.
pub struct Context<'a> {
    pub languages: &'a [InstalledLanguage],
    pub settings: &'a Settings,
    /// Parses a webhook's URL, if the server may call it.
    pub allowed_callback: &'a dyn Fn(&str) -> Result<Url, RunError>,
    pub is_base64: bool,
}

impl Submission {
    pub fn read(given: &Value, context: &Context) -> Result<Self, Problems> {
        let mut reader = Reader { given, context, problems: Problems::default(), fields: Map::new() };
        let bounds = Bounds::of(context.settings);
        let (source_code, stdin) = (reader.text("source_code"), reader.text("stdin"));
        let expected_output = reader.text("expected_output");
        let (compiler_options, arguments) = (reader.words("compiler_options"), reader.words("command_line_arguments"));
        reader.number(bounds.cpu_extra_time);
        reader.flag("enable_per_process_and_thread_time_limit");
        let mut limits = Limits {
            cpu_time: reader.number(bounds.cpu_time_limit),
            wall_time: reader.number(bounds.wall_time_limit),
            memory: reader.number(bounds.memory_limit) as u64,
            memory_is_per_process: reader.flag("enable_per_process_and_thread_memory_limit"),
            stack: reader.number(bounds.stack_limit) as u64,
            processes: reader.number(bounds.processes) as u64,
            file_size: reader.number(bounds.max_file_size) as u64,
            runs: reader.number(bounds.number_of_runs) as u64,
        };
        let merges_streams = reader.flag("redirect_stderr_to_stdout");
        let (archive, callback) = (reader.archive(), reader.callback());
        let language = reader.language();

        let Reader { mut problems, mut fields, .. } = reader;
        let is_multi_file = language.is_some_and(|language| language.mapping.multi_file);
        match (source_code.as_ref().is_some_and(|source| !source.trim_ascii().is_empty()), is_multi_file) {
            (false, false) => problems.add("source_code", BLANK),
            (true, true) => problems.add("source_code", "must be blank"),
            _ => {}
        }
        if is_multi_file && fields["additional_files"].is_null() {
            problems.add("additional_files", BLANK);
        }
        let takes_no_options = language.is_some_and(|language| language.mapping.commands.compile.is_none());
        if !compiler_options.is_empty() && (takes_no_options || is_multi_file) {
            problems.add("compiler_options", "setting compiler options is only allowed for compiled languages");
        }
        let Some(language) = language.filter(|_| problems.0.is_empty()) else { return Err(problems) };

        // A client reads back what applies, where that is not what it asked for.
        if !limits.memory_is_per_process {
            limits.memory = limits.memory.min(language.installed.environment.spec.memory_limit.bytes() / 1024);
        }
        fields.insert("memory_limit".into(), limits.memory.into());
        fields.insert("enable_network".into(), language.has_network().into());
        fields.insert("language_id".into(), language.id.into());
        fields.insert("language".into(), json!({"id": language.id, "name": language.name()}));
        Ok(Self {
            installed: language.installed.clone(),
            mapping: language.mapping.clone(),
            source_code,
            stdin,
            expected_output,
            compiler_options,
            arguments,
            limits,
            merges_streams,
            archive,
            callback,
            fields,
        })
    }
}

/// Reads one field after another. It collects all problems, and each field as it is shown later.
struct Reader<'a> {
    given: &'a Value,
    context: &'a Context<'a>,
    problems: Problems,
    fields: Map<String, Value>,
}

impl<'a> Reader<'a> {
    fn checked<T>(&mut self, name: &str, result: Result<T, impl Into<String>>) -> Option<T> {
        result.map_err(|problem| self.problems.add(name, problem)).ok()
    }

    fn string(&mut self, name: &str) -> Option<String> {
        let value = &self.given[name];
        let text = if value.is_null() { None } else { self.checked(name, scalar(value).ok_or("must be a string")) };
        self.fields.insert(name.into(), text.clone().into());
        text
    }

    /// A string that is absent if it is blank.
    fn filled(&mut self, name: &str) -> Option<String> {
        let text = self.string(name).filter(|text| !text.trim().is_empty());
        if text.is_none() {
            self.fields.insert(name.into(), Value::Null);
        }
        text
    }

    fn text(&mut self, name: &str) -> Option<Vec<u8>> {
        let text = self.string(name)?;
        let bytes = if self.context.is_base64 { decode_leniently(&text) } else { text.into() };
        self.fields.insert(name.into(), STANDARD.encode(&bytes).into());
        Some(bytes)
    }

    fn words(&mut self, name: &str) -> String {
        let text = self.string(name).unwrap_or_default();
        let words = match text {
            _ if text.chars().count() > MAX_OPTION_CHARS => {
                Err(format!("is too long (maximum is {MAX_OPTION_CHARS} characters)"))
            }
            _ if text.contains('\0') => Err("cannot hold NUL".into()),
            _ => shell_words(&text).map_err(String::from),
        };
        self.checked(name, words).unwrap_or_default()
    }

    fn number(&mut self, bound: Bound) -> f64 {
        let given = &self.given[bound.name];
        let value = match input::number(given) {
            Some(value) => bound.check(value),
            None if given.is_null() || given == "" => Ok(bound.default),
            None => Err("is not a number".into()),
        };
        let value = self.checked(bound.name, value).unwrap_or(bound.default);
        self.fields.insert(bound.name.into(), if bound.is_time { decimal(value).into() } else { json!(value as u64) });
        value
    }

    fn flag(&mut self, name: &str) -> bool {
        let text = scalar(&self.given[name]).unwrap_or_default().to_lowercase();
        let is_on = !["", "0", "f", "false", "off"].contains(&&*text);
        self.fields.insert(name.into(), is_on.into());
        is_on
    }

    fn archive(&mut self) -> Option<Archive> {
        let zip = decode_leniently(&self.filled("additional_files")?);
        self.checked("additional_files", Archive::open(zip, &self.context.settings.runs))
    }

    fn callback(&mut self) -> Option<Url> {
        let url = self.filled("callback_url")?;
        let allowed = (self.context.allowed_callback)(&url).inspect_err(|_| {
            self.problems.add("callback_url", "setting callback is not allowed");
        });
        self.checked("callback_url", allowed.map_err(|error| error.to_string().replacen("callbackUrl: ", "", 1)))
    }

    fn language(&mut self) -> Option<languages::Mapped<'a>> {
        let wants_network = self.flag("enable_network");
        let given = &self.given["language_id"];
        let written = self.checked("language_id", scalar(given).filter(|id| !id.trim().is_empty()).ok_or(BLANK))?;
        let id = input::number(given).filter(|id| id.fract() == 0.0 && *id >= 0.0).map(|id| id as u32);
        let found = id.and_then(|id| languages::find(self.context.languages, id, wants_network)).ok_or_else(|| {
            let is_archived = id.is_some_and(|id| ARCHIVED.contains(&id));
            let problem = if is_archived { "is archived and cannot be used anymore" } else { "doesn't exist" };
            format!("language with id {written:.MAX_QUOTED$} {problem}")
        });
        let language = self.checked("language_id", found)?;
        if wants_network && !language.has_network() {
            self.problems.add("enable_network", "enabling network is not allowed");
        }
        Some(language)
    }
}

/// Decodes base64 as Ruby does, which skips every character that is not part of it.
fn decode_leniently(encoded: &str) -> Vec<u8> {
    decode_base64(encoded).unwrap_or_else(|| {
        let mut digits: String = encoded.chars().filter(|c| c.is_ascii_alphanumeric() || "+/".contains(*c)).collect();
        if digits.len() % 4 == 1 {
            digits.pop();
        }
        decode_base64(&digits).unwrap_or_default()
    })
}
