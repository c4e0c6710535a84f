//! The methods that decide on each of a key's records as it comes.

use garua_plan::{PlanError, Settings};
use garua_record::{Batch, Schema};
use garua_stage::{Context, Keys, Operator, OperatorDefinition, StateLayout, fields};
use serde::{Deserialize, Serialize};

use crate::generator::Generator;
use crate::settings::seed;

/// Shares are counted in this many parts, so that decimal ones add up exactly.
const WHOLE: u64 = 1_000_000_000_000;

#[derive(Clone, Copy)]
pub(super) enum Pick {
    Systematic {
        every: u64,
    },
    /// Chromy's sequential method: each record has the same chance, and the number chosen is always within 1 of the
    /// share of those seen.
    Stratified {
        parts: u64,
    },
}

#[derive(Serialize, Deserialize)]
struct Progress {
    generator: Generator,
    /// Systematic: how many records go by before the next is chosen. Stratified: the parts that are owed.
    counter: u64,
    /// Stratified: the record for those parts has been chosen already.
    is_ahead: bool,
}

impl Pick {
    pub(super) fn stratified(share: f64) -> Self {
        Self::Stratified { parts: (share * WHOLE as f64).round() as u64 }
    }

    fn start(self, mut generator: Generator) -> Progress {
        let counter = if let Self::Systematic { every } = self { generator.below(every) } else { 0 };
        Progress { generator, counter, is_ahead: false }
    }

    fn chooses(self, Progress { generator, counter, is_ahead }: &mut Progress) -> bool {
        let before = *counter;
        match self {
            Self::Systematic { every } => {
                // The count may be left from a greater `every`.
                let before = before % every;
                *counter = before.checked_sub(1).unwrap_or(every - 1);
                before == 0
            }
            Self::Stratified { parts } if before + parts < WHOLE => {
                *counter += parts;
                let is_chosen = !*is_ahead && generator.below(WHOLE - before) < parts;
                *is_ahead |= is_chosen;
                is_chosen
            }
            Self::Stratified { parts } => {
                *counter = before + parts - WHOLE;
                let was_behind = !*is_ahead;
                *is_ahead = *is_ahead && generator.below(before) < *counter;
                was_behind || *is_ahead
            }
        }
    }
}

pub(super) fn define(
    settings: &Settings,
    input: &Schema,
    pick: Pick,
) -> Result<OperatorDefinition, PlanError> {
    let key = fields::key(settings, input)?;
    let operator = Streaming { key: key.clone(), pick, seed: seed(settings)? };
    let mut definition = OperatorDefinition::new(input.clone(), move || operator.clone());
    definition.layout = StateLayout::keyed(input, &key);
    definition.key = Some(key);
    definition.needs_order = true;
    Ok(definition)
}

#[derive(Clone)]
struct Streaming {
    key: Vec<usize>,
    pick: Pick,
    seed: u64,
}

impl Operator for Streaming {
    type State = Option<Progress>;

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, Self::State>) {
        let keys = Keys::of_fields(&batch.columns, &self.key, batch.len());
        let chosen = (0..batch.len() as u32).filter(|row| {
            let key = keys.get(*row as usize);
            let start = || self.pick.start(Generator::new(self.seed, key.bytes, 0));
            self.pick.chooses(context.state.entry(key).get_or_insert_with(start))
        });
        context.output.emit(batch.take(chosen.collect()));
    }
}
