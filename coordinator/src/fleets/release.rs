//! One version of a plan with `each`, and the texts that are derived from it. Nothing here waits.

use std::collections::BTreeSet;

use garua_plan::{
    End, Fleet, INBOX_TYPE, OUTBOX_TYPE, Plan, PlanError, PlanText, RUN_ON_STEP, Role, Site, StagePlan,
    longest_wait, outbox_name,
};
use garua_record::time::SECOND;
use garua_record::{Field, Schema};
use garua_stage::{Define, Graph, Registry, Timing};
use garua_streams::merge_fields;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::nodes::Nodes;
use crate::refusal::Refusal;

/// What a step of a site's watermark may have to wait for, with room to spare.
const COMMITS_TO_THE_CORE: i64 = 4;
const WAY_TO_THE_CORE: i64 = 5 * SECOND;

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Stored", into = "Stored")]
pub(super) struct Release {
    pub(super) version: u32,
    pub(super) text: PlanText,
    pub(super) plan: Fleet,
    pub(super) crossings: Vec<Crossing>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    name: String,
    version: u32,
    text: PlanText,
    crossings: Vec<Crossing>,
}

/// The way of one output from the shares to the core. Records of older versions may wait on it for long, so it
/// keeps its number when the stage at either end is replaced.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Crossing {
    pub(super) number: u32,
    pub(super) sender: String,
    readers: Vec<String>,
    /// As the core reads them. `None` only while the release is being made.
    fields: Option<Schema>,
    /// Some site has shown its fields, so the core cannot name others.
    is_sampled: bool,
    pub(super) is_timed: bool,
}

impl TryFrom<Stored> for Release {
    type Error = PlanError;

    fn try_from(Stored { name, version, text, crossings }: Stored) -> Result<Self, PlanError> {
        let plan = Fleet::of(&text, &Plan::parse(&text, Some(&name))?)?;
        Ok(Self { version, plan: plan.ok_or_else(|| PlanError::new("it has no `each`"))?, text, crossings })
    }
}

impl From<Release> for Stored {
    fn from(Release { version, text, plan, crossings }: Release) -> Self {
        Self { name: plan.plan.name, version, text, crossings }
    }
}

impl Release {
    /// `earlier` has the crossings that are in use, the latest first.
    pub(super) fn new(version: u32, text: PlanText, plan: Fleet, earlier: &[&Crossing]) -> Self {
        let wanted = plan.crossings();
        let mut numbers: Vec<Option<u32>> = vec![None; wanted.len()];
        type Likeness<'a> = &'a dyn Fn(&Crossing, usize) -> bool;
        let alike: [Likeness<'_>; 2] = [&|old, at| old.sender == wanted[at].0, &|old, at| {
            old.readers.iter().any(|reader| wanted[at].1.contains(reader))
        }];
        for is_alike in alike {
            for at in 0..wanted.len() {
                let heir =
                    earlier.iter().find(|old| is_alike(old, at) && !numbers.contains(&Some(old.number)));
                numbers[at] = numbers[at].or(heir.map(|old| old.number));
            }
        }
        let taken = BTreeSet::from_iter(earlier.iter().map(|old| old.number));
        let mut fresh = (1..).filter(|number| !taken.contains(number));
        let crossing = |((sender, readers), number): (_, Option<u32>)| Crossing {
            number: number.or_else(|| fresh.next()).unwrap_or_default(),
            sender,
            readers,
            fields: None,
            is_sampled: false,
            is_timed: false,
        };
        let crossings = wanted.iter().cloned().zip(numbers).map(crossing).collect();
        Self { version, text, plan, crossings }
    }

    /// `outbox` gives the number of a crossing's outbox.
    pub(super) fn share_text(
        &self,
        site: &Site,
        timed: &BTreeSet<u32>,
        outbox: impl Fn(u32) -> Option<u64>,
    ) -> Result<PlanText, PlanError> {
        garua_plan::validate_name(&site.name)
            .map_err(|cause| PlanError::new(format!("a site cannot run stages with `each` if {cause}")))?;
        let end = |Crossing { number, sender, .. }: &Crossing| End {
            sender: sender.clone(),
            crossing: *number,
            keys: json!({
                "type": OUTBOX_TYPE,
                "outbox": outbox(*number).unwrap_or(0),
                "timed": timed.contains(number),
            }),
        };
        self.plan.share(site, &Vec::from_iter(self.crossings.iter().map(end)))
    }

    pub(super) fn lacks_fields(&self) -> bool {
        self.crossings.iter().any(|crossing| crossing.fields.is_none())
    }

    /// Widens the crossings' fields by those that a share sends. A share that was not inspected only fills gaps.
    pub(super) fn learn_fields(&mut self, share: &Graph, is_inspected: bool) {
        for crossing in self.crossings.iter_mut().filter(|it| is_inspected || it.fields.is_none()) {
            let Some(outbox) = share.position(&outbox_name(crossing.number)) else { continue };
            let (known, sent) = (crossing.fields.take().unwrap_or_default(), &share.stages[outbox].input);
            // The site that does not fit is told so when its share is to start.
            crossing.fields = Some(merge_fields(&known, sent).unwrap_or(known));
            crossing.is_sampled |=
                is_inspected && !share.notes.iter().any(|it| it.contains("no record to infer"));
        }
    }

    /// Keeps the records of older versions readable. Gives what would be lost all the same.
    pub(super) fn allow_for(&mut self, earlier: &[Crossing]) -> Vec<String> {
        let mut losses = Vec::new();
        for old in earlier {
            let Some(new) = self.crossings.iter_mut().find(|new| new.number == old.number) else {
                losses.push(format!(
                    "the core would no longer read what the sites have kept of `{}`",
                    old.sender
                ));
                continue;
            };
            let Some((fields, before)) = new.fields.as_mut().zip(old.fields.as_ref()) else { continue };
            // What no site could show now may still be in the records.
            let is_unseen = fields.is_open() && !new.is_sampled && old.is_sampled;
            for field in before.fields() {
                let Some(present) = fields.index_of(&field.name).map(|at| fields.fields()[at].clone()) else {
                    is_unseen.then(|| fields.set(field.clone()));
                    continue;
                };
                match merge_fields(&Schema::new([field.clone()]), &Schema::new([present.clone()])) {
                    Ok(wider) => fields.set(wider.fields()[0].clone()),
                    Err(_) => losses.push(format!(
                        "the field `{}` of `{}` would change from {} to {}, and records that wait at sites be rejected",
                        field.name, new.sender, field.kind, present.kind
                    )),
                }
            }
        }
        losses
    }

    /// Whether the core can read what a share sends.
    pub(super) fn check_readable(&self, share: &Graph) -> Result<(), Refusal> {
        for Crossing { number, sender, fields, .. } in &self.crossings {
            let Some((outbox, wanted)) = share.position(&outbox_name(*number)).zip(fields.as_ref()) else {
                continue;
            };
            garua_streams::check_readable(&share.stages[outbox].input, wanted).map_err(|cause| {
                let cause = cause.replace("in the stream", "at this site");
                Refusal::invalid(format!("in `{sender}`, {cause}; declare the `schema` of its sources"))
            })?;
        }
        Ok(())
    }

    pub(super) fn core_text(&self, registry: &Registry, nodes: &Nodes) -> Option<PlanText> {
        let longest_wait = longest_wait(self.plan.core_stages());
        let place = self.inbox_place(nodes);
        let end = |crossing: &Crossing| {
            let fields = crossing.fields.clone().unwrap_or_default();
            let named = fields.fields().iter().take(fields.names().count());
            let named = named.map(|Field { name, kind }| (name.clone(), json!(kind.name())));
            let keys = json!({
                "type": INBOX_TYPE,
                "crossing": crossing.number,
                "fields": serde_json::Map::from_iter(named),
                "open": fields.is_open(),
                "sampled": crossing.is_sampled.then_some(true),
                "idle_after": self.idle_after(&crossing.sender),
                "absent_after": self.plan.plan.wait_for_sites,
                "longest_wait": longest_wait,
                "place": place,
            });
            End { sender: crossing.sender.clone(), crossing: crossing.number, keys }
        };
        let is_join =
            |stage: &StagePlan| registry.type_of(stage).is_ok_and(|it| matches!(it.define, Define::Join(_)));
        self.plan.core(&Vec::from_iter(self.crossings.iter().map(end)), is_join)
    }

    /// That of all the core's placed stages, so that it is one region, provided that sites can dial it.
    fn inbox_place(&self, nodes: &Nodes) -> Option<serde_json::Value> {
        let mut placed = self.plan.core_stages().filter(|stage| stage.place.is_some());
        let first = placed.next()?;
        let listens =
            nodes.iter().any(|(name, node)| !node.dial_only() && node.satisfies(name, first.place.as_ref()));
        let place = first.settings.setting("place")?.json();
        (listens && placed.all(|other| other.place == first.place)).then_some(place)
    }

    /// The longest `idle_after` of the sources that feed an output, if all have one; and then as long as it takes
    /// to hear that their time runs on.
    fn idle_after(&self, output: &str) -> Option<i64> {
        let (mut feeding, mut longest) = (BTreeSet::from([output]), 0);
        for stage in self.plan.plan.stages.iter().rev() {
            match stage.role {
                _ if !feeding.contains(&*stage.name) => {}
                Role::Source => {
                    longest =
                        Timing::from_settings(&stage.settings).ok()?.event_time?.idle_after?.max(longest)
                }
                _ => feeding.extend(stage.inputs.iter().map(|input| &*input.stage)),
            }
        }
        let plan = &self.plan.plan;
        let step = longest_wait(plan.stages.iter().filter(|stage| stage.each.is_some())).min(RUN_ON_STEP);
        let news =
            if step > 0 { step + COMMITS_TO_THE_CORE * plan.checkpoint_every + WAY_TO_THE_CORE } else { 0 };
        (longest > 0).then_some(longest + news)
    }

    /// Gives a refusal of a derived text the line that the user wrote.
    pub(super) fn locate(&self, Refusal(mut problem): Refusal) -> Refusal {
        let Some(derived) = problem.line else { return Refusal(problem) };
        problem.line = self.plan.line_of(problem.stage.as_deref(), problem.key.as_deref());
        let lead = problem.line.map(|line| format!("line {line}, ")).unwrap_or_default();
        let rest = problem.detail.strip_prefix(&format!("line {derived}")).unwrap_or(&problem.detail);
        problem.detail = lead + rest.trim_start_matches([',', ':', ' ']);
        Refusal(problem)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbers(edges: &[(&str, &str)], earlier: &[Crossing]) -> Vec<Crossing> {
        let stages = edges.iter().map(|(from, to)| {
            format!("sources.{from} = {{ type = 't', each.label = 'l' }}\nsinks.{to} = {{ type = 't', inputs = '{from}' }}\n")
        });
        let text = PlanText::toml(String::from_iter(stages));
        let plan = Fleet::of(&text, &Plan::parse(&text, Some("p")).unwrap()).unwrap().unwrap();
        Release::new(1, text, plan, &Vec::from_iter(earlier)).crossings
    }

    #[test]
    fn a_crossing_keeps_its_number_while_either_end_keeps_its_name() {
        let first = numbers(&[("a", "x"), ("b", "y"), ("c", "z")], &[]);
        let second = numbers(&[("new", "w"), ("renamed", "y"), ("a", "other")], &first);
        assert_eq!(Vec::from_iter(second.iter().map(|it| it.number)), [4, 2, 1]);
    }
}
