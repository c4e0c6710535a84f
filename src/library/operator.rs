//! Users' own operators.

use garua_formats::{Encoder, Format};
use garua_plan::{PlanError, Settings};
use garua_record::{Batch, Schema};
use garua_stage::{
    Context, Define, Emitter, Keys, Opening, OperatorDefinition, StageError, StageType, StateLayout, fields,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Config, Error, Type, schema_of};

/// Turns each record into any number of others, which have its event time.
///
/// The value itself is made anew wherever it moves, so only its `State` lasts. It shares its thread with other
/// stages, and should not wait.
pub trait Operator: Sized + Send + 'static {
    /// The stage's `config` table.
    type Config: DeserializeOwned;
    type Input: DeserializeOwned;
    type Output: Serialize;
    /// One for each value of the stage's `key`, or `()`. It is stored without its names, so it cannot hold what
    /// describes itself, such as a `serde_json::Value` or an untagged enum.
    type State: Default + Serialize + DeserializeOwned + Send + 'static;

    /// Those of its output.
    const FIELDS: &'static [(&'static str, Type)];

    fn new(config: Self::Config) -> Result<Self, Error>;

    /// An error rejects the record, and should leave `state` as it was.
    fn process(&mut self, record: Self::Input, state: &mut Self::State) -> Result<Vec<Self::Output>, Error>;
}

struct Hosted<O> {
    config: Config,
    input: Schema,
    key: Option<Vec<usize>>,
    own: Option<O>,
    emitter: Emitter,
}

pub(super) fn stage_type<O: Operator>(name: &'static str) -> StageType {
    StageType {
        name,
        summary: "A stage of this binary's own.",
        keys: &[&[super::CONFIG, fields::KEY]],
        define: Define::Operator(define::<O>),
        inspect: None,
    }
}

fn define<O: Operator>(settings: &Settings, input: &Schema) -> Result<OperatorDefinition, PlanError> {
    let (config, schema) = (Config::read::<O::Config>(settings)?, schema_of(O::FIELDS));
    let key =
        Some(fields::key(settings, input)?).filter(|_| size_of::<O::State>() > 0 || settings.has("key"));
    let (own_input, own_key) = (input.clone(), key.clone());
    let mut definition = OperatorDefinition::new(schema.clone(), move || Hosted::<O> {
        config: config.clone(),
        input: own_input.clone(),
        key: own_key.clone(),
        own: None,
        emitter: Emitter::new(&schema),
    });
    definition.layout = key.as_ref().map(|key| StateLayout::keyed(input, key)).unwrap_or_default();
    (definition.needs_order, definition.key, definition.overwrites, definition.varies) =
        (key.is_some(), key, None, true);
    Ok(definition)
}

impl<O: Operator> garua_stage::Operator for Hosted<O> {
    type State = O::State;

    fn open(&mut self, _: &Opening<'_>) -> Result<(), StageError> {
        self.own = Some(self.config.get().and_then(O::new).map_err(|error| StageError(error.to_string()))?);
        Ok(())
    }

    fn process(&mut self, batch: &Batch, context: &mut Context<'_, O::State>) {
        let (Some(own), Ok(mut encoder)) = (&mut self.own, Encoder::new(Format::Json, &self.input)) else {
            return;
        };
        let (mut lines, has_state) = (Vec::new(), size_of::<O::State>() > 0);
        encoder.encode(&batch.columns, batch.len(), &mut lines);
        let keys = self
            .key
            .as_ref()
            .filter(|_| has_state)
            .map(|key| Keys::of_fields(&batch.columns, key, batch.len()));
        for (row, line) in lines.split(|byte| *byte == b'\n').take(batch.len()).enumerate() {
            let mut run = || -> Result<Vec<Vec<u8>>, Error> {
                let record = serde_json::from_slice(line)?;
                let results = match &keys {
                    Some(keys) => own.process(record, &mut context.state.entry_at(keys, row))?,
                    None => own.process(record, &mut O::State::default())?,
                };
                results.iter().map(|result| Ok(serde_json::to_vec(result)?)).collect()
            };
            match run() {
                Ok(objects) => objects.iter().for_each(|object| self.emitter.push(row, object)),
                Err(error) => context.output.reject(batch, row, error.to_string()),
            }
        }
        self.emitter.emit(batch, context.output);
    }
}
