//! Bounds on what clients and sandboxes control.

use std::time::Duration;

use super::Limit;

settings! {
    pub struct LimitSettings {
        /// Bytes in a request that uploads files.
        upload_size: Limit = "limits.upload_size", default "128MiB";
        /// Files to copy, or paths to delete, in one such request.
        upload_entries: Limit = "limits.upload_entries", default "100000", range 1..=1_000_000;
        /// Bytes of files in an archive that is unpacked into a runner, unless the runner's disk limit is lower.
        archive_size: Limit = "limits.archive_size", default "4GiB";
        /// Bytes of each output stream that `execute?wait=true` answers with. The rest is dropped.
        wait_output: Limit = "limits.wait_output", default "1MiB", range 1..=67_108_864;
        /// Bytes of memory for all such requests with a stream over 64 KiB, and half as many for each token. Further ones wait their turn.
        wait_memory: Limit = "limits.wait_memory", default "1GiB";
        /// Bytes of all large request bodies in memory at once, and half as many for each token. Further ones wait their turn.
        upload_memory: Limit = "limits.upload_memory", default "512MiB";
        /// Bytes in any other JSON body, except a graded run's.
        body_size: Limit = "limits.body_size", default "1MiB";
        /// Bytes in one WebSocket message from a client.
        message_size: Limit = "limits.message_size", default "4MiB";
        /// Bytes of input in memory that programs have not read yet, in all executions together. Past it, clients wait.
        input_memory: Limit = "limits.input_memory", default "64MiB";
        /// Bytes of further such input in the data directory, for clients that use `stdinAcks`. Past it, they wait too.
        input_disk: Limit = "limits.input_disk", default "4GiB";
        /// Bytes for the 1 MiB windows of output that clients have not acknowledged. Past it, executions get 320 KiB each.
        output_memory: Limit = "limits.output_memory", default "64MiB";
        /// Bytes of memory in which large results and listings are built, and half as many for each token. Further ones wait their turn.
        response_memory: Limit = "limits.response_memory", default "128MiB";
        /// Bytes of those responses in the data directory while clients take them, and half as many for each token. Past it, they stay in memory.
        response_disk: Limit = "limits.response_disk", default "4GiB";
        /// Entries in a listing of files.
        listing_entries: Limit = "limits.listing_entries", default "100000";
        /// Executions in one runner, waiting or running.
        executions: Limit = "limits.executions", default "64", range 1..=1024;
        /// Events kept for listeners that resume or fall behind.
        event_history: Limit = "limits.event_history", default "10000";
        /// Named tokens.
        tokens: Limit = "limits.tokens", default "1000";
        /// Connections at once on each listener. Further ones wait to be accepted.
        connections: Limit = "limits.connections", default "20000";
        /// How long a request's head may take to arrive, and its body may stall or wait for memory.
        request_time: Duration = "limits.request_time", default "30s", range 1..=3600;
        /// How long a client may take none of what is sent to it before its connection is dropped.
        stall_time: Duration = "limits.stall_time", default "5m", range 1..=86_400;
        /// How long the ticket in a `websocketUrl` is valid.
        ticket_time: Duration = "limits.ticket_time", default "5m", range 1..=86_400;
        /// How long a `tidepool.v1` execution waits for a dropped connection to resume.
        resume_time: Duration = "limits.resume_time", default "30s", range 1..=3600;
        /// How long it waits in its runner instead, after a server has stopped or a link has broken.
        restart_time: Duration = "limits.restart_time", default "2m", range 1..=3600;
    }
}
