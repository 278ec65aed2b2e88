//! The answer to `execute?wait=true`.

use std::{convert::Infallible, iter};

use actix_web::{HttpResponse, http::header::ContentType};
use bytes::Bytes;
use futures_util::stream;
use serde::Serialize;
use utoipa::ToSchema;

use crate::executions::{Collected, Report};

/// The bytes of output that are turned into JSON at a time. Escaping can make a piece six times as long.
const PIECE_BYTES: usize = 8 << 10;

/// What a command wrote, and how it ended. Bytes that are not UTF-8 become U+FFFD.
#[derive(Serialize, ToSchema)]
pub struct FinishedExecution {
    stdout: String,
    stderr: String,
    /// Whether a stream was cut at `TIDEPOOL_LIMITS_WAIT_OUTPUT`, or at 64 KiB for lack of `TIDEPOOL_LIMITS_WAIT_MEMORY`.
    truncated: bool,
    #[serde(flatten)]
    end: Report,
}

/// Answers with a finished execution. Long output becomes JSON only as fast as the client takes it.
pub fn respond(Collected { stdout, stderr, truncated, report, memory }: Collected) -> HttpResponse {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let mut answer = FinishedExecution { stdout: String::new(), stderr: String::new(), truncated, end: report };
    if stdout.len() + stderr.len() <= PIECE_BYTES {
        (answer.stdout, answer.stderr) = (text(&stdout), text(&stderr));
        return HttpResponse::Ok().json(answer);
    }
    let (start, middle) = (r#"{"stdout":""#, r#"","stderr":""#);
    let empty = serde_json::to_string(&answer).expect("an answer is valid JSON");
    let end = empty.strip_prefix(start).and_then(|rest| rest.strip_prefix(middle)).expect("the streams come first");
    let pieces = iter::once(Bytes::from(start))
        .chain(escape(stdout.into()))
        .chain([Bytes::from(middle)])
        .chain(escape(stderr.into()))
        .chain([Bytes::from(end.to_owned())])
        .map(move |piece| {
            let _kept_until_sent = &memory;
            Ok::<_, Infallible>(piece)
        });
    HttpResponse::Ok().content_type(ContentType::json()).streaming(stream::iter(pieces))
}

/// The pieces of `output` as a JSON string, without its quotes.
fn escape(mut output: Bytes) -> impl Iterator<Item = Bytes> {
    iter::from_fn(move || {
        if output.is_empty() {
            return None;
        }
        // A piece ends between two characters. A character has at most three continuation bytes.
        let most = output.len().min(PIECE_BYTES);
        let is_boundary = |at: &usize| !matches!(output.get(*at).copied(), Some(0x80..=0xbf));
        let length = (most.saturating_sub(3)..=most).rfind(is_boundary).unwrap_or(most);
        let piece = output.split_to(length);
        let quoted = Bytes::from(serde_json::to_vec(&String::from_utf8_lossy(&piece)).expect("text is valid JSON"));
        Some(quoted.slice(1..quoted.len() - 1))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_that_is_escaped_in_pieces_reads_as_it_would_whole() {
        let awkward = ["é€😀\"\\\0".as_bytes(), &b"\xf0\x9f\x98\x80\x80\x80\x80\x80\xe2\x82a\xff"[..]].concat();
        for shift in 0..=awkward.len() {
            let mut output = vec![b'a'; PIECE_BYTES - shift];
            output.extend_from_slice(&awkward);
            let whole = serde_json::to_vec(&String::from_utf8_lossy(&output)).unwrap();
            let pieces: Vec<Bytes> = escape(output.into()).collect();
            assert!(pieces.concat() == whole[1..whole.len() - 1], "shifted by {shift}");
        }
    }
}
