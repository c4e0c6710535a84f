//! What marks a text as one that [`crate::Fleet`] has derived, and what that does to its stages.

use std::collections::BTreeSet;

use garua_record::suggest::quote;

use crate::document::{Item, Value};
use crate::variables::{self, Variables};
use crate::{Place, PlanError, Setting, Settings, StagePlan};

/// The top key of a derived text.
pub(crate) const PART_KEY: &str = "@part";

/// The `type` of the sink in which a share ends, and of the source with which the core begins.
pub const OUTBOX_TYPE: &str = "@outbox";
pub const INBOX_TYPE: &str = "@inbox";

/// No name that a user gives has it.
const SITE_MARK: char = '@';

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    /// The stages without `each`, and the labels of the others.
    Core(BTreeSet<String>),
    /// Those with it, at this site.
    Share(String),
    /// All of them, as if this were the only site.
    Whole(String),
}

/// The name that a site's share of a plan runs under.
pub fn share_name(plan: &str, site: &str) -> String {
    format!("{plan}{SITE_MARK}{site}")
}

/// The plan's name, and the site if it is the name of a share.
pub fn split_share_name(name: &str) -> (&str, Option<&str>) {
    name.split_once(SITE_MARK).map_or((name, None), |(plan, site)| (plan, Some(site)))
}

impl Part {
    /// Takes the mark off a document, and puts its variables in.
    pub(crate) fn take_from(document: &mut Item) -> Result<Option<Self>, PlanError> {
        let Value::Table(top) = &mut document.value else { return Ok(None) };
        let Some(position) = top.iter().position(|(key, _)| key == PART_KEY) else { return Ok(None) };
        let mark: Settings = Setting::root(top.remove(position).1).read()?;
        let Some(site) = mark.get::<String>("site")? else {
            return Ok(Some(Self::Core(mark.require::<Vec<String>>("labels", "[]")?.into_iter().collect())));
        };
        let given: Settings = mark.require("variables", "{}")?;
        let given = given.entries().map(|(name, value)| Ok((name.to_owned(), value.read()?)));
        let given: Variables = given.collect::<Result<_, PlanError>>()?;
        let stages = top.iter_mut().filter_map(|(_, section)| section.entries_mut()).flatten();
        for keys in stages.filter_map(|(_, stage)| stage.entries_mut()) {
            if keys.iter().any(|(key, _)| key == "each") {
                let open = keys.iter_mut().filter(|(key, _)| key != "type" && key != "each");
                open.for_each(|(_, item)| variables::fill(item, &given));
            }
        }
        Ok(Some(if mark.has("whole") { Self::Whole(site) } else { Self::Share(site) }))
    }

    /// Pins the stages with `each` to its site.
    pub(crate) fn bind(&self, stages: &mut [StagePlan]) {
        let (Self::Share(site) | Self::Whole(site)) = self else { return };
        for stage in stages.iter_mut().filter(|stage| stage.each.is_some()) {
            stage.place = Some(Place::Site(site.clone()));
        }
    }
}

/// For a plan as its user wrote it.
pub(crate) fn check_written(stages: &[StagePlan]) -> Result<(), PlanError> {
    for stage in stages {
        if [OUTBOX_TYPE, INBOX_TYPE].contains(&&*stage.type_name) {
            return Err(stage.settings.error_at("type", "only Garua adds stages of this type"));
        }
        if let Some((key, name)) = stage.variables().first().filter(|_| stage.each.is_none()) {
            let cause = format!("it uses the variable `{name}`, but does not run at each site");
            let error = stage.settings.error_at(key.split('.').next().unwrap_or_default(), cause);
            return Err(error.with_fix("give the stage `each`"));
        }
        let Some(label) = &stage.each else { continue };
        if label.is_empty() || label.contains("${") {
            let error = stage
                .settings
                .error_at("each", format!("no site can be chosen by the label {}", quote(label)));
            return Err(error.with_fix("write it as { label = \"shop\" }"));
        }
        if let Some((key, text)) = variables::misspelt(&stage.settings.to_item()) {
            let cause = format!("{} is not a site's variable", quote(&text));
            let error = stage.settings.error_at(key.split('.').next().unwrap_or_default(), cause);
            return Err(error.with_fix("write it like ${site.broker}, or ${site.name} for the site's name"));
        }
    }
    Ok(())
}

impl StagePlan {
    /// Each use of a site's variable that is yet to be put in: the key that it stands at, and its name.
    pub fn variables(&self) -> Vec<(String, String)> {
        variables::uses(&self.settings.to_item())
    }

    /// The one site of a stage with `each`, in a text that is derived for that site.
    pub fn own_site(&self) -> Option<&str> {
        match (&self.each, &self.place) {
            (Some(_), Some(Place::Site(site))) => Some(site),
            _ => None,
        }
    }
}
