//! What every stage has, whatever its type.

use std::fmt;

use garua_record::time::{DAY, SECOND};
use serde::{Deserialize, Serialize};

use crate::form::names;
use crate::stage_keys::{GROUPING_KEYS, INPUT_KEYS, PARALLELISM_KEYS, PLACE_KEYS, is_structural};
use crate::{FromSetting, Needs, PlanError, Setting, Settings, validate_name};

/// The most instances of a stage: one for each key group.
pub const MAX_PARALLELISM: u32 = 128;

const MAX_INPUTS: usize = 256;

#[derive(Clone, Debug)]
pub struct StagePlan {
    pub name: String,
    pub role: Role,
    pub type_name: String,
    pub inputs: Vec<Input>,
    pub parallelism: Option<Parallelism>,
    pub place: Option<Place>,
    /// It runs at every site that has this label.
    pub each: Option<String>,
    pub stays_on_site: bool,
    /// It stays on its site, or reads records that do. Nothing that it holds may leave.
    pub is_confined: bool,
    /// The node on which the instances begin.
    pub start_on: Option<String>,
    pub needs: Needs,
    /// Only a sink has it.
    pub when_full: Option<WhenFull>,
    /// Only an operator has it. In microseconds.
    pub recover_within: Option<i64>,
    /// The stage's whole table.
    pub settings: Settings,
    /// No text has these two. They are set where a cluster splits an aggregate.
    pub half: Option<Half>,
    /// If it takes only some of the inputs that were written: all of them, which give it its fields.
    pub written_inputs: Option<Vec<Input>>,
}

/// A part of an aggregate that is split.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Half {
    /// It turns one site's records into totals.
    First,
    /// It merges the totals of all sites.
    Second,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Source,
    Operator,
    Sink,
}

/// What becomes of records that a sink cannot take for now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenFull {
    Block,
    Spool,
    Drop,
}

const WHEN_FULL: [(&str, WhenFull); 3] =
    [("block", WhenFull::Block), ("spool", WhenFull::Spool), ("drop", WhenFull::Drop)];

#[derive(Clone, Debug)]
pub struct Input {
    pub stage: String,
    pub port: Port,
    /// As written on this input or else on the stage, with its setting for errors.
    pub grouping: Option<(Grouping, Setting)>,
    pub setting: Setting,
}

/// One of a stage's two outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    Main,
    Rejected,
}

/// Which instances of a stage get a record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Grouping {
    Shuffle,
    All,
    Global,
    Fields(Vec<String>),
    /// An expression gives the instance's number.
    Direct(String),
    /// Records go together if an expression gives them the same value.
    Custom(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parallelism {
    pub min: u32,
    pub max: u32,
}

/// A hard constraint on where a stage's instances run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Place {
    Node(String),
    Site(String),
    Label(String),
}

impl StagePlan {
    pub(crate) fn parse(name: &str, role: Role, table: Setting) -> Result<Self, PlanError> {
        let settings: Settings = table.into_stage(name).read()?;
        validate_name(name).map_err(|cause| settings.error(cause))?;
        let example = if role == Role::Operator { "\"filter\"" } else { "\"file\"" };
        Ok(Self {
            name: name.to_owned(),
            role,
            type_name: settings.require("type", example)?,
            inputs: parse_inputs(&settings, role)?,
            parallelism: settings.get("parallelism")?,
            place: settings.get("place")?,
            each: parse_each(&settings)?,
            stays_on_site: settings.get("stay_on_site")?.unwrap_or(false),
            is_confined: false,
            start_on: settings.get("start_on")?,
            needs: settings.get("needs")?.unwrap_or_default(),
            when_full: if role == Role::Sink { settings.choose("when_full", &WHEN_FULL)? } else { None },
            recover_within: settings.duration_within("recover_within", SECOND / 2..=DAY)?.map(|time| time.0),
            settings,
            half: None,
            written_inputs: None,
        })
    }

    /// The keys that decide what its instances do, with their values in words, by name.
    pub fn own_settings(&self) -> Vec<(String, String)> {
        let is_own = |key: &str| !is_structural(key) && !["recover_within", "when_full"].contains(&key);
        let own = self.settings.entries().filter(|(key, _)| is_own(key));
        let mut own: Vec<_> = own.map(|(key, value)| (key.to_owned(), value.words())).collect();
        own.sort();
        own
    }
}

fn parse_each(settings: &Settings) -> Result<Option<String>, PlanError> {
    let each = settings.get::<Settings>("each");
    let Some(each) = each.map_err(|error| error.with_fix("write it as { label = \"shop\" }"))? else {
        return Ok(None);
    };
    if let Some(key) = ["place", "start_on"].into_iter().find(|key| settings.has(key)) {
        return Err(settings
            .error_at(key, format!("`each` and `{key}` exclude each other"))
            .with_fix("remove one"));
    }
    each.allow_only(&names(crate::stage_keys::EACH_KEYS))?;
    each.require("label", "\"shop\"").map(Some)
}

fn parse_inputs(settings: &Settings, role: Role) -> Result<Vec<Input>, PlanError> {
    if role == Role::Source {
        return match names(INPUT_KEYS).into_iter().find(|key| settings.has(key)) {
            Some(key) => Err(settings.error_at(key, "a source has no inputs").with_fix("remove the key")),
            None => Ok(Vec::new()),
        };
    }
    if settings.has("input") {
        return Err(settings.error_at("input", "unknown key").with_fix("did you mean `inputs`?"));
    }
    let listed: Vec<Setting> = settings.require("inputs", "[\"readings\"]")?;
    if !(1..=MAX_INPUTS).contains(&listed.len()) {
        return Err(settings.error_at("inputs", format!("the {role} needs from 1 to {MAX_INPUTS} inputs")));
    }
    let mut inputs: Vec<Input> = Vec::new();
    for setting in listed {
        let (name, grouping): (String, _) = if setting.is_table() {
            let table: Settings = setting.read()?;
            table.allow_only(&["from", "grouping"])?;
            (table.require("from", "\"readings\"")?, table.setting("grouping"))
        } else {
            (setting.read()?, None)
        };
        let (stage, port) =
            name.strip_suffix(".rejected").map_or((&*name, Port::Main), |stage| (stage, Port::Rejected));
        if inputs.iter().any(|input| input.stage == stage && input.port == port) {
            return Err(setting.error(format!("`{name}` is listed twice")).with_fix("remove one"));
        }
        let grouping = match grouping.or_else(|| settings.setting("grouping")) {
            Some(setting) => Some((setting.read()?, setting)),
            None => None,
        };
        inputs.push(Input { stage: stage.to_owned(), port, grouping, setting });
    }
    Ok(inputs)
}

impl FromSetting for Grouping {
    fn from_setting(setting: &Setting) -> Result<Self, PlanError> {
        if !setting.is_table() {
            return match setting.read::<String>()?.as_str() {
                "shuffle" => Ok(Self::Shuffle),
                "all" => Ok(Self::All),
                "global" => Ok(Self::Global),
                _ => Err(setting.error("unknown grouping").with_fix(
                    "use \"shuffle\", \"all\", \"global\", { fields = [...] }, { direct = \"SQL\" } or { custom = \"SQL\" }",
                )),
            };
        }
        let table: Settings = setting.read()?;
        table.allow_only(&names(GROUPING_KEYS))?;
        Ok(match table.one_of(&names(GROUPING_KEYS))? {
            ("fields", names) => Self::Fields(names.read()?),
            ("direct", sql) => Self::Direct(sql.sql()?),
            (_, sql) => Self::Custom(sql.sql()?),
        })
    }
}

impl FromSetting for Parallelism {
    fn from_setting(setting: &Setting) -> Result<Self, PlanError> {
        let count = |setting: &Setting| {
            let count = setting.read::<u64>()?;
            let valid = u32::try_from(count).ok().filter(|count| (1..=MAX_PARALLELISM).contains(count));
            valid.ok_or_else(|| setting.error(format!("{count} is not from 1 to {MAX_PARALLELISM}")))
        };
        if !setting.is_table() {
            return count(setting).map(|count| Self { min: count, max: count });
        }
        let table: Settings = setting.read()?;
        table.allow_only(&names(PARALLELISM_KEYS))?;
        let min = table.setting("min").as_ref().map_or(Ok(1), count)?;
        let max = count(&table.require("max", "8")?)?;
        if min > max {
            return Err(setting.error(format!("`min` is {min}, which is above `max`")));
        }
        Ok(Self { min, max })
    }
}

impl FromSetting for Place {
    fn from_setting(setting: &Setting) -> Result<Self, PlanError> {
        let table: Settings =
            setting.read().map_err(|error| error.with_fix("write it as { site = \"milan\" }"))?;
        table.allow_only(&names(PLACE_KEYS))?;
        Ok(match table.one_of(&names(PLACE_KEYS))? {
            ("node", name) => Self::Node(name.read()?),
            ("site", name) => Self::Site(name.read()?),
            (_, name) => Self::Label(name.read()?),
        })
    }
}

impl Place {
    pub fn admits(&self, node: &str, site: &str, labels: &[String]) -> bool {
        match self {
            Self::Node(name) => name == node,
            Self::Site(name) => name == site,
            Self::Label(name) => labels.contains(name),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(name) => write!(formatter, "node `{name}`"),
            Self::Site(name) => write!(formatter, "site `{name}`"),
            Self::Label(name) => write!(formatter, "label `{name}`"),
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Source => "source",
            Self::Operator => "operator",
            Self::Sink => "sink",
        })
    }
}
