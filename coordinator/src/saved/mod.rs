//! Saved sources and sinks. A plan takes a copy of one, so changing or deleting it changes no plan.

mod settings;

use std::collections::BTreeMap;

use axum::http::StatusCode;
use garua_plan::{Fragment, PlanText};
use garua_record::suggest::{fix_for, quote};
use garua_record::time::{format_rfc3339, now};
use serde::{Deserialize, Serialize};

use crate::api::{Plan, SaveStage, SavedRole, SavedStage, StageUse};
use crate::cluster::Cluster;
use crate::plans::editors::Editor;
use crate::plans::prepare::off_thread;
use crate::refusal::Refusal;
use crate::store::{Shelf, Store, StoreError};
use crate::view;
use settings::Identity;

const MAX_SAVED: usize = 512;
const MAX_DESCRIPTION_CHARS: usize = 500;
const MAX_USES: usize = 100;

pub(crate) struct Library {
    store: Store,
    saved: BTreeMap<String, Saved>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Saved {
    role: SavedRole,
    type_name: String,
    text: String,
    description: String,
    created_at: i64,
    created_by: String,
    updated_at: i64,
    updated_by: String,
    revision: u64,
}

impl Saved {
    /// One that is deleted and saved again has another.
    fn etag(&self) -> String {
        format!("\"{}.{}\"", self.created_at, self.revision)
    }
}

impl Library {
    pub(crate) fn load(store: &Store) -> Result<Self, StoreError> {
        Ok(Self { store: store.clone(), saved: store.load(Shelf::SavedStages)?.into_iter().collect() })
    }

    fn find(&self, name: &str) -> Result<&Saved, Refusal> {
        self.saved.get(name).ok_or_else(|| {
            let fix = fix_for(name, self.saved.keys().map(String::as_str));
            Refusal::not_found(format!("there is no saved stage {}; {fix}", quote(name)))
        })
    }
}

impl Cluster {
    /// Gives it, and whether it is new.
    pub(crate) async fn save_stage(
        &self,
        name: &str,
        SaveStage { role, text, description }: SaveStage,
        editor: &Editor,
    ) -> Result<(SavedStage, bool), Refusal> {
        garua_plan::validate_name(name).map_err(Refusal::invalid)?;
        if description.chars().count() > MAX_DESCRIPTION_CHARS {
            let cause = format!("the description is over the limit of {MAX_DESCRIPTION_CHARS} characters");
            return Err(Refusal::invalid(cause));
        }
        let (registry, own_text) = (self.registry.clone(), text.clone());
        let type_name = off_thread(move || settings::check(role, &own_text, &registry)).await?;
        let saved = {
            let library = &mut self.state().library;
            let before = library.saved.get(name);
            let differs = |it: &Saved| (it.role, &it.text, &it.description) != (role, &text, &description);
            admit(editor, name, before, before.is_some_and(differs))?;
            if before.is_none() && library.saved.len() >= MAX_SAVED {
                return Err(Refusal::conflict(format!(
                    "the limit of {MAX_SAVED} stages is saved; delete one"
                )));
            }
            let (updated_at, user) = (now(), editor.name.as_str());
            let saved = Saved {
                role,
                type_name,
                text,
                description,
                created_at: before.map_or(updated_at, |before| before.created_at),
                created_by: before.map_or(user, |before| &before.created_by).to_owned(),
                updated_at,
                updated_by: user.to_owned(),
                revision: before.map_or(1, |before| before.revision + 1),
            };
            library.store.put(Shelf::SavedStages, name, &saved);
            library.saved.insert(name.to_owned(), saved.clone());
            saved
        };
        self.store.flush().await?;
        let is_new = saved.revision == 1;
        Ok((self.with_uses(vec![(name.to_owned(), saved)]).await?.remove(0), is_new))
    }

    pub(crate) async fn delete_saved_stage(&self, name: &str, editor: &Editor) -> Result<(), Refusal> {
        {
            let library = &mut self.state().library;
            admit(editor, name, Some(library.find(name)?), false)?;
            library.saved.remove(name);
            library.store.remove(Shelf::SavedStages, name);
        }
        Ok(self.store.flush().await?)
    }

    pub(crate) async fn saved_stage(&self, name: &str) -> Result<SavedStage, Refusal> {
        let saved = self.state().library.find(name)?.clone();
        Ok(self.with_uses(vec![(name.to_owned(), saved)]).await?.remove(0))
    }

    /// By name.
    pub(crate) async fn saved_stages(&self) -> Result<Vec<SavedStage>, Refusal> {
        let saved = Vec::from_iter(self.state().library.saved.clone());
        self.with_uses(saved).await
    }

    async fn with_uses(&self, saved: Vec<(String, Saved)>) -> Result<Vec<SavedStage>, Refusal> {
        let plans = {
            let state = self.state();
            let plans = if saved.is_empty() { Vec::new() } else { view::plans(&state, now()) };
            // As it was written, since a share's text has its site's values in place of the variables.
            let with_text = |plan: Plan| Some((state.known(&plan.name)?.text.clone(), plan));
            Vec::from_iter(plans.into_iter().filter_map(with_text))
        };
        off_thread(move || {
            let mut uses = BTreeMap::<Identity, Vec<StageUse>>::new();
            for (text, status) in &plans {
                for (identity, used) in uses_in(text, status) {
                    uses.entry(identity).or_default().push(used);
                }
            }
            let show = |(name, saved): (String, Saved)| {
                let found = Identity::of_saved(saved.role, &saved.text).and_then(|it| uses.get(&it));
                SavedStage {
                    name,
                    etag: saved.etag(),
                    uses: found.into_iter().flatten().take(MAX_USES).cloned().collect(),
                    role: saved.role,
                    type_name: saved.type_name,
                    text: saved.text,
                    description: saved.description,
                    created_at: format_rfc3339(saved.created_at),
                    created_by: saved.created_by,
                    updated_at: format_rfc3339(saved.updated_at),
                    updated_by: saved.updated_by,
                }
            };
            Ok(saved.into_iter().map(show).collect())
        })
        .await
    }
}

/// As for plans, nobody replaces unseen what another has saved.
fn admit(editor: &Editor, name: &str, before: Option<&Saved>, replaces: bool) -> Result<(), Refusal> {
    let failed = |detail: String| Err(Refusal::new(StatusCode::PRECONDITION_FAILED, detail));
    let Some(before) = before else {
        return editor
            .has_seen("")
            .map_or(Ok(()), |_| failed(format!("`{name}` has been deleted meanwhile, or never was")));
    };
    let fact =
        format!("`{name}` was saved by `{}` at {}", before.updated_by, format_rfc3339(before.updated_at));
    match editor.has_seen(&before.etag()) {
        _ if editor.expects_none => failed(format!("it exists already: {fact}")),
        Some(false) => failed(format!("it has changed meanwhile: {fact}; look at that, and try again")),
        None if replaces && before.updated_by != editor.name => Err(Refusal::new(
            StatusCode::PRECONDITION_REQUIRED,
            format!("{fact}; to replace it, give --replace, or `If-Match: {}` in the API", before.etag()),
        )),
        _ => Ok(()),
    }
}

fn uses_in(text: &PlanText, status: &Plan) -> Vec<(Identity, StageUse)> {
    let stages = Fragment::parse(text, &status.name).map(|it| it.plan.stages).unwrap_or_default();
    let uses = stages.iter().filter_map(|stage| {
        let instances = || status.instances.iter().filter(|instance| instance.stage == stage.name);
        let error = instances().find_map(|instance| instance.error.clone());
        let connection = error.or_else(|| instances().find_map(|instance| instance.connection.clone()));
        let used = StageUse {
            plan: status.name.clone(),
            stage: stage.name.clone(),
            state: status.state,
            connection,
        };
        Some((Identity::of(stage)?, used))
    });
    uses.collect()
}
