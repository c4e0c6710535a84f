//! Showing the coordinator a sample of a stage's records, or its latest frame.

use std::sync::Arc;

use garua_instance::{InstanceHandle, Side};

use crate::member::Member;
use crate::protocol::{Reply, RunId};

impl Member {
    pub(crate) async fn sample(&self, run: RunId, stage: u32, side: Side) -> Result<Reply, String> {
        let mut samples = Vec::new();
        for (index, handle) in self.instances_of(run, stage)? {
            samples.push((index, handle.sample(side).await));
        }
        Ok(Reply::Samples(samples))
    }

    pub(crate) async fn frame(
        self: &Arc<Self>,
        run: RunId,
        stage: u32,
        side: Side,
        field: String,
    ) -> Result<Reply, String> {
        for (_, handle) in self.instances_of(run, stage)? {
            if let Some((schema, batch)) = handle.frame(side).await {
                let paint = move |member: &Self| member.registry.paint(&schema, &batch, &field);
                return Ok(Reply::Frame(self.blocking(paint).await??));
            }
        }
        Ok(Reply::Frame(None))
    }

    fn instances_of(&self, run: RunId, stage: u32) -> Result<Vec<(u32, InstanceHandle)>, String> {
        let here = self.run(run)?.driver.run.instances().into_iter();
        Ok(here.filter(|(id, ..)| id.stage == stage).map(|(id, _, handle)| (id.index, handle)).collect())
    }
}
