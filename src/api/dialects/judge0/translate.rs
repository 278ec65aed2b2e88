//! Translates a valid submission into a job.

use std::{collections::BTreeSet, time::Duration};

use serde_json::json;

use super::{
    limits::Bounds,
    result::{MERGED_KEY, STORED_FORMAT},
    submission::{Problems, Submission},
};
use crate::{
    api::dialects::submit,
    config::Settings,
    languages::expand_mapped,
    model::{Megabytes, run::Dialect},
    runs::{
        JobSubmission,
        job::{self, Case, File, Job, ProcessLimits, Step, StreamLimit, Streams},
    },
    text::normalize_source,
};

/// The scripts of a multi-file program.
const SCRIPTS: [&str; 4] = ["compile", "compile.sh", "run", "run.sh"];
const MIN_MEMORY: Megabytes = Megabytes(4);

impl Submission {
    /// About the bytes that its job holds.
    pub fn job_bytes(&self) -> u64 {
        let length = |text: &Option<Vec<u8>>| text.as_ref().map_or(0, Vec::len) as u64;
        let unpacked = self.archive.as_ref().map_or(0, |archive| archive.unpacked_bytes);
        length(&self.source_code) + unpacked + self.limits.runs * (length(&self.stdin) + length(&self.expected_output))
    }

    pub fn into_job(mut self, settings: &Settings) -> Result<JobSubmission, Problems> {
        let files = self.files().map_err(|problem| Problems::of("additional_files", problem))?;
        let (installed, mapping, limits) = (&self.installed, &self.mapping, &self.limits);
        let sources: Vec<_> = files.iter().take(1).map(submit::as_source).collect();
        let expand = |template| expand_mapped(template, &sources, &[("options", &self.compiler_options)]);
        let bounds = Bounds::of(settings);
        let max_file_bytes = bounds.max_file_size.max as u64 * 1024;

        let compile = mapping.commands.compile.as_deref().map(|template| Step {
            command: expand(template),
            time_limit: submit::compile_time(installed).max(settings.judge0.max_wall_time_limit),
            streams: Streams { merged: true, stdout: Some(StreamLimit::Cut(max_file_bytes)), ..Streams::default() },
            ..Step::default()
        });
        let file_bytes = if limits.file_size == 0 { max_file_bytes } else { limits.file_size * 1024 };
        let stream = Some(StreamLimit::Kill(file_bytes));
        let arguments = if mapping.multi_file { "" } else { &self.arguments };
        let run = Step {
            command: format!("{} {arguments}", expand(&mapping.commands.command)),
            time_limit: Duration::from_secs_f64(limits.wall_time),
            cpu_time_limit: (limits.cpu_time > 0.0).then(|| Duration::from_secs_f64(limits.cpu_time.max(0.001))),
            limits: ProcessLimits {
                address_space: limits.memory_is_per_process.then_some(limits.memory * 1024),
                processes: Some(limits.processes as u32),
                file_size: Some(file_bytes),
                stack: Some(if limits.stack == 0 { u64::MAX } else { limits.stack * 1024 }),
                ..ProcessLimits::default()
            },
            streams: Streams { merged: self.merges_streams, stdout: stream, stderr: stream, ..Streams::default() },
            ..Step::default()
        };

        let shown_files = if mapping.multi_file { 0 } else { 1 };
        let job = submit::job(installed, files, compile, run, self.stdin.unwrap_or_default());
        let job = submit::allow_prepared_files(job, installed, self.compiler_options.trim().is_empty());
        let case = Case { expected: self.expected_output.map(Into::into), ..job.cases[0].clone() };
        let memory = Megabytes(limits.memory.div_ceil(1024) as u32).max(MIN_MEMORY);
        let job = Job {
            cases: (1..=limits.runs).map(|number| Case { name: number.to_string(), ..case.clone() }).collect(),
            stop_on_failure: true,
            memory_limit: (!limits.memory_is_per_process).then_some(memory),
            ..job
        };

        let mut request = submit::describe(&job, shown_files);
        let mut metadata = json!({"language": self.fields["language"]});
        if self.merges_streams {
            metadata[MERGED_KEY] = true.into();
        }
        request["judge0"] = json!({"format": STORED_FORMAT, "fields": self.fields});
        let submission = submit::submission(Dialect::Judge0, installed, metadata, job, &request);
        Ok(JobSubmission { callback: self.callback, ..submission })
    }

    /// The source, and then the archive's files. The first file of a name stays, so nothing replaces the source.
    fn files(&mut self) -> Result<Vec<File>, String> {
        let mut files = Vec::new();
        if let Some(source) = self.source_code.as_ref().filter(|_| !self.mapping.multi_file) {
            files.push(File::new(&self.mapping.commands.source_name, normalize_source(source)));
        }
        for mut file in self.archive.take().map(|archive| archive.unpack()).transpose()?.into_iter().flatten() {
            if self.mapping.multi_file && SCRIPTS.contains(&&*file.path) {
                file.content = normalize_source(submit::as_source(&file).content).into();
            }
            files.push(file);
        }
        let mut seen = BTreeSet::new();
        files.retain(|file| seen.insert(file.path.clone()));
        let paths = files.iter().map(|file| file.path.as_str()).collect();
        match files.iter().find_map(|file| job::find_clash(&file.path, &paths)) {
            Some(path) => Err(format!("uses one name for a file and a directory, in {path}")),
            None => Ok(files),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    use crate::{api::dialects::judge0::submission::Context, model::InvalidField};

    crate::fuzz::target!(fuzzed_submissions_are_refused_or_stay_within_the_limits);
    fn fuzzed_submissions_are_refused_or_stay_within_the_limits() -> crate::fuzz::Target {
        let (languages, settings) = (submit::installed_c(), Settings::default());
        let sample = json!({"language_id": "50", "source_code": "aW50\nIGE=", "stdin": 1, "expected_output": "YQ",
        "compiler_options": "-O2 'a b'", "command_line_arguments": "c", "cpu_time_limit": "0.5", "wall_time_limit": 2,
        "cpu_extra_time": 0, "memory_limit": 4096, "stack_limit": 0, "max_processes_and_or_threads": 1,
        "max_file_size": 1, "number_of_runs": 2, "enable_per_process_and_thread_memory_limit": "on",
        "redirect_stderr_to_stdout": true, "additional_files": ""});
        crate::fuzz::json(1000, &[sample], move |given| {
            let allowed_callback = &|_: &str| Err(InvalidField::new("callbackUrl", "is not allowed").into());
            let context = Context { languages: &languages, settings: &settings, allowed_callback, is_base64: true };
            let submission = Submission::read(given, &context).and_then(|submission| submission.into_job(&settings));
            let Ok(JobSubmission { job, .. }) = submission else { return false };
            assert!(!job.run.time_limit.is_zero() && job.run.time_limit <= settings.judge0.max_wall_time_limit);
            assert!(job.run.cpu_time_limit <= Some(settings.judge0.max_cpu_time_limit) && !job.cases.is_empty());
            true
        })
    }
}
