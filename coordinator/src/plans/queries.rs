//! Asking a stage for the records that it keeps.

use garua_node::protocol::{Command, Reply};
use garua_stage::Query;
use serde_json::value::RawValue;

use crate::api::RecordQuery;
use crate::cluster::{CALL_TIMEOUT, Cluster};
use crate::refusal::Refusal;

const DEFAULT_LIMIT: u32 = 100;
const MAX_LIMIT: u32 = 100_000;

impl Cluster {
    pub(crate) async fn query(
        &self,
        name: &str,
        stage: &str,
        asked: RecordQuery,
    ) -> Result<Vec<Box<RawValue>>, Refusal> {
        let limit = asked.limit.unwrap_or(DEFAULT_LIMIT);
        if !(1..=MAX_LIMIT).contains(&limit) {
            return Err(Refusal::invalid(format!("`limit` is not from 1 to {MAX_LIMIT}")));
        }
        let (command, nodes) = {
            let state = self.state();
            state.refuse_without_site(name, stage)?;
            let run = state.plan(name)?;
            let stage = run.outline().find(stage)?;
            if run.has_ended() {
                return Err(Refusal::conflict("the plan has ended, and keeps no records"));
            }
            let query = Query { condition: asked.condition, limit: limit as usize };
            (Command::Query(run.id, stage, query), run.nodes_where(|instance| instance.id.stage == stage))
        };
        for (_, answer) in self.ask_all(nodes, &command, CALL_TIMEOUT).await {
            if let Ok(Reply::Records(Some(found))) = answer {
                let objects = found.map_err(Refusal::invalid)?.into_iter().map(RawValue::from_string);
                return objects
                    .collect::<Result<_, _>>()
                    .map_err(|error| Refusal::internal(error.to_string()));
            }
        }
        Err(Refusal::unavailable("the stage does not answer; it may be moving, or its node away"))
    }
}
