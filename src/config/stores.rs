//! Settings of the database and the blob store that several servers share.

use std::{path::PathBuf, time::Duration};

use super::Secret;

settings! {
    pub struct DatabaseSettings {
        /// A PostgreSQL database to use instead of the data directory, such as `postgres://user@host/name?sslmode=verify-full`.
        url: Option<Secret> = "database.url", default "";
        /// The database's password, if the URL has none.
        password: Option<Secret> = "database.password", default "";
        /// Connections for reading, which are opened as needed. The active server has four more.
        connections: usize = "database.connections", default "8", range 1..=256;
        /// The database or the blob store counts as away if it takes longer than this to answer.
        timeout: Duration = "database.timeout", default "10s", range 1..=600;
        /// How long the active server may be silent before a standby takes over, where no engine decides that.
        lease_time: Duration = "database.lease_time", default "10s", range 1..=600;
    }
}

settings! {
    pub struct BlobSettings {
        /// Where test data, large outputs and workspaces are kept: `s3://bucket/prefix` or `file:///directory`. By default in the data directory.
        url: Option<Secret> = "blob.url", default "";
        /// The URL of an S3 service other than Amazon's.
        endpoint: Option<Secret> = "s3.endpoint", default "", alias "AWS_ENDPOINT_URL";
        /// The bucket's region.
        region: String = "s3.region", default "us-east-1", alias "AWS_REGION";
        /// The id of the access key.
        access_key_id: Option<Secret> = "s3.access_key_id", default "", alias "AWS_ACCESS_KEY_ID";
        /// The secret of the access key.
        secret_access_key: Option<Secret> = "s3.secret_access_key", default "", alias "AWS_SECRET_ACCESS_KEY";
        /// The token that belongs to a temporary access key.
        session_token: Option<Secret> = "s3.session_token", default "", alias "AWS_SESSION_TOKEN";
        /// Without an access key, use the role of this machine, task or pod. That may ask the cloud's metadata service.
        instance_credentials: bool = "s3.instance_credentials", default "false";
        /// PEM certificates of further authorities to trust for the endpoint.
        ca_file: Option<PathBuf> = "s3.ca_file", default "";
    }
}
