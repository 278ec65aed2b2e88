//! The response to a request that matches no route.

use actix_web::{
    HttpRequest, HttpResponse, ResponseError,
    http::{StatusCode, header},
    web,
};

use super::{ApiError, openapi, surface::Surface};

/// Answers 405 if the path has a route with another method, and 404 otherwise.
pub async fn no_route(request: HttpRequest, surface: web::Data<Surface>) -> HttpResponse {
    let Some(allowed) = request.match_pattern().and_then(|route| openapi::allowed_methods(&route)) else {
        let message = match **surface {
            Surface::Api { .. } => "there is no such route: /api/v1/openapi.yaml lists them",
            Surface::Dialect(_) => "this listener serves only a foreign API",
            Surface::Sockets | Surface::Previews => "this listener serves only sockets and the embeddable terminal",
        };
        return ApiError::not_found(message).error_response();
    };
    let error = ApiError::new(StatusCode::METHOD_NOT_ALLOWED, format!("this route takes only {allowed}"));
    let mut response = error.error_response();
    if let Ok(allowed) = allowed.parse() {
        response.headers_mut().insert(header::ALLOW, allowed);
    }
    response
}
