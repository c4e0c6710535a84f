//! The web console's files. They hold no secret, so they need no token, and a standby serves them too.
//! A release build embeds them; a debug build reads them from the source tree.

use std::borrow::Cow;

use axum::Router;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use rust_embed::Embed;

const INDEX: &[u8] = include_bytes!("../../console/index.html");

// One for each folder that is served, so that nothing beside them can be.
#[derive(Embed)]
#[folder = "console/src"]
struct Sources;

#[derive(Embed)]
#[folder = "console/styles"]
struct Styles;

#[derive(Embed)]
#[folder = "console/vendor"]
struct Libraries;

pub(super) fn routes() -> Router {
    Router::new().route("/", get(index)).route("/console/{folder}/{*path}", get(file))
}

async fn index(headers: HeaderMap) -> Response {
    answer(&headers, "text/html; charset=utf-8", INDEX.into())
}

async fn file(Path((folder, path)): Path<(String, String)>, headers: HeaderMap) -> Response {
    match media_type(&path).zip(read(&folder, &path)) {
        Some((media_type, content)) => answer(&headers, media_type, content),
        None => StatusCode::NOT_FOUND.into_response(),
    }
}

fn read(folder: &str, path: &str) -> Option<Cow<'static, [u8]>> {
    let is_plain = |name: &str| {
        name.starts_with(|sign: char| sign.is_ascii_alphanumeric())
            && name.chars().all(|sign| sign.is_ascii_alphanumeric() || "._-".contains(sign))
    };
    let file = match folder {
        _ if !path.split('/').all(is_plain) => None,
        "src" => Sources::get(path),
        "styles" => Styles::get(path),
        "vendor" => Libraries::get(path),
        _ => None,
    };
    file.map(|file| file.data)
}

fn media_type(path: &str) -> Option<&'static str> {
    Some(match path.rsplit_once('.')?.1 {
        "js" => "text/javascript; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "txt" => "text/plain; charset=utf-8",
        "svg" => "image/svg+xml",
        "woff2" => "font/woff2",
        _ => return None,
    })
}

/// A browser asks each time whether its copy is current, so that it never mixes the files of two versions.
fn answer(request: &HeaderMap, media_type: &str, content: Cow<'static, [u8]>) -> Response {
    let tag = format!("\"{:x}-{:08x}\"", content.len(), crc32fast::hash(&content));
    let held = request.get(header::IF_NONE_MATCH).and_then(|tags| tags.to_str().ok()).unwrap_or_default();
    let caching = [(header::ETAG, tag.as_str()), (header::CACHE_CONTROL, "no-cache")];
    if held.contains(&tag) {
        return (StatusCode::NOT_MODIFIED, caching).into_response();
    }
    (caching, [(header::CONTENT_TYPE, media_type)], content).into_response()
}
