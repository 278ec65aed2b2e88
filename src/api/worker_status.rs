//! The listener of `tidepool worker`, which serves only its health and its metrics.

use std::{io, net::TcpListener};

use actix_web::{App, HttpResponse, HttpServer, dev::Server, web};

use super::{ApiError, status::render_metrics, surface::PREFIX};
use crate::runs::worker::Control;

const MAX_CONNECTIONS: usize = 64;

/// Serves for as long as the result is polled.
pub fn serve_worker_status(listener: TcpListener, control: Control) -> io::Result<Server> {
    let app = move || {
        App::new()
            .app_data(web::Data::new(control.clone()))
            .route(&format!("{PREFIX}/health"), web::get().to(HttpResponse::NoContent))
            .route(&format!("{PREFIX}/ready"), web::get().to(ready))
            .route("/metrics", web::get().to(render_metrics))
    };
    Ok(HttpServer::new(app).workers(1).max_connections(MAX_CONNECTIONS).disable_signals().listen(listener)?.run())
}

async fn ready(control: web::Data<Control>) -> Result<HttpResponse, ApiError> {
    control.ready().map_err(ApiError::unavailable)?;
    Ok(HttpResponse::NoContent().finish())
}
