//! A whole plan.

use std::fmt;

use garua_record::suggest::quote;
use garua_record::time::{DAY, MILLISECOND, SECOND};

use crate::form::{Key, Kind, names, optional};
use crate::{
    Adapt, Limits, Micros, Part, Placement, PlanError, PlanText, Role, Setting, Settings, StagePlan,
    confinement, document, order, part, share_name,
};

/// The most stages in a plan.
pub const MAX_STAGES: usize = 256;

const MAX_NAME_BYTES: usize = 63;

#[derive(Clone, Debug)]
pub struct Plan {
    pub name: String,
    pub guarantee: Guarantee,
    pub adapt: Adapt,
    pub placement: Placement,
    /// The time from one checkpoint to the next, in microseconds.
    pub checkpoint_every: i64,
    /// Whether records are dropped, rather than sources slowed, once a node's disk budget is spent.
    pub sheds: bool,
    /// How long event time waits for a region that cannot be reached, in microseconds; `None` is for ever.
    pub wait_for_sites: Option<i64>,
    pub limits: Limits,
    /// For a text that was derived from a plan with `each`.
    pub part: Option<Part>,
    /// Every stage comes after its inputs. The order depends only on the text.
    pub stages: Vec<StagePlan>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Guarantee {
    #[default]
    ExactlyOnce,
    AtLeastOnce,
    AtMostOnce,
}

const GUARANTEES: [(&str, Guarantee); 3] = [
    ("exactly-once", Guarantee::ExactlyOnce),
    ("at-least-once", Guarantee::AtLeastOnce),
    ("at-most-once", Guarantee::AtMostOnce),
];

/// The keys of a plan, beside its tables of stages.
pub const PLAN_KEYS: &[Key] = &[
    optional("name", Kind::Text, "\"my-plan\"", "By default, the file's name or the one in the URL."),
    optional("guarantee", Kind::Choice, "\"at-least-once\"", "How often each record counts, across crashes.")
        .by_default("\"exactly-once\"")
        .among(&["exactly-once", "at-least-once", "at-most-once"]),
    optional("checkpoint_every", Kind::Duration, "\"5s\"", "The time between checkpoints, from 1ms to 1d.")
        .by_default("\"1s\""),
    optional(
        "adapt",
        Kind::Bool,
        "false",
        "Whether it is moved and scaled unasked; advise only recommends that.",
    )
    .by_default("true")
    .among(&["advise"]),
    optional("placement", Kind::Choice, "\"r-storm\"", "The policy by which operators are placed.")
        .by_default("\"auto\"")
        .among(&["auto", "rizou", "pietzuch", "r-storm", "round-robin"])
        .with_keys(crate::placement::KEYS),
    optional(
        "when_full",
        Kind::Choice,
        "\"drop\"",
        "Whether sources wait or records are dropped once a node's disk budget is spent.",
    )
    .by_default("\"block\"")
    .among(&["block", "drop"]),
    optional(
        "wait_for_sites",
        Kind::Duration,
        "\"5m\"",
        "How long event time waits for a site that is cut off; by default for ever.",
    ),
    optional("limits", Kind::Table, "{ cpu = 0.5 }", "The most that it takes of any one node.")
        .with_keys(crate::limits::KEYS),
];

pub(crate) const SECTIONS: [(&str, Role); 3] =
    [("sources", Role::Source), ("operators", Role::Operator), ("sinks", Role::Sink)];

impl Plan {
    /// `default_name` names a plan whose text does not.
    pub fn parse(text: &PlanText, default_name: Option<&str>) -> Result<Self, PlanError> {
        let mut document = document::parse(text)?;
        let part = Part::take_from(&mut document)?;
        let top: Settings = Setting::root(document).read()?;
        top.allow_only(&[&names(PLAN_KEYS)[..], &SECTIONS.map(|(section, _)| section)].concat())?;
        let name = match default_name.filter(|name| !top.has("name") && validate_name(name).is_ok()) {
            Some(name) => name.to_owned(),
            None => top.require("name", "\"my-plan\"")?,
        };
        validate_name(&name).map_err(|cause| top.error_at("name", cause))?;

        let mut stages = order::inputs_first(parse_stages(&top)?)?;
        confinement::confine(&mut stages)?;
        match &part {
            Some(part) => part.bind(&mut stages),
            None => part::check_written(&stages)?,
        }
        for (section, role) in [SECTIONS[0], SECTIONS[2]] {
            if !stages.iter().any(|stage| stage.role == role) {
                return Err(top
                    .error(format!("the plan has no {role}"))
                    .with_fix(format!("add a [{section}.NAME] table")));
            }
        }
        let Micros(checkpoint_every) =
            top.duration_within("checkpoint_every", MILLISECOND..=DAY)?.unwrap_or(Micros(SECOND));
        let wait_for_sites = top.duration_within("wait_for_sites", SECOND..=365 * DAY)?.map(|wait| wait.0);
        Ok(Self {
            name: if let Some(Part::Share(site)) = &part { share_name(&name, site) } else { name },
            part,
            limits: top.get("limits")?.unwrap_or_default(),
            checkpoint_every,
            wait_for_sites,
            sheds: top.choose("when_full", &[("block", false), ("drop", true)])?.unwrap_or(false),
            guarantee: top.choose("guarantee", &GUARANTEES)?.unwrap_or_default(),
            adapt: top.get("adapt")?.unwrap_or_default(),
            placement: top.get("placement")?.unwrap_or_default(),
            stages,
        })
    }

    /// The position of a stage in [`Plan::stages`].
    pub fn position(&self, stage: &str) -> Option<usize> {
        self.stages.iter().position(|candidate| candidate.name == stage)
    }
}

fn parse_stages(top: &Settings) -> Result<Vec<StagePlan>, PlanError> {
    let mut stages: Vec<StagePlan> = Vec::new();
    for (section, role) in SECTIONS {
        let Some(tables) = top.get::<Settings>(section)? else { continue };
        for (name, table) in tables.entries() {
            if stages.len() == MAX_STAGES {
                return Err(table.error(format!("the plan has more than the limit of {MAX_STAGES} stages")));
            }
            if !table.is_table() {
                return Err(table
                    .error("a stage must be a table with a name")
                    .with_fix(format!("begin it with [{section}.NAME]")));
            }
            let stage = StagePlan::parse(name, role, table)?;
            if let Some(other) = stages.iter().find(|other| other.name == name) {
                return Err(stage
                    .settings
                    .error(format!("the {} above has this name too", other.role))
                    .with_fix("rename one"));
            }
            stages.push(stage);
        }
    }
    Ok(stages)
}

/// Checks the name of a plan or a stage. Such names go into URLs, logs and file names as they are.
pub fn validate_name(name: &str) -> Result<(), String> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    match (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(allowed) {
        true => Ok(()),
        false => {
            Err(format!("the name {} is not 1 to {MAX_NAME_BYTES} letters, digits, `-` and `_`", quote(name)))
        }
    }
}

impl fmt::Display for Guarantee {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(GUARANTEES[*self as usize].0)
    }
}
