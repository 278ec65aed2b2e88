//! What all of our HTTP clients have in common.

/// A builder for a client that speaks HTTP/1. It would offer HTTP/2 otherwise, since the S3 client builds that in.
pub fn builder() -> reqwest::ClientBuilder {
    reqwest::Client::builder().http1_only()
}
