//! Showing the coordinator a sample of a stage's records, its latest frame, or its log.

use std::sync::Arc;

use garua_instance::{Instance, InstanceHandle, InstanceId, Side};

use crate::logbook;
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

    pub(crate) fn log(&self, run: RunId, id: InstanceId) -> Result<Reply, String> {
        self.refuse_confined(run, id.stage).map(|()| Reply::Log(logbook::read(run, id)))
    }

    fn refuse_confined(&self, run: RunId, stage: u32) -> Result<(), String> {
        let is_confined = self.run(run).is_ok_and(|deployed| {
            let editions = deployed.driver.run.editions();
            editions.latest().stages.get(stage as usize).is_some_and(|it| it.is_confined)
        });
        if is_confined { Err(Instance::CONFINED.to_owned()) } else { Ok(()) }
    }

    fn instances_of(&self, run: RunId, stage: u32) -> Result<Vec<(u32, InstanceHandle)>, String> {
        self.refuse_confined(run, stage)?;
        let here = self.run(run)?.driver.run.instances().into_iter();
        Ok(here.filter(|(id, ..)| id.stage == stage).map(|(id, _, handle)| (id.index, handle)).collect())
    }
}
