//! The settings of a source or sink that stands in no plan.

use garua_plan::form::{Kind, Need};
use garua_plan::{Fleet, Plan, PlanError, PlanText, Role, Setting, Settings, Site, StagePlan};
use garua_stage::check::{survey, with_stand_ins};
use garua_stage::{Registry, Secret, StageType};
use toml::{Table, Value};

use crate::api::SavedRole;

const NAME: &str = "saved";
/// A URL's parameter or a header with one of these in its name is taken for a secret.
const SECRET_WORDS: [&str; 7] = ["pas", "pwd", "token", "secret", "key", "auth", "sig"];

/// What two stages share if they read or write the same in the same way.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Identity {
    is_source: bool,
    type_name: String,
    settings: Vec<(String, String)>,
}

impl Identity {
    /// `None` for an operator.
    pub(super) fn of(stage: &StagePlan) -> Option<Self> {
        (stage.role != Role::Operator).then(|| Self {
            is_source: stage.role == Role::Source,
            type_name: stage.type_name.clone(),
            settings: stage.own_settings(),
        })
    }

    pub(super) fn of_saved(role: SavedRole, text: &str) -> Option<Self> {
        let (_, plan, position) = plan_around(role, text).ok()?;
        Self::of(&plan.stages[position])
    }
}

/// Refuses what is wrong in any plan, and secrets. Gives the stage's type.
pub(super) fn check(role: SavedRole, text: &str, registry: &Registry) -> Result<String, PlanError> {
    let checked = || {
        let (whole, plan, position) = plan_around(role, text)?;
        let (stage, known) = (&plan.stages[position], registry.type_of(&plan.stages[position])?);
        refuse_secrets(&stage.settings, known)?;
        for key in known.own_keys().filter(|key| key.need == Need::Required && key.only_with.is_none()) {
            stage.settings.require::<Setting>(key.name, key.example)?;
        }
        let define = |plan: &Plan| {
            let own = survey(plan, registry, &[]).into_iter().find(|it| it.name == NAME);
            let is_certain = |it: &PlanError| role == SavedRole::Source || !may_depend_on_input(it, known);
            own.and_then(|it| it.problem).filter(is_certain).map_or(Ok(()), Err)
        };
        let site = Site { name: NAME.into(), ..Site::default() };
        let defined = match Fleet::of(&whole, &plan)? {
            Some(fleet) => with_stand_ins(&fleet, &site, |it| define(&Plan::parse(&fleet.whole(it)?, None)?)),
            None => define(&plan),
        };
        // A real site's value may do where no made-up one does.
        let has_variable = |key: &String| stage.variables().iter().any(|(used_in, _)| used_in == key);
        match defined {
            Err(problem) if !problem.key.as_ref().is_some_and(has_variable) => Err(problem),
            _ => Ok(stage.type_name.clone()),
        }
    };
    // They are those of the plan around it.
    checked().map_err(|mut error| {
        if error.stage.take().is_some() {
            error.line = None;
        }
        error
    })
}

/// The smallest plan that has the stage, and its position there.
fn plan_around(role: SavedRole, text: &str) -> Result<(PlanText, Plan, usize), PlanError> {
    let mut stage: Table = text.parse().map_err(|error: toml::de::Error| {
        let mut invalid = PlanError::new(format!("invalid TOML: {}", error.message().trim()));
        let before = error.span().and_then(|span| text.get(..span.start));
        invalid.line = before.map(|before| 1 + before.matches('\n').count());
        invalid
    })?;
    if let Some(key) = ["inputs", "sources", "sinks"].into_iter().find(|key| stage.contains_key(*key)) {
        let fix = "give only the stage's own keys, with no heading and no `inputs`";
        return Err(PlanError::new(format!("a saved stage has no `{key}`")).with_fix(fix));
    }
    let table = |entries: &[(&str, Value)]| {
        Table::from_iter(entries.iter().cloned().map(|(key, it)| (key.to_owned(), it)))
    };
    // Some stages may only be next to one that runs where they do.
    let whereabouts = ["each", "place"].into_iter().filter_map(|key| Some((key, stage.get(key)?.clone())));
    let whereabouts = Vec::from_iter(whereabouts);
    let neighbour = |entries: &[(&str, Value)]| table(&[entries, &whereabouts].concat());
    let (source, sink) = match role {
        SavedRole::Source => {
            let sink = neighbour(&[("type", "stdout".into()), ("inputs", NAME.into())]);
            ((NAME, stage.into()), ("out", sink.into()))
        }
        // With no schema, it has whatever fields the sink names.
        SavedRole::Sink => {
            let source = neighbour(&[("type", "tcp".into()), ("listen", "127.0.0.1:0".into())]);
            stage.insert("inputs".into(), "in".into());
            (("in", source.into()), (NAME, stage.into()))
        }
    };
    let whole = table(&[("sources", table(&[source]).into()), ("sinks", table(&[sink]).into())]);
    let whole = PlanText::toml(whole.to_string());
    let plan = Plan::parse(&whole, Some(NAME)).map_err(|mut error| {
        error.line = None;
        error
    })?;
    Ok((whole, plan, usize::from(role == SavedRole::Sink)))
}

fn may_depend_on_input(problem: &PlanError, known: &StageType) -> bool {
    let Some(name) = &problem.key else { return !problem.cause.contains("is missing") };
    let names_fields = |kind| matches!(kind, Kind::Field | Kind::Fields | Kind::Condition);
    name == "format" && !problem.cause.starts_with("unknown")
        || known.own_keys().any(|key| key.name == name && names_fields(key.kind))
}

/// No error repeats a value.
fn refuse_secrets(settings: &Settings, known: &StageType) -> Result<(), PlanError> {
    for key in known.own_keys().filter(|key| key.kind == Kind::Secret) {
        settings.get::<Secret>(key.name)?;
    }
    let is_secret = |name: &str| SECRET_WORDS.iter().any(|word| name.to_lowercase().contains(word));
    if let Some(url) = settings.get::<String>("url")? {
        let rest = url.split_once("://").map_or(&*url, |(_, rest)| rest);
        let has_login = rest.rsplit_once('@').is_some_and(|(login, _)| login.contains(':'));
        let mut parameters = rest.split(['?', '&', ';', '/']).filter_map(|part| part.split_once('='));
        if has_login || parameters.any(|(name, _)| is_secret(name)) {
            let error = settings.error_at("url", "it seems to hold a secret, which every user could read");
            return Err(error.with_fix("name it instead, as in `password = { env = \"MY_SECRET\" }`"));
        }
    }
    for (_, header) in
        settings.get::<Settings>("headers")?.iter().flat_map(Settings::entries).filter(|it| is_secret(it.0))
    {
        header.read::<Secret>()?;
    }
    Ok(())
}
