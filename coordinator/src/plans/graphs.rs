//! A plan's graph as the API shows it.

use std::sync::Arc;

use garua_plan::Plan;
use garua_record::{OTHER_FIELDS, Schema};
use garua_stage::{Behaviour, Graph};

use crate::api::{self, GraphInput, GraphStage, StageRole};
use crate::cluster::Cluster;
use crate::refusal::Refusal;

impl Cluster {
    pub(crate) async fn graph(&self, plan: &str) -> Result<Arc<api::Graph>, Refusal> {
        let definition = self.state().plan(plan)?.definition.clone();
        if let Some(known) = definition.described.get() {
            return Ok(known.clone());
        }
        let (plan, graph) = self.rebuild(definition.clone()).await?;
        Ok(definition
            .described
            .get_or_init(|| Arc::new(describe(&plan, &graph, definition.blueprint.version)))
            .clone())
    }
}

fn describe(plan: &Plan, graph: &Graph, version: u32) -> api::Graph {
    let present = graph.stages.iter().enumerate().filter(|(_, stage)| stage.instances > 0);
    let mut stages = Vec::from_iter(present.map(|(number, stage)| {
        let inputs = graph
            .edges
            .iter()
            .filter(|edge| edge.to == number)
            .map(|edge| GraphInput { stage: graph.stages[edge.from].name.clone(), port: edge.port.into() });
        GraphStage {
            name: stage.name.clone(),
            role: match stage.behaviour {
                Behaviour::Source(..) => StageRole::Source,
                Behaviour::Operator(_) => StageRole::Operator,
                Behaviour::Sink(_) => StageRole::Sink,
            },
            kind: stage.type_name.clone(),
            inputs: inputs.collect(),
            input_fields: fields(&stage.input),
            fields: fields(stage.output().unwrap_or(&stage.input)),
            parallelism: stage.instances,
        }
    }));
    stages.sort_by_key(|stage| plan.position(&stage.name));
    api::Graph { version, stages }
}

pub(crate) fn fields(schema: &Schema) -> Vec<api::Field> {
    let named = schema.fields().iter().filter(|field| field.name != OTHER_FIELDS);
    named.map(|field| api::Field { name: field.name.clone(), kind: field.kind.to_string() }).collect()
}
