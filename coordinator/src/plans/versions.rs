//! The texts that a plan has had.

use garua_plan::PlanText;
use garua_record::time::{format_rfc3339, now};

use crate::api::Version;
use crate::cluster::Cluster;
use crate::fleets;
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

/// The texts of shares have none.
fn author(name: &str) -> Option<String> {
    (!name.is_empty()).then(|| name.to_owned())
}

/// `plan` is the name that the text is stored under.
pub(crate) fn add(
    versions: &mut Vec<Version>,
    plan: &str,
    (version, run, applied_by): (u32, u64, Option<String>),
    text: &PlanText,
    store: &Store,
) {
    store.put(Shelf::Versions, key(plan, version), text);
    versions.push(Version { version, run, applied_at: format_rfc3339(now()), applied_by, text: None });
    if versions.len() > MAX_VERSIONS {
        store.remove(Shelf::Versions, key(plan, versions.remove(0).version));
    }
}

pub(crate) fn remove(versions: &[Version], plan: &str, store: &Store) {
    versions.iter().for_each(|it| store.remove(Shelf::Versions, key(plan, it.version)));
}

impl Run {
    pub(crate) fn version(&self) -> u32 {
        self.definition.blueprint.version
    }

    /// For a change that is yet to be made. If that fails, the next takes its number.
    pub(crate) fn propose_version(&mut self, text: &PlanText, by: &str, store: &Store) {
        self.proposed_by = author(by);
        store.put(Shelf::Versions, key(self.name(), self.version() + 1), text);
    }

    /// Its current edition's, unless that is the latest already.
    pub(crate) fn add_version(&mut self, store: &Store) {
        let version = self.version();
        if self.versions.last().is_none_or(|latest| latest.version != version) {
            let (definition, by) = (&self.definition, self.proposed_by.take());
            add(
                &mut self.versions,
                &definition.name,
                (version, self.id, by),
                &definition.blueprint.text,
                store,
            );
        }
    }

    pub(crate) fn remove_versions(&self, store: &Store) {
        remove(&self.versions, self.name(), store);
        store.remove(Shelf::Versions, key(self.name(), self.version() + 1));
    }
}

impl State {
    /// As users know them, which for a plan with `each` are not those of its core.
    pub(crate) fn versions_of(&self, plan: &str) -> Result<&[Version], Refusal> {
        fleets::refuse_share(plan)?;
        self.fleets.get(plan).map_or_else(|| Ok(&self.plan(plan)?.versions[..]), |fleet| Ok(&fleet.versions))
    }

    /// Without a number, the one before the current; or before a rollout, since those between never proved good.
    pub(crate) fn find_version(&self, plan: &str, number: Option<u32>) -> Result<Version, Refusal> {
        let versions = self.versions_of(plan)?;
        let number = number.or_else(|| self.fleets.get(plan)?.version_before_rollout());
        let found = match number {
            Some(number) => versions.iter().find(|it| it.version == number),
            None => versions.iter().rev().nth(1),
        };
        found.cloned().ok_or_else(|| {
            let kept = Vec::from_iter(versions.iter().map(|it| it.version.to_string())).join(", ");
            let which = number.map_or("earlier version".to_owned(), |number| format!("version {number}"));
            Refusal::not_found(format!("the plan `{plan}` has no {which}; it has kept {kept}"))
        })
    }

    /// For a run that has just started. If its text is the same as before, that keeps its author.
    pub(crate) fn sign_version(&mut self, plan: &str, by: &str) {
        let Ok(it) = self.plan_mut(plan) else { return };
        if let Some(latest) = it.run.versions.last_mut().filter(|latest| latest.run == it.run.id) {
            latest.applied_by = author(by);
            it.save();
        }
    }

    pub(crate) fn version_of_new_run(&self, plan: &str, text: &PlanText) -> u32 {
        let earlier = self.runs.get(plan).map(|run| &run.definition.blueprint);
        earlier.map_or(1, |earlier| earlier.version + u32::from(!earlier.text.means_the_same(text)))
    }
}

impl Cluster {
    /// Of one of [`State::versions_of`].
    pub(crate) async fn written_text(&self, plan: &str, version: u32) -> Result<PlanText, Refusal> {
        let is_fleet = self.state().fleets.get(plan).is_some();
        self.text_of(&if is_fleet { fleets::texts_name(plan) } else { plan.to_owned() }, version).await
    }

    pub(crate) async fn text_of(&self, plan: &str, version: u32) -> Result<PlanText, Refusal> {
        let (store, key) = (self.store.clone(), key(plan, version));
        on_disk(move || store.get(Shelf::Versions, key).map_err(|error| Refusal::internal(error.to_string())))
            .await
    }
}
