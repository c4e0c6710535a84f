//! The OpenAPI document: what the handlers say of themselves, and what holds for all of them.

use axum::http::Method;
use utoipa::OpenApi;
use utoipa::openapi::extensions::ExtensionsBuilder;
use utoipa::openapi::path::Operation;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{self, Content, Ref, ResponseBuilder};

use super::access::role_for;
use super::routes::Description;
use crate::refusal::PROBLEM_MEDIA_TYPE;

const SECURITY_SCHEME: &str = "token";

pub(super) fn describe() -> openapi::OpenApi {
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

pub(super) fn operations(
    description: &mut openapi::OpenApi,
) -> impl Iterator<Item = (Method, &str, &mut Operation)> {
    description.paths.paths.iter_mut().flat_map(|(path, item)| {
        let methods = [Method::GET, Method::PUT, Method::POST, Method::PATCH, Method::DELETE];
        let operations = [&mut item.get, &mut item.put, &mut item.post, &mut item.patch, &mut item.delete];
        methods
            .into_iter()
            .zip(operations)
            .filter_map(|(method, it)| Some((method, path.as_str(), it.as_mut()?)))
    })
}
