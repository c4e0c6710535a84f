//! The call of ad hoc queries.

use serde_json::{Map, Value};

use super::{Client, ClientError, stage_path};
use crate::api::RecordQuery;

impl Client {
    pub fn records(
        &self,
        plan: &str,
        stage: &str,
        query: &RecordQuery,
    ) -> Result<Vec<Map<String, Value>>, ClientError> {
        let query = super::query([
            ("where", query.condition.clone()),
            ("limit", query.limit.map(|it| it.to_string())),
        ]);
        self.get(&format!("{}?{query}", stage_path(plan, stage, "records")))
    }
}
