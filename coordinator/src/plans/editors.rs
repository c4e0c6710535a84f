//! Keeping two people from overwriting each other's changes to a plan.

use axum::http::{HeaderMap, StatusCode, header};
use garua_plan::PlanText;

use crate::api::Version;
use crate::refusal::Refusal;
use crate::state::State;

/// Who asks for a change, and what they believe the plan to be.
#[derive(Clone, Default)]
pub(crate) struct Editor {
    pub(crate) name: String,
    /// The request's `If-Match`.
    seen: Option<String>,
    /// It has `If-None-Match: *`.
    pub(crate) expects_none: bool,
}

/// A plan as its editors know it.
pub(crate) struct Known<'a> {
    pub(crate) name: &'a str,
    pub(crate) run: u64,
    pub(crate) version: u32,
    pub(crate) latest: Option<&'a Version>,
    pub(crate) text: &'a PlanText,
}

impl State {
    pub(crate) fn known<'a>(&'a self, name: &'a str) -> Option<Known<'a>> {
        self.fleets.get(name).map(|fleet| fleet.known(name)).or_else(|| {
            let run = self.runs.get(name)?;
            let (latest, text) = (run.versions.last(), &run.definition.blueprint.text);
            Some(Known { name, run: run.id, version: run.version(), latest, text })
        })
    }
}

/// The `ETag` of a plan. With the run, a plan that is deleted and applied anew has another.
pub(crate) fn tag(run: u64, version: u32) -> String {
    format!("\"{run}.{version}\"")
}

impl Editor {
    pub(crate) fn new(name: String, headers: &HeaderMap) -> Self {
        let text =
            |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
        Self {
            name,
            seen: text(header::IF_MATCH),
            expects_none: text(header::IF_NONE_MATCH).is_some_and(|it| it.trim() == "*"),
        }
    }

    /// Whether its `If-Match` fits an `ETag`; `None` if it has none.
    pub(crate) fn has_seen(&self, current: &str) -> Option<bool> {
        // A proxy that compresses marks the tag as weak.
        let is_current = |seen: &str| ["*", current].contains(&seen.trim().trim_start_matches("W/"));
        self.seen.as_ref().map(|seen| seen.split(',').any(is_current))
    }

    /// Without a `text`, the plan is to be deleted.
    pub(crate) fn check(&self, plan: Option<Known>, text: Option<&PlanText>) -> Result<(), Refusal> {
        let failed = |detail: String| Err(Refusal::new(StatusCode::PRECONDITION_FAILED, detail));
        let Some(Known { name, run, version, latest, text: present }) = plan else {
            return match self.seen {
                Some(_) => failed("the plan has been deleted meanwhile, or never was".into()),
                None => Ok(()),
            };
        };
        let current = tag(run, version);
        let author = latest.and_then(|it| it.applied_by.as_deref());
        let by = author.map(|name| format!(" by `{name}`")).unwrap_or_default();
        let at = latest.map(|it| format!(" at {}", it.applied_at)).unwrap_or_default();
        let fact = format!("version {version} of plan `{name}` was applied{by}{at}");
        let replaces = text.is_some_and(|text| !present.means_the_same(text));
        match self.has_seen(&current) {
            _ if self.expects_none => failed(format!("the plan exists already: {fact}")),
            Some(true) => Ok(()),
            Some(false) => {
                failed(format!("the plan has changed meanwhile: {fact}; look at that, and try again"))
            }
            None if replaces && author.is_some_and(|author| author != self.name) => Err(Refusal::new(
                StatusCode::PRECONDITION_REQUIRED,
                format!(
                    "{fact}, and this would replace it; once you have seen it, give --base {version}, or `If-Match: {current}` in the API"
                ),
            )),
            None => Ok(()),
        }
    }
}
