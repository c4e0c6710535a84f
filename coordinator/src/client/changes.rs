//! The calls that change, scale and pause a running plan.

use garua_plan::PlanText;
use ureq::http::Method;

use super::{Client, ClientError, plan_path, stage_path};
use crate::api::{Difference, Migrate, Operation, Plan, Regroup, Rollback, Scale, Version};

impl Client {
    /// [`Self::apply`], where a stage may lose its state, or pause for long.
    pub fn apply_with(
        &self,
        plan: &str,
        text: &PlanText,
        discard_state: bool,
        force: bool,
    ) -> Result<Plan, ClientError> {
        let path = format!("{}?discard_state={discard_state}&force={force}", plan_path(plan));
        self.send_plan(Method::PUT, &path, text)
    }

    pub fn diff(&self, plan: &str, text: &PlanText) -> Result<Difference, ClientError> {
        let path = format!("{}/diff", plan_path(plan));
        self.send_plan(Method::POST, &path, text)
    }

    /// Oldest first, without their texts.
    pub fn versions(&self, plan: &str) -> Result<Vec<Version>, ClientError> {
        self.get(&format!("{}/versions", plan_path(plan)))
    }

    pub fn version(&self, plan: &str, version: u32) -> Result<Version, ClientError> {
        self.get(&format!("{}/versions/{version}", plan_path(plan)))
    }

    pub fn roll_back(&self, plan: &str, request: &Rollback) -> Result<Plan, ClientError> {
        self.post(&format!("{}/rollback", plan_path(plan)), request)
    }

    pub fn pause(&self, plan: &str) -> Result<Plan, ClientError> {
        self.post(&format!("{}/pause", plan_path(plan)), &serde_json::json!({}))
    }

    pub fn resume(&self, plan: &str) -> Result<Plan, ClientError> {
        self.post(&format!("{}/resume", plan_path(plan)), &serde_json::json!({}))
    }

    /// These three do not wait for the operation.
    pub fn migrate_with(&self, plan: &str, stage: &str, request: &Migrate) -> Result<Operation, ClientError> {
        self.post(&stage_path(plan, stage, "migrate"), request)
    }

    pub fn scale(&self, plan: &str, stage: &str, request: &Scale) -> Result<Operation, ClientError> {
        self.post(&stage_path(plan, stage, "scale"), request)
    }

    pub fn regroup(&self, plan: &str, stage: &str, request: &Regroup) -> Result<Operation, ClientError> {
        self.post(&stage_path(plan, stage, "regroup"), request)
    }
}
