//! The calls that drain and remove nodes, and that list and cancel operations.

use super::{Client, ClientError, escape, log_query};
use crate::api::{Drain, LogQuery, Operation};

impl Client {
    /// Asks for a drain, and does not wait for it. `deadline` is a duration such as `5m`.
    pub fn drain(&self, node: &str, deadline: Option<&str>) -> Result<Operation, ClientError> {
        self.post(&format!("{}/drain", node_path(node)), &Drain { deadline: deadline.map(String::from) })
    }

    pub fn undo_drain(&self, node: &str) -> Result<(), ClientError> {
        self.remove(&format!("{}/drain", node_path(node)))
    }

    pub fn remove_node(&self, node: &str, force: bool) -> Result<(), ClientError> {
        self.remove(&format!("{}?force={force}", node_path(node)))
    }

    /// Oldest first.
    pub fn operations(&self, plan: Option<&str>, page: LogQuery) -> Result<Vec<Operation>, ClientError> {
        self.get(&format!("/v1/operations?{}", log_query(("plan", plan), page)))
    }

    /// Does not wait for the outcome.
    pub fn cancel(&self, id: u64) -> Result<Operation, ClientError> {
        self.post(&format!("/v1/operations/{id}/cancel"), &serde_json::json!({}))
    }
}

fn node_path(node: &str) -> String {
    format!("/v1/nodes/{}", escape(node))
}
