//! The calls for a plan's graph, history, records and logs.

use ureq::http::Method;

use super::{Client, ClientError, escape, plan_path, query, stage_path};
use crate::api::{FrameQuery, Graph, LogLine, NodeHistory, PlanHistory, Sample, SampleQuery};

impl Client {
    pub fn graph(&self, plan: &str) -> Result<Graph, ClientError> {
        self.get(&format!("{}/graph", plan_path(plan)))
    }

    pub fn plan_history(&self, plan: &str) -> Result<PlanHistory, ClientError> {
        self.get(&format!("{}/history", plan_path(plan)))
    }

    pub fn node_history(&self, node: &str) -> Result<NodeHistory, ClientError> {
        self.get(&format!("/v1/nodes/{}/history", escape(node)))
    }

    pub fn sample(
        &self,
        plan: &str,
        stage: &str,
        SampleQuery { side, limit }: SampleQuery,
    ) -> Result<Sample, ClientError> {
        let query =
            query([("side", side.map(|it| it.to_string())), ("limit", limit.map(|it| it.to_string()))]);
        self.get(&format!("{}?{query}", stage_path(plan, stage, "sample")))
    }

    /// A JPEG, unless no frame has come.
    pub fn frame(
        &self,
        plan: &str,
        stage: &str,
        FrameQuery { side, field }: FrameQuery,
    ) -> Result<Option<Vec<u8>>, ClientError> {
        let query = query([("side", side.map(|it| it.to_string())), ("field", field)]);
        let jpeg = self.send(Method::GET, &format!("{}?{query}", stage_path(plan, stage, "frame")), None)?;
        Ok(Some(jpeg).filter(|jpeg| !jpeg.is_empty()))
    }

    /// Oldest first.
    pub fn log(&self, plan: &str, stage: &str, index: u32) -> Result<Vec<LogLine>, ClientError> {
        self.get_all(&stage_path(plan, stage, &format!("instances/{index}/log")))
    }
}
