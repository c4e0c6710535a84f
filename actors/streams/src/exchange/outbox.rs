//! The sink in which a share ends.

use garua_plan::form::{Kind, optional, required};
use garua_plan::{OUTBOX_TYPE, PlanError, Settings};
use garua_record::Schema;
use garua_stage::{Define, SinkDefinition, StageType};

use super::Exchange;
use crate::{Budget, sink};

pub(crate) const TYPE: StageType = StageType {
    name: OUTBOX_TYPE,
    summary: "Keeps a site's records until the core has them.",
    keys: &[&[
        required("outbox", Kind::Integer, "1", "Its number."),
        optional("timed", Kind::Bool, "true", "Whether it passes its watermark on."),
    ]],
    define: Define::Sink(define),
    inspect: None,
};

/// Only the node's disk budget limits it.
const BUDGET: Budget = Budget { bytes: u64::MAX, drops_oldest: false };

fn define(settings: &Settings, input: &Schema) -> Result<SinkDefinition, PlanError> {
    if let Some(cause) = sink::image_in(input) {
        let error =
            settings.error(format!("{cause}, which cannot pass from a stage with `each` to one without"));
        return Err(error.with_fix("drop the field in a `map` stage with `each`"));
    }
    let name = settings.require::<u64>("outbox", "1")?.to_string();
    let endpoint = format!("outbox {name}");
    let definition =
        sink::publishing(endpoint, input, BUDGET, move |host| Exchange::of(host)?.logs.log(&name));
    Ok(SinkDefinition { tied: Some("the records that wait for the core are on that node"), ..definition })
}
