//! Users' own sinks.

use garua_plan::{PlanError, Settings};
use garua_record::Schema;
use garua_services::courier::{self, Load, Packing};
use garua_services::{Destination, Fault, Link};
use garua_stage::{Define, SinkDefinition, StageType};
use serde::de::DeserializeOwned;

use super::{Config, Error};

/// Takes records out, on a thread that may wait.
///
/// After an error it is opened again, and is given the same records. A crash may repeat some too; a move does not.
pub trait Sink: Sized + Send + 'static {
    /// The stage's `config` table.
    type Config: DeserializeOwned;
    /// A record that is not one is rejected.
    type Input: DeserializeOwned;

    fn open(config: Self::Config) -> Result<Self, Error>;

    /// Once it returns, the records count as written.
    fn write(&mut self, records: Vec<Self::Input>) -> Result<(), Error>;
}

struct Hosted<S> {
    config: Config,
    own: Option<S>,
}

pub(super) fn stage_type<S: Sink>(name: &'static str) -> StageType {
    StageType {
        name,
        summary: "A stage of this binary's own.",
        keys: &[&[super::CONFIG]],
        define: Define::Sink(define::<S>),
        inspect: None,
    }
}

fn define<S: Sink>(settings: &Settings, input: &Schema) -> Result<SinkDefinition, PlanError> {
    let (config, name) = (Config::read::<S::Config>(settings)?, settings.require::<String>("type", "")?);
    Ok(courier::define(Packing::json(input), move |opening| {
        Ok((Hosted::<S> { config: config.clone(), own: None }, Link::new(opening, &name)))
    }))
}

impl<S: Sink> Destination for Hosted<S> {
    async fn deliver(&mut self, load: &mut Load) -> Result<(), Fault> {
        let (config, own, mut load_there) = (self.config.clone(), self.own.take(), std::mem::take(load));
        let work = tokio::task::spawn_blocking(move || (write(own, &config, &mut load_there), load_there));
        let (written, rest) =
            work.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        *load = rest;
        self.own = Some(written.map_err(Fault::refusal)?);
        Ok(())
    }
}

fn write<S: Sink>(own: Option<S>, config: &Config, load: &mut Load) -> Result<S, Error> {
    let (mut own, mut records) = (own.map_or_else(|| S::open(config.get()?), Ok)?, Vec::new());
    load.items.retain(|item| {
        let record = serde_json::from_slice(&item.body)
            .map_err(|error| load.refused.push((item.row, error.to_string())));
        record.map(|record| records.push(record)).is_ok()
    });
    own.write(records)?;
    load.items.clear();
    Ok(own)
}
