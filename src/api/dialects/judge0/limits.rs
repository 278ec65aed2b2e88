//! The numeric fields of a submission, with their defaults and bounds.

use crate::config::Settings;

/// The most kilobytes of one file in `additional_files`.
pub const MAX_EXTRACTED_KB: u64 = 10_240;

/// A numeric field.
#[derive(Clone, Copy)]
pub struct Bound {
    pub name: &'static str,
    pub default: f64,
    pub min: f64,
    pub max: f64,
    /// It is a time in seconds, and not a whole number.
    pub is_time: bool,
}

/// The bounds of the eight numeric fields.
pub struct Bounds {
    pub cpu_time_limit: Bound,
    pub cpu_extra_time: Bound,
    pub wall_time_limit: Bound,
    pub memory_limit: Bound,
    pub stack_limit: Bound,
    pub processes: Bound,
    pub max_file_size: Bound,
    pub number_of_runs: Bound,
}

impl Bounds {
    pub fn of(settings: &Settings) -> Self {
        let count = |name, default: f64, min, max| Bound { name, default: default.min(max), min, max, is_time: false };
        let time = |name, default, min, max| Bound { is_time: true, ..count(name, default, min, max) };
        let judge0 = &settings.judge0;
        let (cpu, max_cpu) = (judge0.cpu_time_limit.as_secs_f64(), judge0.max_cpu_time_limit.as_secs_f64());
        let (wall, max_wall) = (judge0.wall_time_limit.as_secs_f64(), judge0.max_wall_time_limit.as_secs_f64());
        Self {
            cpu_time_limit: time("cpu_time_limit", cpu, 0.0, max_cpu),
            cpu_extra_time: time("cpu_extra_time", 1.0, 0.0, 5.0),
            wall_time_limit: time("wall_time_limit", wall, 1.0, max_wall),
            memory_limit: count("memory_limit", judge0.memory_limit.into(), 2048.0, judge0.max_memory_limit.into()),
            stack_limit: count("stack_limit", 64_000.0, 0.0, 128_000.0),
            processes: count("max_processes_and_or_threads", 60.0, 1.0, 120.0),
            max_file_size: count("max_file_size", 1024.0, 0.0, (settings.dialects.output_size.max / 1024) as f64),
            number_of_runs: count("number_of_runs", 1.0, 1.0, 20.0),
        }
    }

    pub fn all(&self) -> [Bound; 8] {
        [
            self.cpu_time_limit,
            self.cpu_extra_time,
            self.wall_time_limit,
            self.memory_limit,
            self.stack_limit,
            self.processes,
            self.max_file_size,
            self.number_of_runs,
        ]
    }
}

impl Bound {
    /// Says how `value` is out of bounds, in Judge0's words.
    pub fn check(&self, value: f64) -> Result<f64, String> {
        let shown = |bound: f64| if self.is_time { decimal(bound) } else { bound.to_string() };
        match value {
            _ if value > self.max => Err(format!("must be less than or equal to {}", shown(self.max))),
            _ if value < self.min && self.min == 1.0 && !self.is_time => Err("must be greater than 0".into()),
            _ if value < self.min => Err(format!("must be greater than or equal to {}", self.min)),
            _ if self.is_time => Ok(value),
            _ => Ok(value.trunc()),
        }
    }
}

/// Seconds as Judge0 writes them: `5.0` or `0.002`.
pub fn decimal(seconds: f64) -> String {
    format!("{:?}", (seconds * 1000.0).round() / 1000.0)
}
