//! What each listener serves.

use actix_web::web;
use utoipa_actix_web::{scope, service_config::ServiceConfig};

use super::{
    archives, console, dialects, environments, events, executions, files, languages, previews, problems, runners, runs,
    socket, status,
    surface::{PREFIX, Surface},
    tokens, verification, workspaces,
};

/// Adds the routes of `surface`, except the OpenAPI document, which is made from them.
pub fn configure(config: &mut ServiceConfig, surface: Surface) {
    match surface {
        Surface::Api { .. } => {
            config.service(scope(PREFIX).configure(api)).service(status::metrics);
            config.map(|config| config.configure(console::configure).configure(dialects::configure_prefixed));
        }
        Surface::Dialect(dialect) => {
            config.map(|config| config.configure(|config| dialects::configure_alone(config, dialect)));
        }
        Surface::Sockets => {
            config.service(scope(PREFIX).service(socket::connect));
            config.map(|config| config.configure(console::configure_terminal));
        }
        Surface::Previews => {
            config.map(|config| config.service(web::scope("").default_service(web::to(previews::forward))));
        }
    }
}

/// Routes are tried in order, so those of a learner's click come first.
fn api(config: &mut ServiceConfig) {
    config
        .service(socket::connect)
        .configure(executions::configure)
        .configure(files::configure)
        .configure(runners::configure)
        .configure(archives::configure)
        .service(previews::create_preview)
        .configure(workspaces::configure)
        .configure(runs::configure)
        .configure(problems::configure)
        .service(verification::verify_package)
        .configure(languages::configure)
        .configure(environments::configure)
        .configure(status::configure)
        .configure(tokens::configure)
        .service(events::stream_events);
}
