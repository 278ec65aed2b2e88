//! Why a preview's request is not answered by the learner's program, and the page that says so.

use actix_web::{
    HttpResponse, ResponseError,
    http::{StatusCode, header},
};

use crate::{api::ApiError, config::Limit, link::OldAgent, pool::PoolError};

/// The seconds after which a page that waits for something loads again.
const RELOAD_SECONDS: u32 = 2;

/// An error of a preview. Its text goes into HTML, so it holds nothing from a request or a runner.
#[derive(Debug, thiserror::Error)]
pub enum PreviewError {
    #[error("There is no preview at this address.")]
    Unknown,
    #[error("This preview has ended with its lab session.")]
    Ended,
    #[error("Nothing is listening on port {0} yet. Start your program; this page will load it by itself.")]
    NotListening(u16),
    #[error("The program on port {0} closed the connection, or did not answer in HTTP.")]
    NoAnswer(u16),
    #[error("The request is not valid HTTP.")]
    BadRequest,
    #[error("All connections for previews are in use: their limit is {0}.")]
    Busy(Limit),
    #[error("The server cannot open another connection: its open files (LimitNOFILE or ulimit -Hn) are all in use.")]
    OpenFiles,
    #[error("The lab session cannot be reached right now.")]
    Unreachable,
    #[error("this runner shares its node's network, so a preview would reach the node's own ports")]
    NodeNetwork,
    #[error(transparent)]
    OldAgent(#[from] OldAgent),
}

impl From<PoolError> for PreviewError {
    fn from(error: PoolError) -> Self {
        if error == PoolError::RunnerGone { Self::Ended } else { Self::Unreachable }
    }
}

impl From<PreviewError> for ApiError {
    fn from(error: PreviewError) -> Self {
        Self::new(error.status_code(), error.to_string())
    }
}

impl ResponseError for PreviewError {
    fn status_code(&self) -> StatusCode {
        match self {
            Self::Unknown => StatusCode::NOT_FOUND,
            Self::Ended => StatusCode::GONE,
            Self::NotListening(_) | Self::NoAnswer(_) => StatusCode::BAD_GATEWAY,
            Self::BadRequest => StatusCode::BAD_REQUEST,
            Self::Busy(_) | Self::OpenFiles | Self::Unreachable => StatusCode::SERVICE_UNAVAILABLE,
            Self::NodeNetwork | Self::OldAgent(_) => StatusCode::CONFLICT,
        }
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status_code());
        if matches!(self, Self::NotListening(_) | Self::Busy(_) | Self::OpenFiles | Self::Unreachable) {
            response
                .insert_header((header::REFRESH, RELOAD_SECONDS))
                .insert_header((header::RETRY_AFTER, RELOAD_SECONDS));
        }
        response.insert_header((header::CACHE_CONTROL, "no-store")).content_type("text/html; charset=utf-8").body(
            format!(
                "<!doctype html>\n<html lang=\"en\">\n<meta name=\"viewport\" content=\"width=device-width\">\n\
             <meta name=\"color-scheme\" content=\"light dark\">\n<title>Preview</title>\n\
             <p style=\"font: 1rem/1.5 system-ui, sans-serif; margin: 2rem\">{self}</p>\n</html>\n"
            ),
        )
    }
}
