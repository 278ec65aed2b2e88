//! The APIs of Jobe, Judge0 and Piston. Each translates a request into a job, and an outcome back.
//!
//! Handlers fail with an `ApiError`, which `style.rs` puts into the form that the API's clients expect.

mod access;
mod crash;
mod input;
mod jobe;
mod judge0;
mod piston;
mod style;
mod submit;

use actix_web::{
    HttpResponse,
    middleware::{NormalizePath, from_fn},
    web::{self, ServiceConfig},
};

use super::ApiError;
use crate::runs::{Dialect, Judge0Callback};

pub const JUDGE0_CALLBACK: Judge0Callback = Judge0Callback(judge0::callback_body);

/// Adds every API below its prefix, for the main listener.
pub(super) fn configure_prefixed(config: &mut ServiceConfig) {
    mount(config, "/jobe", Dialect::Jobe);
    mount(config, "/judge0", Dialect::Judge0);
    mount(config, "/piston", Dialect::Piston);
}

/// Adds one API for a listener of its own. Jobe's clients put its prefix into the path themselves.
pub(super) fn configure_alone(config: &mut ServiceConfig, dialect: Dialect) {
    mount(config, if dialect == Dialect::Jobe { "/jobe" } else { "" }, dialect);
}

fn mount(config: &mut ServiceConfig, prefix: &str, dialect: Dialect) {
    let routes = match dialect {
        Dialect::Jobe => jobe::configure,
        Dialect::Judge0 => judge0::configure,
        Dialect::Piston => piston::configure,
    };
    let not_found = async || Err::<HttpResponse, _>(ApiError::not_found("Not Found"));
    let scope = web::scope(prefix).app_data(dialect).configure(routes).default_service(web::to(not_found));
    config.service(scope.wrap(from_fn(style::apply)).wrap(NormalizePath::trim()));
}
