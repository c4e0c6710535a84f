//! The call of ad hoc queries.

use serde_json::{Map, Value};

use super::{Client, ClientError, escape, stage_path};
use crate::api::RecordQuery;

impl Client {
    pub fn records(
        &self,
        plan: &str,
        stage: &str,
        query: &RecordQuery,
    ) -> Result<Vec<Map<String, Value>>, ClientError> {
        let condition = query.condition.as_ref().map(|condition| format!("where={}", escape(condition)));
        let parameters =
            Vec::from_iter(condition.into_iter().chain(query.limit.map(|limit| format!("limit={limit}"))));
        self.get(&format!("{}?{}", stage_path(plan, stage, "records"), parameters.join("&")))
    }
}
