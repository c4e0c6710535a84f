//! As much as can be read of a plan that is still being written.

use std::collections::HashSet;

use garua_record::time::SECOND;

use crate::plan::SECTIONS;
use crate::{MAX_STAGES, Plan, PlanError, PlanText, Port, Role, Setting, Settings, StagePlan, document};

pub struct Fragment {
    /// The stages that can be read, as can all before them. Its other keys have their defaults.
    pub plan: Plan,
    /// Why each of some other stages cannot.
    pub problems: Vec<PlanError>,
}

impl Fragment {
    /// Fails only if the text is no table at all.
    pub fn parse(text: &PlanText, name: &str) -> Result<Self, PlanError> {
        let top: Settings = Setting::root(document::parse(text)?).read()?;
        let sections = SECTIONS.map(|(section, role)| (top.get::<Settings>(section).ok().flatten(), role));
        let tables = sections.iter().flat_map(|(tables, role)| {
            tables.iter().flat_map(Settings::entries).map(|(name, table)| (name, *role, table))
        });
        let (mut waiting, mut problems, mut names) = (Vec::new(), Vec::new(), HashSet::new());
        for (name, role, table) in tables.filter(|(name, ..)| names.insert(*name)).take(MAX_STAGES) {
            match StagePlan::parse(name, role, table) {
                Ok(stage) => waiting.push(stage),
                Err(problem) => problems.push(problem),
            }
        }
        let (mut stages, mut outputs) = (Vec::new(), HashSet::new());
        while let Some(ready) = waiting.iter().position(|stage: &StagePlan| {
            stage
                .inputs
                .iter()
                .all(|input| outputs.contains(&(input.stage.clone(), input.port == Port::Main)))
        }) {
            let stage = waiting.remove(ready);
            outputs.extend([false, stage.role != Role::Sink].map(|is_main| (stage.name.clone(), is_main)));
            stages.push(stage);
        }
        let plan = Plan {
            name: name.to_owned(),
            guarantee: Default::default(),
            adapt: Default::default(),
            placement: Default::default(),
            checkpoint_every: SECOND,
            sheds: false,
            wait_for_sites: None,
            limits: Default::default(),
            part: None,
            stages,
        };
        Ok(Self { plan, problems })
    }
}
