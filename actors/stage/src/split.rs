//! Splitting aggregates, so that totals and not records leave the sites where the records are read.
//!
//! ```text
//! a, b -> hot -> stats        becomes        a -> hot   -> stats@a -> stats
//!                                            b -> hot@b -> stats@b ---^
//! ```
//!
//! It goes by the plan's text alone. Stored runs are built by it anew, so its rules are part of the storage format.

use garua_plan::{
    Adapt, Half, Input, MAX_STAGES, Parallelism, Place, Plan, Policy, Port, Settings, StagePlan,
};

use crate::{Define, Registry};

/// No name that a user gives has it.
const MARK: char = '@';

/// Where some of a stage's records come from, and the first stage that is placed there.
#[derive(Clone)]
struct Origin {
    place: Place,
    stage: String,
}

/// The name of the stage in the plan's text that `stage` is, or is a part of.
pub fn written_name(stage: &str) -> &str {
    stage.split_once(MARK).map_or(stage, |(written, _)| written)
}

impl Registry {
    /// The plan as a cluster runs it.
    pub fn split(&self, mut plan: Plan) -> Plan {
        for name in Vec::from_iter(plan.stages.iter().map(|stage| stage.name.clone())) {
            let split = self.split_stage(&plan, &name).filter(|stages| stages.len() <= MAX_STAGES);
            plan.stages = split.unwrap_or(plan.stages);
        }
        plan
    }

    fn split_stage(&self, plan: &Plan, name: &str) -> Option<Vec<StagePlan>> {
        let aggregate = &plan.stages[plan.position(name)?];
        let Define::Mergeable(_, has_halves) = self.type_of(aggregate).ok()?.define else { return None };
        let is_wanted = aggregate
            .settings
            .get("split")
            .ok()?
            .unwrap_or_else(|| splits_unasked(plan) && !has_hard_needs(aggregate));
        let mut splitter = Splitter { registry: self, plan, copied: Vec::new() };
        let origins = splitter.origins_of(&aggregate.inputs).filter(|_| is_wanted)?;
        // From one place, the whole of it can go there.
        let is_apart =
            origins.len() > 1 || aggregate.place.as_ref().is_some_and(|place| *place != origins[0].place);
        (is_apart && has_halves(&aggregate.settings)).then(|| splitter.stages(aggregate, &origins))
    }
}

/// Where time can pass an input by, its late records are worth more than their totals.
fn splits_unasked(plan: &Plan) -> bool {
    let may_idle = |stage: &StagePlan| {
        stage.settings.get::<Settings>("time").is_ok_and(|time| time.is_some_and(|it| it.has("idle_after")))
    };
    (plan.adapt, plan.placement.policy, plan.wait_for_sites) == (Adapt::On, Policy::Auto, None)
        && !plan.stages.iter().any(may_idle)
}

/// The sources' sites may not meet them.
fn has_hard_needs(stage: &StagePlan) -> bool {
    stage.needs.gpu || stage.needs.memory_bytes > 0
}

struct Splitter<'a> {
    registry: &'a Registry,
    plan: &'a Plan,
    /// The stages that lie between the placed ones and the aggregate, each of which every origin gets a copy of.
    copied: Vec<(&'a str, Vec<Origin>)>,
}

impl<'a> Splitter<'a> {
    /// `None` if some records come from no known place.
    fn origins_of(&mut self, inputs: &[Input]) -> Option<Vec<Origin>> {
        let mut origins: Vec<Origin> = Vec::new();
        for input in inputs {
            let stage = &self.plan.stages[self.plan.position(&input.stage)?];
            let found = match &stage.place {
                _ if input.port == Port::Rejected => return None,
                Some(place) => vec![Origin { place: place.clone(), stage: stage.name.clone() }],
                None if self.can_copy(stage) => {
                    let found = self.origins_of(&stage.inputs)?;
                    self.copied.push((&stage.name, found.clone()));
                    found
                }
                None => return None,
            };
            for origin in found {
                if origins.iter().all(|known| known.place != origin.place) {
                    origins.push(origin);
                }
            }
        }
        Some(origins)
    }

    fn can_copy(&self, stage: &StagePlan) -> bool {
        let inputs = self.plan.stages.iter().flat_map(|reader| &reader.inputs);
        self.registry.type_of(stage).is_ok_and(|found| matches!(found.define, Define::Stateless(_)))
            && stage.start_on.is_none()
            && !has_hard_needs(stage)
            && inputs.filter(|input| input.stage == stage.name && input.port == Port::Main).count() == 1
    }

    fn origins_of_copies(&self, stage: &str) -> Option<&[Origin]> {
        self.copied.iter().find(|(name, _)| *name == stage).map(|(_, origins)| &origins[..])
    }

    /// What stands for `stage` at `place`, if any of its records come from there. The first copy keeps the name.
    fn name_at(&self, stage: &str, place: &Place) -> Option<String> {
        let Some(origins) = self.origins_of_copies(stage) else {
            let is_there = self.plan.stages[self.plan.position(stage)?].place.as_ref() == Some(place);
            return is_there.then(|| stage.to_owned());
        };
        let position = origins.iter().position(|origin| origin.place == *place)?;
        Some(if position == 0 { stage.to_owned() } else { part_name(stage, &origins[position]) })
    }

    fn part(&self, stage: &StagePlan, name: String, origin: &Origin) -> StagePlan {
        let local = |input: &Input| {
            Some(Input { stage: self.name_at(&input.stage, &origin.place)?, ..input.clone() })
        };
        let inputs = stage.inputs.iter().filter_map(local).collect();
        StagePlan { name, inputs, written_inputs: Some(stage.inputs.clone()), ..stage.clone() }
    }

    fn halves(&self, aggregate: &StagePlan, origins: &[Origin]) -> Vec<StagePlan> {
        let shared_out = |Parallelism { min, max }| {
            let fewer = min.div_ceil(origins.len() as u32);
            Parallelism { min: fewer, max: if min == max { fewer } else { max } }
        };
        let first_half = |origin: &Origin| StagePlan {
            half: Some(Half::First),
            parallelism: aggregate.parallelism.map(shared_out),
            place: Some(origin.place.clone()),
            start_on: None,
            needs: Default::default(),
            recover_within: None,
            ..self.part(aggregate, part_name(&aggregate.name, origin), origin)
        };
        let mut halves = Vec::from_iter(origins.iter().map(first_half));
        let input =
            |half: &StagePlan| Input { stage: half.name.clone(), grouping: None, ..half.inputs[0].clone() };
        let inputs = halves.iter().map(input).collect();
        halves.push(StagePlan { half: Some(Half::Second), inputs, ..aggregate.clone() });
        halves
    }

    fn stages(&self, aggregate: &StagePlan, origins: &[Origin]) -> Vec<StagePlan> {
        let (mut stages, mut added) = (Vec::<StagePlan>::new(), Vec::<(&str, String)>::new());
        for stage in &self.plan.stages {
            let copy =
                |origin: &Origin| Some(self.part(stage, self.name_at(&stage.name, &origin.place)?, origin));
            let mut parts = match self.origins_of_copies(&stage.name) {
                _ if stage.name == aggregate.name => self.halves(aggregate, origins),
                Some(origins) => origins.iter().filter_map(copy).collect(),
                None => vec![stage.clone()],
            };
            // Whoever reads a stage's rejects reads those of all its parts.
            for input in stage.inputs.iter().filter(|input| input.port == Port::Rejected) {
                let others = added.iter().filter(|(written, _)| *written == input.stage);
                parts[0]
                    .inputs
                    .extend(others.map(|(_, part)| Input { stage: part.clone(), ..input.clone() }));
            }
            let new = parts.iter().filter(|part| part.name != stage.name);
            added.extend(new.map(|part| (stage.name.as_str(), part.name.clone())));
            stages.extend(parts);
        }
        stages
    }
}

fn part_name(stage: &str, origin: &Origin) -> String {
    format!("{stage}{MARK}{}", origin.stage)
}
