//! The calls that an editor of plans makes.

use garua_plan::PlanText;
use ureq::http::Method;

use super::{Client, ClientError, escape};
use crate::api::{Check, SaveStage, SavedStage, StageTypes};

impl Client {
    pub fn stage_types(&self) -> Result<StageTypes, ClientError> {
        self.get("/v1/stage-types")
    }

    /// An invalid plan is no error.
    pub fn check(&self, text: &PlanText) -> Result<Check, ClientError> {
        self.send_plan(Method::POST, "/v1/check", text)
    }

    pub fn saved_stages(&self) -> Result<Vec<SavedStage>, ClientError> {
        self.get_all("/v1/saved-stages")
    }

    pub fn saved_stage(&self, name: &str) -> Result<SavedStage, ClientError> {
        self.get(&saved_path(name))
    }

    pub fn save_stage(&self, name: &str, request: &SaveStage) -> Result<SavedStage, ClientError> {
        self.parse(self.send_json(Method::PUT, &saved_path(name), request)?.body())
    }

    pub fn delete_saved_stage(&self, name: &str) -> Result<(), ClientError> {
        self.remove(&saved_path(name))
    }
}

fn saved_path(name: &str) -> String {
    format!("/v1/saved-stages/{}", escape(name))
}
