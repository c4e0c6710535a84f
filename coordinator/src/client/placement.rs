//! The calls that explain a placement, and judge the cluster's size.

use super::{Client, ClientError, escape, plan_path};
use crate::api::{Capacity, Explanation};

impl Client {
    pub fn explain(&self, plan: &str, stage: Option<&str>) -> Result<Explanation, ClientError> {
        let query = stage.map(|stage| format!("?stage={}", escape(stage))).unwrap_or_default();
        self.get(&format!("{}/explanation{query}", plan_path(plan)))
    }

    pub fn capacity(&self) -> Result<Capacity, ClientError> {
        self.get("/v1/capacity")
    }
}
