//! Settings of stored problems.

use super::Limit;

settings! {
    pub struct ProblemSettings {
        /// Bytes in a package's zip, and bytes that it unpacks to.
        package_size: Limit = "problems.package_size", default "4GiB";
        /// Entries in a package's zip, and files that its links lead to.
        package_entries: Limit = "problems.package_entries", default "20000", range 1..=100_000;
        /// Problems that one token owns.
        per_token: Limit = "problems.per_token", default "10000";
        /// Bytes of data in all problems of one token.
        token_size: Limit = "problems.token_size", default "32GiB";
    }
}
