//! Why a request is not carried out.

use std::time::Duration;

use axum::Extension;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use garua_plan::PlanError;

use crate::api::Problem;
use crate::store::StoreError;

pub(crate) const PROBLEM_MEDIA_TYPE: &str = "application/problem+json";

#[derive(Debug)]
pub(crate) struct Refusal(pub(crate) Box<Problem>);

/// What an answer adds to its request's entry in the audit log.
#[derive(Clone)]
pub(crate) struct Remark(pub(crate) String);

pub(crate) fn remark(text: String) -> Extension<Remark> {
    Extension(Remark(text))
}

impl Refusal {
    pub(crate) fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self(Box::new(Problem {
            kind: "about:blank".into(),
            title: status.canonical_reason().unwrap_or("Error").into(),
            status: status.as_u16(),
            detail: detail.into(),
            ..Problem::default()
        }))
    }

    pub(crate) fn unauthorized(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, detail)
    }

    pub(crate) fn forbidden(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, detail)
    }

    pub(crate) fn too_many_attempts(wait: Duration) -> Self {
        let seconds = wait.as_secs() + 1;
        let detail = format!("there have been too many wrong passwords; try again in {seconds} s");
        let Self(problem) = Self::new(StatusCode::TOO_MANY_REQUESTS, detail);
        Self(Box::new(Problem { retry_after_s: Some(seconds), ..*problem }))
    }

    pub(crate) fn not_found(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, detail)
    }

    /// It cannot be done as things stand, but might be later.
    pub(crate) fn conflict(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, detail)
    }

    /// It cannot be done as asked.
    pub(crate) fn invalid(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, detail)
    }

    pub(crate) fn needs_discard(loss: &str) -> Self {
        Self::conflict(format!("{loss}; to go ahead, give --discard-state, or `discard_state` in the API"))
    }

    pub(crate) fn unavailable(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }

    pub(crate) fn internal(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, detail)
    }
}

impl From<PlanError> for Refusal {
    fn from(error: PlanError) -> Self {
        let Self(mut problem) = Self::invalid(error.to_string());
        problem.line = error.line;
        problem.stage.clone_from(&error.stage);
        problem.key.clone_from(&error.key);
        problem.fix.clone_from(&error.fix);
        Self(problem)
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        Self::internal(format!("the coordinator cannot save its state: {error}"))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let (retry, words) =
            (self.0.retry_after_s.map(|wait| [(header::RETRY_AFTER, wait)]), self.0.detail.clone());
        (status, [(header::CONTENT_TYPE, PROBLEM_MEDIA_TYPE)], retry, remark(words), axum::Json(self.0))
            .into_response()
    }
}
