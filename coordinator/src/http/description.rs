//! The OpenAPI document: what the handlers say of themselves, and what holds for all of them.

use axum::Json;
use axum::http::Method;
use serde_json::{Value, json};
use utoipa::OpenApi;
use utoipa::openapi::extensions::ExtensionsBuilder;
use utoipa::openapi::path::Operation;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, OpenApi as Document, Ref, ResponseBuilder};

use super::access::role_for;
use super::routes::Description;
use crate::refusal::PROBLEM_MEDIA_TYPE;

const SECURITY_SCHEME: &str = "token";

/// This description.
#[utoipa::path(get, path = "/openapi.json", responses((status = 200, description = "OpenAPI", body = Object)))]
pub(super) async fn openapi() -> Json<Value> {
    let mut document = json!(describe());
    bound_integers(&mut document);
    Json(document)
}

/// utoipa describes an unsigned integer as a signed one with a minimum, which is half of its range.
fn bound_integers(value: &mut Value) {
    let is_integer = |kind: &Value| kind == "integer" || kind[0] == "integer";
    if value.get("type").is_some_and(is_integer) && value["minimum"] == 0 && value.get("maximum").is_none() {
        (value["format"], value["maximum"]) = match value["format"] == "int32" {
            true => (json!("uint32"), json!(u32::MAX)),
            false => (json!("uint64"), json!(u64::MAX)),
        };
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(bound_integers),
        Value::Object(members) => members.values_mut().for_each(bound_integers),
        _ => {}
    }
}

pub(super) fn describe() -> Document {
    let mut description = Description::openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    description.components.get_or_insert_default().add_security_scheme(SECURITY_SCHEME, bearer);
    let problem = ResponseBuilder::new()
        .description("Why the request was refused")
        .content(PROBLEM_MEDIA_TYPE, Content::new(Some(Ref::from_schema_name("Problem"))))
        .build();
    let token = SecurityRequirement::new(SECURITY_SCHEME, [""; 0]);
    for (method, path, operation) in operations(&mut description) {
        operation.responses.responses.insert("default".into(), problem.clone().into());
        if path == "/metrics" {
            operation.security = Some(vec![token.clone(), SecurityRequirement::default()]);
        } else if path.starts_with("/v1/") {
            operation.security = Some(vec![token.clone()]);
            let role = role_for(&method, path).to_string();
            operation.extensions = Some(ExtensionsBuilder::new().add("x-role", role).build());
        }
    }
    description
}

pub(super) fn operations(description: &mut Document) -> impl Iterator<Item = (Method, &str, &mut Operation)> {
    description.paths.paths.iter_mut().flat_map(|(path, item)| {
        let methods = [Method::GET, Method::PUT, Method::POST, Method::PATCH, Method::DELETE];
        let operations = [&mut item.get, &mut item.put, &mut item.post, &mut item.patch, &mut item.delete];
        methods
            .into_iter()
            .zip(operations)
            .filter_map(|(method, it)| Some((method, path.as_str(), it.as_mut()?)))
    })
}
