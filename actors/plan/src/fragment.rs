//! As much as can be read of a plan that is still being written.

use std::collections::HashSet;

use garua_record::time::SECOND;
use serde_json::json;

use crate::document::Item;
use crate::part::PART_KEY;
use crate::plan::SECTIONS;
use crate::{
    MAX_STAGES, Part, Plan, PlanError, PlanText, Port, Role, Setting, Settings, Site, StagePlan, Syntax,
    document,
};

pub struct Fragment {
    /// The stages that can be read, as can all before them. Its other keys have their defaults.
    pub plan: Plan,
    /// Why each of some other stages cannot.
    pub problems: Vec<PlanError>,
}

impl Fragment {
    /// Fails only if the text is no table at all.
    pub fn parse(text: &PlanText, name: &str) -> Result<Self, PlanError> {
        Self::of(document::parse(text)?, name)
    }

    /// As if `site` were the only one, with the text by which a node reads it so.
    pub fn at_site(text: &PlanText, name: &str, site: &Site) -> Result<(Self, PlanText), PlanError> {
        let mut document = document::parse(text)?;
        let mark = json!({ "site": site.name, "variables": site.variables, "whole": true });
        document
            .entries_mut()
            .into_iter()
            .for_each(|top| top.push((PART_KEY.to_owned(), mark.clone().into())));
        let text = PlanText { syntax: Syntax::Json, text: document.to_json() };
        Ok((Self::of(document, name)?, text))
    }

    fn of(mut document: Item, name: &str) -> Result<Self, PlanError> {
        let part = Part::take_from(&mut document)?;
        let top: Settings = Setting::root(document).read()?;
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
        part.iter().for_each(|part| part.bind(&mut stages));
        let plan = Plan {
            name: name.to_owned(),
            guarantee: Default::default(),
            adapt: Default::default(),
            placement: Default::default(),
            checkpoint_every: SECOND,
            sheds: false,
            wait_for_sites: None,
            limits: Default::default(),
            part,
            stages,
        };
        Ok(Self { plan, problems })
    }
}
