//! The texts that a plan has had.

use garua_plan::PlanText;
use garua_record::time::{format_rfc3339, now};

use crate::api::Version;
use crate::cluster::Cluster;
use crate::refusal::Refusal;
use crate::run::Run;
use crate::savepoints::on_disk;
use crate::state::State;
use crate::store::{Shelf, Store};

/// Beyond this many, the oldest is forgotten.
const MAX_VERSIONS: usize = 20;

fn key(plan: &str, version: u32) -> String {
    format!("{plan}/{version}/text")
}

impl Run {
    pub(crate) fn version(&self) -> u32 {
        self.definition.blueprint.version
    }

    /// For a change that is yet to be made. If that fails, the next takes its number.
    pub(crate) fn propose_version(&mut self, text: &PlanText, by: &str, store: &Store) {
        self.proposed_by = Some(by.to_owned());
        store.put(Shelf::Versions, key(self.name(), self.version() + 1), text);
    }

    /// Its current edition's, unless that is the latest already.
    pub(crate) fn add_version(&mut self, store: &Store) {
        let version = self.version();
        if self.versions.last().is_some_and(|latest| latest.version == version) {
            return;
        }
        store.put(Shelf::Versions, key(self.name(), version), &self.definition.blueprint.text);
        let (applied_at, applied_by) = (format_rfc3339(now()), self.proposed_by.take());
        self.versions.push(Version { version, run: self.id, applied_at, applied_by, text: None });
        if self.versions.len() > MAX_VERSIONS {
            let oldest = self.versions.remove(0);
            store.remove(Shelf::Versions, key(self.name(), oldest.version));
        }
    }

    pub(crate) fn remove_versions(&self, store: &Store) {
        let numbers = self.versions.iter().map(|it| it.version).chain([self.version() + 1]);
        numbers.for_each(|version| store.remove(Shelf::Versions, key(self.name(), version)));
    }

    /// Without a number, the one before the current.
    pub(crate) fn find_version(&self, number: Option<u32>) -> Result<Version, Refusal> {
        let found = match number {
            Some(number) => self.versions.iter().find(|it| it.version == number),
            None => self.versions.iter().rev().nth(1),
        };
        found.cloned().ok_or_else(|| {
            let kept = Vec::from_iter(self.versions.iter().map(|it| it.version.to_string())).join(", ");
            let which = number.map_or("earlier version".to_owned(), |number| format!("version {number}"));
            Refusal::not_found(format!("the plan `{}` has no {which}; it has kept {kept}", self.name()))
        })
    }
}

impl State {
    /// For a run that has just started. If its text is the same as before, that keeps its author.
    pub(crate) fn sign_version(&mut self, plan: &str, by: &str) {
        let Ok(it) = self.plan_mut(plan) else { return };
        if let Some(latest) = it.run.versions.last_mut().filter(|latest| latest.run == it.run.id) {
            latest.applied_by = Some(by.to_owned());
            it.save();
        }
    }

    pub(crate) fn version_of_new_run(&self, plan: &str, text: &PlanText) -> u32 {
        let earlier = self.runs.get(plan).map(|run| &run.definition.blueprint);
        earlier.map_or(1, |earlier| earlier.version + u32::from(!earlier.text.means_the_same(text)))
    }
}

impl Cluster {
    pub(crate) async fn text_of(&self, plan: &str, version: u32) -> Result<PlanText, Refusal> {
        let (store, key) = (self.store.clone(), key(plan, version));
        on_disk(move || store.get(Shelf::Versions, key).map_err(|error| Refusal::internal(error.to_string())))
            .await
    }
}
