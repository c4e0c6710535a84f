//! Giving a file's inferred fields the names that the plan uses, where only case, spaces and underscores differ.

use garua_plan::{Plan, PlanError, Settings, StagePlan};
use garua_record::Schema;

use crate::Facts;

pub(super) struct Spellings {
    /// Of each stage, with the sampled fields as they are spelled by now.
    pub(super) facts: Vec<Facts>,
    changes: Vec<Change>,
}

struct Change {
    source: usize,
    from: String,
    to: String,
    cause: PlanError,
}

impl Spellings {
    pub(super) fn new(facts: &[Facts]) -> Self {
        Self { facts: facts.to_vec(), changes: Vec::new() }
    }

    /// Respells the field that the stage at `position` lacks, or else gives the error to report.
    pub(super) fn mend(&mut self, plan: &Plan, position: usize, error: PlanError) -> Result<(), PlanError> {
        let Some(name) = error.unknown_field.clone() else { return Err(error) };
        // The plan spells one field in two ways, and the file's way was not the wrong one.
        if let Some(change) = self.changes.iter().find(|change| change.from == name) {
            return Err(change.cause.clone());
        }
        let before = self.changes.len();
        for source in files_before(plan, position) {
            let Some(sampled) = self.facts.get_mut(source).and_then(|facts| facts.sampled.as_mut()) else {
                continue;
            };
            let mut fields = sampled.fields().to_vec();
            let mut alike = fields.iter_mut().filter(|field| letters(&field.name).eq(letters(&name)));
            let (Some(field), None) = (alike.next(), alike.next()) else { continue };
            let is_settled = field.name == name
                || names_field(&plan.stages[source], &field.name)
                || self.changes.iter().any(|change| change.source == source && change.to == field.name);
            if !is_settled {
                let from = std::mem::replace(&mut field.name, name.clone());
                self.changes.push(Change { source, from, to: name.clone(), cause: error.clone() });
                *sampled = Schema::new(fields);
            }
        }
        if self.changes.len() > before { Ok(()) } else { Err(error) }
    }
}

/// The `file` sources whose records reach the stage at `position`. Their decoders match names as loosely.
fn files_before(plan: &Plan, position: usize) -> Vec<usize> {
    let mut reaches = vec![false; plan.stages.len()];
    reaches[position] = true;
    for at in (0..=position).rev() {
        if reaches[at] {
            let senders = plan.stages[at].inputs.iter().filter_map(|input| plan.position(&input.stage));
            senders.for_each(|sender| reaches[sender] = true);
        }
    }
    (0..position).filter(|at| reaches[*at] && plan.stages[*at].type_name == "file").collect()
}

/// Whether the source's own keys have given the field its name.
fn names_field(source: &StagePlan, name: &str) -> bool {
    let table = |key| source.settings.get::<Settings>(key).ok().flatten();
    table("combine").is_some_and(|combine| combine.has(name))
        || table("time").and_then(|time| time.get::<String>("field").ok()?).as_deref() == Some(name)
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|sign| !sign.is_whitespace() && *sign != '_').flat_map(char::to_lowercase)
}
