//! Users' own sources.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use garua_plan::PlanError;
use garua_record::Row;
use garua_record::encoding::{decode, encode};
use garua_services::intake::{self, Event, Message, Outcome, Queue, Reading};
use garua_services::{Fault, Feed, Link};
use garua_stage::{Define, SourceDefinition, SourceSetup, StageType};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Config, Error, Type, schema_of};

/// After [`Read::Nothing`].
const PAUSE: Duration = Duration::from_millis(10);

/// Brings records in, on a thread of its own.
///
/// After an error, a move or a crash it is opened again, with its position as of the last record that counts. If it
/// then gives the records that followed that one, each comes exactly once.
pub trait Source: Sized + 'static {
    /// The stage's `config` table.
    type Config: DeserializeOwned;
    type Output: Serialize;
    /// It begins as the default, and is stored as an operator's state is. Keep it small: each record has a copy.
    type Position: Default + Serialize + DeserializeOwned;

    /// Those of its output.
    const FIELDS: &'static [(&'static str, Type)];

    fn open(config: Self::Config, position: &Self::Position) -> Result<Self, Error>;

    /// It may wait, though a source that has moved away stays open until it returns.
    fn read(&mut self, position: &mut Self::Position) -> Result<Read<Self::Output>, Error>;
}

/// What [`Source::read`] has found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Read<T> {
    Record(T),
    /// It is asked again in a moment.
    Nothing,
    End,
}

struct Hosted<S> {
    config: Config,
    name: Arc<str>,
    /// Encoded.
    position: Option<Vec<u8>>,
    own: PhantomData<fn() -> S>,
}

pub(super) fn stage_type<S: Source>(name: &'static str) -> StageType {
    StageType {
        name,
        summary: "A stage of this binary's own.",
        keys: &[&[super::CONFIG]],
        define: Define::Source(define::<S>),
        inspect: None,
    }
}

fn define<S: Source>(setup: &SourceSetup<'_>) -> Result<SourceDefinition, PlanError> {
    let config = Config::read::<S::Config>(setup.settings)?;
    let name: Arc<str> = setup.settings.require::<String>("type", "")?.into();
    let (reading, origin) =
        (Reading::of_objects(setup, schema_of(S::FIELDS)), format!("`{name}` with {}", config.0));
    Ok(intake::define(reading, origin, move |opening| {
        let position = opening.position.map(decode).transpose()?.flatten();
        let feed = Hosted::<S> { config: config.clone(), name: name.clone(), position, own: PhantomData };
        Ok((feed, Link::new(opening, &name)))
    }))
}

impl<S: Source> Feed for Hosted<S> {
    type Mark = Vec<u8>;

    const PATIENCE: Option<usize> = None;

    fn run(&mut self, queue: Queue<Vec<u8>>) -> impl Future<Output = ()> + Send + 'static {
        let mut reader = Self {
            config: self.config.clone(),
            name: self.name.clone(),
            position: self.position.clone(),
            ..*self
        };
        let reading = tokio::task::spawn_blocking(move || {
            while let Err(error) = reader.read_all(&queue)
                && queue.recover_blocking(&Fault::refusal(error)).is_ok()
            {}
        });
        async { _ = reading.await }
    }

    fn took(&mut self, position: &mut Vec<u8>, _: Outcome) {
        self.position = Some(std::mem::take(position));
    }

    fn position(&self, _: &[Vec<u8>]) -> Vec<u8> {
        encode(&self.position)
    }
}

impl<S: Source> Hosted<S> {
    fn read_all(&mut self, queue: &Queue<Vec<u8>>) -> Result<(), Error> {
        let mut position: S::Position = self.position.as_deref().map(decode).transpose()?.unwrap_or_default();
        let (mut source, mut has_read) = (S::open(self.config.get()?, &position)?, false);
        while queue.check().is_ok() {
            let read = source.read(&mut position)?;
            if !std::mem::replace(&mut has_read, true) {
                queue.link.works();
            }
            match read {
                Read::Record(record) => {
                    let payload =
                        serde_json::to_vec(&record).map(Into::into).map_err(|error| error.to_string());
                    let (partition, mark) =
                        ((0, self.name.clone()), self.position.insert(encode(&position)).clone());
                    let message = Message { partition, number: None, payload, details: Row::default(), mark };
                    let _ = queue.send_blocking(Event::Message(message));
                }
                Read::Nothing => std::thread::sleep(PAUSE),
                Read::End => {
                    let _ = queue.send_blocking(Event::Ended);
                    break;
                }
            }
        }
        Ok(())
    }
}
