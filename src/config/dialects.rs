//! Settings of the foreign APIs.

use std::{net::SocketAddr, time::Duration};

use ipnet::IpNet;

use super::Limit;

settings! {
    pub struct DialectSettings {
        /// Bytes of each stream that a job of Jobe or Judge0 may ask for, and that one of Piston gets.
        output_size: Limit = "dialects.output_size", default "4MiB", range 1024..=64 << 20;
    }
}

/// The settings that every foreign API has.
pub struct DialectAccess<'a> {
    pub listen: Option<SocketAddr>,
    pub guest: Option<&'a str>,
    pub guest_ranges: &'a [IpNet],
    pub guest_forwarded: bool,
    pub guest_origins: &'a [String],
}

/// Like `settings!`, for a foreign API. Its own settings follow those of its listener and its guests.
macro_rules! dialect_settings {
    (pub struct $name:ident for $title:literal, key $key:literal { $($own:tt)* }) => {
        settings! {
            pub struct $name {
                #[doc = concat!(" The address of a listener that serves only ", $title, "'s API.")]
                listen: Option<SocketAddr> = concat!($key, ".listen"), default "";
                /// The name of a client token as which callers of that listener act if they send no valid one.
                guest: Option<String> = concat!($key, ".guest"), default "";
                /// The address ranges from which guests may come.
                guest_ranges: Vec<IpNet> = concat!($key, ".guest_ranges"), default "127.0.0.0/8,::1/128";
                /// Let a request that a proxy has forwarded be a guest. The ranges then apply to the proxy.
                guest_forwarded: bool = concat!($key, ".guest_forwarded"), default "false";
                /// Origins whose pages may be guests, such as `https://course.example`; `*` is any.
                guest_origins: Vec<String> = concat!($key, ".guest_origins"), default "";
                $($own)*
            }
        }

        impl $name {
            pub(super) fn access(&self) -> DialectAccess<'_> {
                DialectAccess {
                    listen: self.listen,
                    guest: self.guest.as_deref(),
                    guest_ranges: &self.guest_ranges,
                    guest_forwarded: self.guest_forwarded,
                    guest_origins: &self.guest_origins,
                }
            }
        }
    };
}

dialect_settings! {
    pub struct JobeSettings for "Jobe", key "jobe" {
        /// The most `cputime` that a job may ask for.
        max_cputime: Duration = "jobe.max_cputime", default "120s", range 1..=3600;
        /// How long a job may wait for its start before it gets the outcome 21, overload.
        queue_time: Duration = "jobe.queue_time", default "60s", range 1..=3600;
        /// Bytes of each token's cached files. Past it, those that were used longest ago are forgotten.
        cache_size: Limit = "jobe.cache_size", default "1GiB";
    }
}

dialect_settings! {
    pub struct Judge0Settings for "Judge0", key "judge0" {
        /// A submission's default `cpu_time_limit`.
        cpu_time_limit: Duration = "judge0.cpu_time_limit", default "5s", range 1..=3600;
        /// Its highest `cpu_time_limit`.
        max_cpu_time_limit: Duration = "judge0.max_cpu_time_limit", default "15s", range 1..=3600;
        /// Its default `wall_time_limit`.
        wall_time_limit: Duration = "judge0.wall_time_limit", default "10s", range 1..=3600;
        /// Its highest `wall_time_limit`.
        max_wall_time_limit: Duration = "judge0.max_wall_time_limit", default "20s", range 1..=3600;
        /// Its default `memory_limit`, in KB.
        memory_limit: u32 = "judge0.memory_limit", default "128000", range 2048..=1 << 30;
        /// Its highest `memory_limit`, in KB.
        max_memory_limit: u32 = "judge0.max_memory_limit", default "512000", range 2048..=1 << 30;
        /// Submissions in a batch.
        max_submission_batch_size: usize = "judge0.max_submission_batch_size", default "20", range 1..=1000;
        /// Serve `DELETE /submissions/{token}`.
        enable_submission_delete: bool = "judge0.enable_submission_delete", default "false";
    }
}

dialect_settings! {
    pub struct PistonSettings for "Piston", key "piston" {
        /// The default and highest `compile_timeout` and `compile_cpu_time`. A language's `compileTimeLimit` raises it.
        compile_timeout: Duration = "piston.compile_timeout", default "10s", range 1..=3600;
        /// The default and highest `run_timeout`.
        run_timeout: Duration = "piston.run_timeout", default "3s", range 1..=3600;
        /// The default and highest `run_cpu_time`.
        run_cpu_time: Duration = "piston.run_cpu_time", default "3s", range 1..=3600;
    }
}
