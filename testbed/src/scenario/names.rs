//! The sites, nodes, plans and stages that a scenario may name.

use std::path::Path;

use garua_netem::{COORDINATOR, Item, Network};
use garua_plan::{Role, StagePlan};

use super::values::{Read, field, required};
use crate::recording::Pair;
use crate::rehearsal::Rehearsal;

pub(super) struct Names<'a> {
    /// With the nodes and link settings of the timeline so far.
    pub(super) network: Network,
    pub(super) plans: &'a [Rehearsal],
    /// Where the scenario's relative paths start.
    pub(super) folder: &'a Path,
    /// After the timeline so far.
    pub(super) coordinator: Standing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Running,
    Frozen,
    Dead,
}

/// The ends of a link.
pub(super) struct Ends {
    pub(super) from: String,
    pub(super) to: String,
    pub(super) both_ways: bool,
}

pub(super) const END_KEYS: [&str; 3] = ["between", "from", "to"];
pub(super) const STAGE_KEYS: [&str; 2] = ["plan", "stage"];

impl<'a> Names<'a> {
    pub(super) fn site(&self, item: Item) -> Read<String> {
        let index = self.network.site_index(&item.text()?).map_err(|problem| item.error(problem))?;
        Ok(self.network.sites()[index].name.clone())
    }

    pub(super) fn node(&self, item: Item) -> Read<String> {
        let nodes = self.network.nodes();
        Ok(nodes[item.choose("node", nodes.iter().map(|node| node.name.as_str()))?].name.clone())
    }

    /// A node, or `None` for the coordinator.
    pub(super) fn process(&self, item: Item) -> Read<Option<String>> {
        let nodes = self.network.nodes();
        let index = item.choose("node", nodes.iter().map(|node| node.name.as_str()).chain([COORDINATOR]))?;
        Ok(nodes.get(index).map(|node| node.name.clone()))
    }

    /// For what only the coordinator can do or tell.
    pub(super) fn need_coordinator(&self, item: Item, what: &str) -> Read<()> {
        let (standing, remedy) = match self.coordinator {
            Standing::Running => return Ok(()),
            Standing::Frozen => ("frozen", "thaw"),
            Standing::Dead => ("dead", "restart"),
        };
        Err(item.error(format!(
            "{what} needs the coordinator, which is {standing} by then; add a step {remedy} = \"{COORDINATOR}\""
        )))
    }

    /// From the keys `between`, or `from` and `to`.
    pub(super) fn ends(&self, table: Item) -> Read<Ends> {
        let (ends, both_ways) = match END_KEYS.map(|key| field(table, key)) {
            [Some(between), None, None] => (between.elements()?, true),
            [None, Some(from), Some(to)] => (vec![from, to], false),
            _ => (Vec::new(), false),
        };
        let [from, to] = ends[..] else {
            let key = table.key;
            return Err(table.error(format!(
                "{key} needs between = [\"A\", \"B\"] for both directions, or from = \"A\" and to = \"B\" for one"
            )));
        };
        Ok(Ends { from: self.site(from)?, to: self.site(to)?, both_ways })
    }

    /// The plan that the key `plan` names, or else all of them.
    pub(super) fn plans(&self, table: Item) -> Read<&'a [Rehearsal]> {
        let Some(name) = field(table, "plan") else { return Ok(self.plans) };
        let index = name.choose("plan", self.plans.iter().map(|each| each.plan.name.as_str()))?;
        Ok(&self.plans[index..=index])
    }

    /// From the keys `stage` and, if that leaves a doubt, `plan`.
    pub(super) fn stage(&self, table: Item, role: Option<Role>) -> Read<(Pair, &'a StagePlan)> {
        let name = required(table, "stage", "\"NAME\"")?;
        let stages = self.stages(table, role)?;
        let kind = role.map_or("stage".to_owned(), |role| role.to_string());
        let (plan, stage) =
            stages[name.choose(&kind, stages.iter().map(|(_, stage)| stage.name.as_str()))?];
        if stages.iter().filter(|(_, other)| other.name == stage.name).count() > 1 {
            return Err(name.error(format!(
                "several plans have this stage; add plan = {:?} or the like",
                plan.plan.name
            )));
        }
        Ok(((plan.plan.name.clone(), stage.name.clone()), stage))
    }

    /// The sink that the keys name, or else all the sinks.
    pub(super) fn sinks(&self, table: Item) -> Read<Vec<(&'a Rehearsal, &'a StagePlan)>> {
        let named = field(table, "stage").map(|_| self.stage(table, Some(Role::Sink))).transpose()?;
        let mut sinks = self.stages(table, Some(Role::Sink))?;
        sinks.retain(|(_, sink)| named.as_ref().is_none_or(|(_, named)| std::ptr::eq(*named, *sink)));
        Ok(sinks)
    }

    /// `stage`, or `plan/stage` if there are several plans.
    pub(super) fn label(&self, (plan, stage): &Pair) -> String {
        if self.plans.len() > 1 { format!("{plan}/{stage}") } else { stage.clone() }
    }

    fn stages(&self, table: Item, role: Option<Role>) -> Read<Vec<(&'a Rehearsal, &'a StagePlan)>> {
        let stages = self
            .plans(table)?
            .iter()
            .flat_map(|plan| plan.plan.stages.iter().map(move |stage| (plan, stage)));
        Ok(stages.filter(|(_, stage)| role.is_none_or(|role| stage.role == role)).collect())
    }
}

impl std::fmt::Display for Ends {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{} {} {}", self.from, if self.both_ways { "↔" } else { "→" }, self.to)
    }
}
