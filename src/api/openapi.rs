//! The OpenAPI document: what the handlers declare, and the error responses that they share.

use std::sync::LazyLock;

use actix_web::{App, HttpResponse, get};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::OpenApi;
use utoipa_actix_web::AppExt;

use super::{ApiError, routes, surface::Surface};

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Tidepool",
        description = "Runs untrusted code in pools of warm sandboxes. A superset of Poseidon's API. \
                       Bodies are read as JSON whatever their content type."
    ),
    tags(
        (name = "Status", description = "How the server is doing"),
        (name = "Environments", description = "An image with limits, and the pool of runners kept for it"),
        (name = "Runners", description = "A sandbox, leased to one learner"),
        (name = "Files", description = "A runner's files"),
        (name = "Executions", description = "A command in a runner, with its terminal on a WebSocket"),
        (name = "Workspaces", description = "A learner's files, kept from one lease to the next"),
        (name = "Previews", description = "A web page that a runner serves, for a browser"),
        (name = "Runs", description = "Submissions that are queued, run and graded"),
        (name = "Problems", description = "Cases, limits and judging, stored once for many runs"),
        (name = "Events", description = "What happens, as it happens"),
        (name = "Tokens", description = "Who may do what"),
    ),
    components(schemas(ApiError))
)]
struct Preamble;

static DOCUMENT: LazyLock<Value> = LazyLock::new(|| {
    let (_, declared) = App::new()
        .into_utoipa_app()
        .openapi(Preamble::openapi())
        .service(get_openapi)
        .configure(|config| routes::configure(config, Surface::Api { sockets_port: None }))
        .split_for_parts();
    let mut document = serde_json::to_value(declared).expect("the document is valid JSON");
    document["components"]["securitySchemes"] = json!({
        "bearer": {"type": "http", "scheme": "bearer"},
        "poseidonToken": {"type": "apiKey", "in": "header", "name": "Poseidon-Token"},
    });
    document["security"] = json!([{"bearer": []}, {"poseidonToken": []}]);
    for (path, methods) in document["paths"].as_object_mut().into_iter().flatten() {
        for (_, operation) in methods.as_object_mut().into_iter().flatten() {
            add_errors(path, operation);
        }
    }
    bound_integers(&mut document);
    document
});

/// Get this document
#[utoipa::path(tag = "Status", security(()), responses(
    (status = 200, description = "OpenAPI 3.1", body = Object, content_type = "application/yaml"),
))]
#[get("/api/v1/openapi.yaml")]
pub(super) async fn get_openapi() -> HttpResponse {
    HttpResponse::Ok().content_type("application/yaml").body(yaml())
}

/// Returns the document as JSON.
pub fn document() -> &'static Value {
    &DOCUMENT
}

/// Returns the document as `api/openapi.yaml` has it.
pub fn yaml() -> &'static str {
    /// The top-level keys in the order that a reader expects. A JSON object would sort them.
    #[derive(Serialize)]
    struct Ordered<'a> {
        openapi: &'a Value,
        info: &'a Value,
        security: &'a Value,
        tags: &'a Value,
        paths: &'a Value,
        components: &'a Value,
    }
    static YAML: LazyLock<String> = LazyLock::new(|| {
        let [openapi, info, security, tags, paths, components] =
            ["openapi", "info", "security", "tags", "paths", "components"].map(|key| &document()[key]);
        serde_saphyr::to_string(&Ordered { openapi, info, security, tags, paths, components })
            .expect("JSON is valid YAML")
    });
    &YAML
}

/// Returns the methods of a route, as the header `Allow` lists them.
pub(super) fn allowed_methods(route: &str) -> Option<String> {
    let methods = document()["paths"].get(route)?.as_object()?.keys();
    Some(methods.map(|method| method.to_uppercase()).collect::<Vec<_>>().join(", "))
}

/// Adds the responses that come from the extractors and the pool, and gives each error its body.
fn add_errors(path: &str, operation: &mut Value) {
    let needs_token = operation.get("security").is_none();
    let has_body = operation.get("requestBody").is_some();
    let has_input = has_body || operation.get("parameters").is_some();
    let common = [
        (400, has_input, "The input is malformed; the message names the field"),
        (401, needs_token, "The token is missing, wrong or revoked"),
        (403, needs_token, "The token's role or caps forbid it"),
        (408, has_body, "The body arrived too slowly"),
        (410, path.contains("/runners/{id}"), "The runner is unknown, gone, or not leased to the caller"),
        (413, has_body, "The body passes a limit, which the message names"),
        (429, needs_token, "A cap or a limit is reached for now"),
        (500, needs_token, "The backend or the runner failed; see `errorCode`"),
        (503, needs_token, "This server is the standby, or is stopping"),
    ];
    let Some(responses) = operation["responses"].as_object_mut() else { return };
    for (status, _, description) in common.into_iter().filter(|(_, applies, _)| *applies) {
        responses.entry(status.to_string()).or_insert_with(|| json!({"description": description}));
    }
    for (status, response) in responses.iter_mut().filter(|(status, _)| status.as_str() >= "400") {
        response["content"] = json!({"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}});
        if status == "429" {
            let seconds = json!({"description": "Seconds", "required": true, "schema": {"type": "integer"}});
            response["headers"] = json!({"Retry-After": seconds});
        }
    }
}

/// Gives each `u32` its true range. utoipa describes one as an `int32` with a minimum, which is too narrow.
fn bound_integers(value: &mut Value) {
    match value {
        Value::Object(schema) => {
            if schema.get("format") == Some(&json!("int32")) && schema.contains_key("minimum") {
                schema.remove("format");
                schema.entry("maximum").or_insert(u32::MAX.into());
            }
            schema.values_mut().for_each(bound_integers);
        }
        Value::Array(items) => items.iter_mut().for_each(bound_integers),
        _ => {}
    }
}
