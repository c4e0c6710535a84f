//! Why a request is not carried out.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use garua_plan::PlanError;

use crate::api::Problem;
use crate::store::StoreError;

pub(crate) const PROBLEM_MEDIA_TYPE: &str = "application/problem+json";

#[derive(Debug)]
pub(crate) struct Refusal(pub(crate) Box<Problem>);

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
        (status, [(header::CONTENT_TYPE, PROBLEM_MEDIA_TYPE)], axum::Json(self.0)).into_response()
    }
}
