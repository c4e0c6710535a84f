//! Settings that a flag leaves open: from `GARUA_*` variables, or else the config file.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use config::{Config, Environment, File, FileFormat, Map, Source, Value, ValueKind};
use garua_plan::{PlanText, Syntax};
use garua_record::suggest::fix_for;

use crate::failure::Failure;
use crate::plan_file;

/// One file may serve every command, so it may hold the keys of any.
const KEYS: &[&str] = &[
    "advertise",
    "allow_command",
    "allow_env",
    "allow_path",
    "api",
    "ca_file",
    "data",
    "dir",
    "disk_budget",
    "drain_deadline",
    "etcd",
    "etcd_ca_file",
    "etcd_cert_file",
    "etcd_key_file",
    "etcd_prefix",
    "gpu",
    "join",
    "label",
    "listen",
    "log",
    "log_format",
    "metered",
    "name",
    "price",
    "refuse",
    "site",
    "token",
    "token_file",
    "upload_limit",
    "var",
    "workers",
];

pub(crate) struct Settings(Map<String, Value>);

impl Settings {
    pub(crate) fn load(file: Option<PathBuf>) -> Result<Self, Failure> {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            name.into_string().ok().zip(value.into_string().ok())
        };
        let variables = Environment::with_prefix("GARUA")
            .ignore_empty(true)
            .source(Some(std::env::vars_os().filter_map(text).collect()));
        let variables = Config::builder()
            .add_source(variables)
            .build()
            .and_then(|all| all.collect())
            .map_err(Failure::usage)?;
        let file = file.or_else(|| variables.get("config").map(|path| path.to_string().into()));
        let mut values = file.as_deref().map(read_file).transpose()?.unwrap_or_default();
        values.extend(variables);
        Ok(Self(values))
    }

    pub(crate) fn pick<T: FromStr<Err: Display>>(
        &self,
        flag: Option<T>,
        key: &str,
    ) -> Result<Option<T>, Failure> {
        match (flag, self.0.get(key)) {
            (None, Some(value)) => parse(key, value).map(Some),
            (flag, _) => Ok(flag),
        }
    }

    pub(crate) fn require<T: FromStr<Err: Display>>(&self, flag: Option<T>, key: &str) -> Result<T, Failure> {
        self.pick(flag, key)?.ok_or_else(|| missing(key))
    }

    /// [`Self::pick_all`] for a flag that is needed at least once.
    pub(crate) fn require_all<T: FromStr<Err: Display>>(
        &self,
        flags: Vec<T>,
        key: &str,
    ) -> Result<Vec<T>, Failure> {
        Some(self.pick_all(flags, key)?).filter(|all| !all.is_empty()).ok_or_else(|| missing(key))
    }

    /// For a flag that can be repeated. A variable holds its values separated by commas; a file holds a list,
    /// or a table that stands for `KEY=VALUE` pairs.
    pub(crate) fn pick_all<T: FromStr<Err: Display>>(
        &self,
        flags: Vec<T>,
        key: &str,
    ) -> Result<Vec<T>, Failure> {
        let Some(value) = self.0.get(key).filter(|_| flags.is_empty()) else { return Ok(flags) };
        let items: Vec<Value> = match &value.kind {
            ValueKind::Array(items) => items.clone(),
            ValueKind::Table(pairs) => {
                pairs.iter().map(|(name, value)| format!("{name}={value}").into()).collect()
            }
            _ => value.to_string().split(',').map(|item| item.trim().into()).collect(),
        };
        items.iter().map(|item| parse(key, item)).collect()
    }
}

fn missing(key: &str) -> Failure {
    let (name, variable) = (key.replace('_', "-"), key.to_uppercase());
    Failure::usage(format!(
        "--{name} is missing; give it as a flag, as GARUA_{variable}, or as `{key}` in a --config file"
    ))
}

fn read_file(path: &Path) -> Result<Map<String, Value>, Failure> {
    let invalid = |cause: &dyn Display| Failure::usage(format!("{}: {cause}", path.display()));
    let text = PlanText::from_bytes(&plan_file::read_bounded(path)?, Syntax::Toml)
        .map_err(|_| invalid(&"a config file must be at most 1 MiB of UTF-8"))?;
    let values = File::from_str(&text.text, FileFormat::Toml).collect().map_err(|error| invalid(&error))?;
    let known = |(name, value): (String, Value)| match name.replace('-', "_") {
        key if KEYS.contains(&key.as_str()) => Ok((key, value)),
        key => Err(invalid(&format!("unknown key `{name}`; {}", fix_for(&key, KEYS.iter().copied())))),
    };
    values.into_iter().map(known).collect()
}

fn parse<T: FromStr<Err: Display>>(key: &str, value: &Value) -> Result<T, Failure> {
    let invalid = |cause: &dyn Display| {
        Failure::usage(format!("GARUA_{} or `{key}` in the config file: {cause}", key.to_uppercase()))
    };
    value.clone().into_string().map_err(|error| invalid(&error))?.parse().map_err(|error| invalid(&error))
}
