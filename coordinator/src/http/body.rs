//! Reading a request's body, within limits of size and time.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode, header};
use futures_util::StreamExt;
use garua_plan::{MAX_PLAN_BYTES, PlanText, Syntax};
use garua_record::suggest::{printable, quote};
use serde::de::DeserializeOwned;

use crate::refusal::Refusal;

const MAX_JSON_BYTES: usize = 16 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

/// In lower case, and without its parameters.
pub(super) fn media_type(headers: &HeaderMap) -> Vec<u8> {
    let given = headers.get(header::CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
    given.split(|byte| *byte == b';').next().unwrap_or_default().trim_ascii().to_ascii_lowercase()
}

pub(super) async fn plan(request: Request) -> Result<PlanText, Refusal> {
    let media_type = media_type(request.headers());
    let syntax = match &*media_type {
        b"application/toml" => Syntax::Toml,
        b"application/json" => Syntax::Json,
        _ => {
            let detail = format!(
                "the Content-Type is {}; use application/toml or application/json",
                quote(media_type)
            );
            return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, detail));
        }
    };
    Ok(PlanText::from_bytes(&read(request.into_body(), MAX_PLAN_BYTES).await?, syntax)?)
}

/// The Content-Type is not looked at. `example` shows what is expected.
pub(super) async fn json<T: DeserializeOwned>(body: Body, example: &str) -> Result<T, Refusal> {
    parse(&read(body, MAX_JSON_BYTES).await?, example)
}

/// [`json`] for a body that may be left out.
pub(super) async fn json_or_default<T: DeserializeOwned + Default>(
    body: Body,
    example: &str,
) -> Result<T, Refusal> {
    let bytes = read(body, MAX_JSON_BYTES).await?;
    if matches!(bytes.trim_ascii(), b"" | b"null") { Ok(T::default()) } else { parse(&bytes, example) }
}

fn parse<T: DeserializeOwned>(bytes: &[u8], example: &str) -> Result<T, Refusal> {
    let refuse = |status, cause: &str| {
        Refusal::new(status, format!("the body is not like {example}: {}", printable(cause)))
    };
    let value: serde_json::Value =
        serde_json::from_slice(bytes).map_err(|error| refuse(StatusCode::BAD_REQUEST, &error.to_string()))?;
    if !value.is_object() {
        return Err(refuse(StatusCode::UNPROCESSABLE_ENTITY, "it is not an object"));
    }
    serde_json::from_value(value)
        .map_err(|error| refuse(StatusCode::UNPROCESSABLE_ENTITY, &error.to_string()))
}

async fn read(body: Body, limit: usize) -> Result<Vec<u8>, Refusal> {
    let too_large = || {
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is over the limit of {limit} bytes"))
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let reading = async {
        let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|error| {
                Refusal::new(StatusCode::BAD_REQUEST, format!("the body broke off: {error}"))
            })?;
            if bytes.len() + chunk.len() > limit {
                return Err(too_large());
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    };
    tokio::time::timeout(BODY_TIMEOUT, reading).await.unwrap_or_else(|_| {
        Err(Refusal::new(
            StatusCode::REQUEST_TIMEOUT,
            format!("the body took over {BODY_TIMEOUT:?} to arrive"),
        ))
    })
}
