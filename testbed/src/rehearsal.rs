//! A user's plan as the testbed runs it: once on the cluster, and once in one process for comparison.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use garua_plan::{Plan, PlanText, Role, StagePlan, Syntax};
use serde_json::{Value, json};

use crate::cluster::process::{Arguments, Process};
use crate::error::{Error, Result};
use crate::stop::Stop;

const OUTPUT: &str = "output";
const REFERENCE: &str = "reference";

/// The keys of a stage, beside `path`, that name a file.
const NAMED_FILES: [&str; 5] = ["/password/file", "/token/file", "/tls/ca", "/tls/cert", "/tls/key"];

pub struct Rehearsal {
    pub(crate) plan: Plan,
    /// Where its sources' relative paths start, as under `garua run`.
    pub(crate) folder: PathBuf,
    tree: Value,
}

impl Rehearsal {
    /// `plan` was parsed from `text`, which lies in `folder`.
    pub fn new(text: &PlanText, plan: Plan, folder: &Path) -> Result<Self> {
        let tree = match text.syntax {
            Syntax::Toml => text
                .text
                .parse()
                .map(|table| to_json(toml::Value::Table(table)))
                .map_err(|e: toml::de::Error| e.to_string()),
            Syntax::Json => serde_json::from_str(&text.text).map_err(|error| error.to_string()),
        };
        let folder = Path::new(".").join(folder).canonicalize().map_err(Error::file("find", folder))?;
        Ok(Self { plan, folder, tree: tree.map_err(Error::Invalid)? })
    }

    /// The plan for the cluster whose work folder is `work`.
    pub(crate) fn for_cluster(&self, work: &Path) -> PlanText {
        PlanText { syntax: Syntax::Json, text: self.writing_to(&work.join(OUTPUT)).to_string() }
    }

    /// The file that a sink writes on the cluster, if it writes one.
    pub(crate) fn output(&self, work: &Path, sink: &str) -> Option<PathBuf> {
        self.sink_file(&work.join(OUTPUT), self.stage(sink)?)
    }

    /// The file that a sink writes in [`Self::run_reference`].
    pub fn reference(&self, work: &Path, sink: &str) -> Option<PathBuf> {
        self.sink_file(&work.join(REFERENCE), self.stage(sink)?)
    }

    /// Runs the plan with `garua run`, at full speed, and with no sinks but its files.
    pub fn run_reference(&self, work: &Path, timeout: Duration, stop: &Stop) -> Result<()> {
        let folder = work.join(REFERENCE);
        let mut tree = self.writing_to(&folder);
        for stage in &self.plan.stages {
            let Some(table) = tree[section(stage)][&stage.name].as_object_mut() else { continue };
            if stage.role == Role::Source {
                table.shift_remove("rate");
            } else if stage.role == Role::Sink && file_path(stage).is_none() {
                table.retain(|key, _| key == "inputs");
                table.extend([("type".to_owned(), json!("file")), ("path".to_owned(), json!("/dev/null"))]);
            }
        }
        let path = folder.join(format!("{}.json", self.plan.name));
        fs::create_dir_all(&folder)
            .and_then(|()| fs::write(&path, tree.to_string()))
            .map_err(Error::file("write", &path))?;
        let arguments = Arguments::new(["run".as_ref(), path.as_os_str()]);
        let mut process = Process::start(None, &[], arguments, &path.with_extension("log"))?;
        let started = Instant::now();
        stop.wait_for(|| match process.exit_status() {
            Some(status) if status.success() => Ok(Some(())),
            Some(_) => Err(Error::Failed(format!("`garua run` {}", process.ending().unwrap_or_default()))),
            None if started.elapsed() > timeout => {
                Err(Error::Failed(format!("`garua run` took more than {timeout:?}")))
            }
            None => Ok(None),
        })
    }

    /// The folders outside its own that its sources read.
    pub(crate) fn other_folders(&self) -> impl Iterator<Item = PathBuf> {
        let paths = self.plan.stages.iter().filter(|stage| stage.role == Role::Source).filter_map(file_path);
        let nearest = |path: String| {
            let whole = self.folder.join(path);
            whole
                .canonicalize()
                .unwrap_or(whole)
                .ancestors()
                .find(|folder| folder.is_dir())
                .map(Path::to_owned)
        };
        paths.filter_map(nearest)
    }

    pub(crate) fn stage(&self, name: &str) -> Option<&StagePlan> {
        self.plan.stages.iter().find(|stage| stage.name == name)
    }

    /// Sinks append, so each run gets files of its own. A device such as `/dev/null` is left as it is.
    pub(crate) fn sink_file(&self, folder: &Path, stage: &StagePlan) -> Option<PathBuf> {
        let path = file_path(stage).filter(|path| stage.role == Role::Sink && !path.starts_with("/dev/"))?;
        let extension = Path::new(&path).extension().unwrap_or_default();
        Some(folder.join(&self.plan.name).join(&stage.name).with_extension(extension))
    }

    fn writing_to(&self, folder: &Path) -> Value {
        let mut tree = self.tree.clone();
        tree["name"] = json!(self.plan.name);
        for stage in &self.plan.stages {
            let path = match stage.role {
                Role::Source => file_path(stage).map(|path| self.folder.join(path)),
                _ => self.sink_file(folder, stage),
            };
            let table = &mut tree[section(stage)][&stage.name];
            for pointer in NAMED_FILES
                .iter()
                .flat_map(|key| [(*key).to_owned(), format!("/from{key}")])
                .chain(["/from/path".to_owned()])
            {
                if let Some(file) = table.pointer_mut(&pointer) {
                    *file = json!(self.folder.join(file.as_str().unwrap_or_default()).to_string_lossy());
                }
            }
            if let Some(path) = path {
                table["path"] = json!(path.to_string_lossy());
            }
        }
        tree
    }
}

fn section(stage: &StagePlan) -> String {
    format!("{}s", stage.role)
}

fn file_path(stage: &StagePlan) -> Option<String> {
    stage
        .settings
        .get("path")
        .ok()
        .flatten()
        .filter(|_| ["file", "video"].contains(&stage.type_name.as_str()))
}

/// Its depth is that of a plan, which is limited.
fn to_json(value: toml::Value) -> Value {
    match value {
        toml::Value::Datetime(time) => json!(time.to_string()),
        toml::Value::Array(items) => items.into_iter().map(to_json).collect(),
        toml::Value::Table(table) => table.into_iter().map(|(key, value)| (key, to_json(value))).collect(),
        plain => json!(plain),
    }
}
