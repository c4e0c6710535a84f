//! A plan with files in place of its sources and sinks.

use std::path::{Path, PathBuf};

use garua_formats::Format;
use garua_plan::{Plan, PlanError, PlanText, Role, Setting, Settings, StagePlan, Syntax};
use garua_record::suggest::fix_for;
use garua_stage::{Graph, Registry, check};
use serde_json::{Map, Value, json};

use super::{Binding, TestArguments};
use crate::failure::Failure;
use crate::plan_file::{self, CheckedPlan};

/// They say how a source's bytes are read, and so hold for a file of the same format.
const READING_KEYS: [&str; 8] =
    ["format", "encoding", "delimiter", "header", "skip_lines", "decimal", "missing", "combine"];
/// Of a plan's tables, which nest less deeply. A lone value reads as a list of itself, without end.
const MAX_DEPTH: usize = 32;

pub(super) fn output_of(outputs: &Path, sink: &str) -> PathBuf {
    outputs.join(format!("{sink}.jsonl"))
}

/// The sinks that have expected rows write to `outputs`, and the others nowhere.
pub(super) fn check_with_files(
    arguments: &TestArguments,
    outputs: &Path,
    registry: &Registry,
) -> Result<CheckedPlan, Failure> {
    let (path, (_, written)) = (&arguments.plan, plan_file::read(&arguments.plan)?);
    check_names("--input", &arguments.input, Role::Source, &written)?;
    check_names("--expect", &arguments.expect, Role::Sink, &written)?;
    let invalid = |error: PlanError| plan_file::invalid(path, &error);
    // It is checked as far as that can be without its peers. That fails if it needs a sample of its records.
    let graph = check::check(&written, registry, &[], 1).ok();
    let mut tree = json!({ "name": written.name });
    for stage in &written.stages {
        registry.type_of(stage).map_err(invalid)?;
        let bound = |bindings: &[Binding]| {
            bindings.iter().find(|it| it.stage == stage.name).map(|it| it.path.clone())
        };
        let mut table = match stage.role {
            Role::Source => source(stage, bound(&arguments.input), graph.as_ref())?,
            Role::Operator => table_of(&stage.settings, 0),
            Role::Sink => sink(stage, bound(&arguments.expect).map(|_| output_of(outputs, &stage.name))),
        };
        // A source then gives its `site` field, and a sink may read what stays on a site.
        let kept = ["each", "place"]
            .into_iter()
            .filter_map(|key| Some((key.to_owned(), stage.settings.setting(key)?.json())));
        table.extend(kept);
        tree[format!("{}s", stage.role)][&stage.name] = Value::Object(table);
    }
    let text = PlanText { syntax: Syntax::Json, text: tree.to_string() };
    let as_written = |error| invalid(at_written_line(error, &written));
    let plan = Plan::parse(&text, None).map_err(as_written)?;
    let checked =
        plan_file::check_in(plan_file::host_of(path)?, (text, plan), registry, 1, &arguments.flags.site)
            .map_err(as_written)?;
    checked.obstacles.first().cloned().map_or(Ok(checked), |obstacle| Err(as_written(obstacle)))
}

fn check_names(flag: &str, bindings: &[Binding], role: Role, plan: &Plan) -> Result<(), Failure> {
    let names = || plan.stages.iter().filter(|stage| stage.role == role).map(|stage| stage.name.as_str());
    for (at, Binding { stage, .. }) in bindings.iter().enumerate() {
        if !names().any(|name| name == stage) {
            return Err(Failure::usage(format!(
                "{flag}: the plan has no {role} `{stage}`; {}",
                fix_for(stage, names())
            )));
        }
        if bindings[..at].iter().any(|earlier| earlier.stage == *stage) {
            return Err(Failure::usage(format!("{flag} names `{stage}` twice")));
        }
    }
    Ok(())
}

fn source(
    stage: &StagePlan,
    input: Option<String>,
    graph: Option<&Graph>,
) -> Result<Map<String, Value>, Failure> {
    let mut table = table_of(&stage.settings, 0);
    let kind = stage.type_name.as_str();
    let Some(input) = input else {
        table.retain(|key, _| !["rate", "follow", "last_line_after"].contains(&key.as_str()));
        let ends = kind == "file"
            || kind == "generator" && table.contains_key("count")
            || kind == "video" && table.contains_key("path");
        let unfed = || {
            Failure::usage(format!(
                "the source `{0}` needs a file in its place; add --input {0}=FILE",
                stage.name
            ))
        };
        return ends.then_some(table).ok_or_else(unfed);
    };
    if kind == "video" {
        table.retain(|key, _| !["rate", "url", "user", "password"].contains(&key.as_str()));
        table.insert("path".to_owned(), json!(input));
        return Ok(table);
    }
    let own_path = Path::new(table.get("path").and_then(Value::as_str).unwrap_or_default());
    let declared = Format::ALL.into_iter().find(|format| table.get("format") == Some(&json!(format.name())));
    let own_format = declared.or(Format::of_extension(own_path));
    let is_alike = match Format::of_extension(Path::new(&input)) {
        None | Some(Format::Text) => true,
        given => given == own_format || own_path.extension() == Path::new(&input).extension(),
    };
    table.retain(|key, _| {
        ["schema", "time"].contains(&key.as_str()) || is_alike && READING_KEYS.contains(&key.as_str())
    });
    if is_alike {
        table.shift_remove("format");
        table.extend(own_format.map(|format| ("format".to_owned(), json!(format.name()))));
    }
    // A source may add fields to those that it declares, such as a message's topic.
    let fields = graph.and_then(|graph| graph.stages.iter().find(|it| it.name == stage.name)?.output());
    let is_read_as_written = is_alike && kind == "file";
    if let Some(fields) = fields.filter(|fields| !fields.is_open() && !is_read_as_written) {
        let types = fields.fields().iter().map(|field| (field.name.as_str(), field.kind.name()));
        table.insert("schema".to_owned(), types.collect());
    }
    table.extend([("type".to_owned(), json!("file")), ("path".to_owned(), json!(input))]);
    Ok(table)
}

fn sink(stage: &StagePlan, output: Option<PathBuf>) -> Map<String, Value> {
    let mut table = table_of(&stage.settings, 0);
    table.retain(|key, _| key == "inputs");
    let path = output.unwrap_or_else(|| "/dev/null".into());
    table.extend([("type".to_owned(), json!("file")), ("path".to_owned(), json!(path.to_string_lossy()))]);
    table
}

fn table_of(settings: &Settings, depth: usize) -> Map<String, Value> {
    settings.entries().map(|(key, setting)| (key.to_owned(), value_of(&setting, depth + 1))).collect()
}

fn value_of(setting: &Setting, depth: usize) -> Value {
    if let Ok(table) = setting.read::<Settings>() {
        return Value::Object(table_of(&table, depth));
    }
    let scalar = setting.read::<String>().ok().map(Value::from).or_else(|| setting.literal()?.parse().ok());
    let list = || setting.read::<Vec<Setting>>().ok().filter(|_| depth < MAX_DEPTH);
    scalar
        .or_else(|| Some(list()?.iter().map(|item| value_of(item, depth + 1)).collect()))
        .unwrap_or_default()
}

/// An error in the rewritten plan, at the line of the plan that the user has.
fn at_written_line(mut error: PlanError, written: &Plan) -> PlanError {
    let stage = written.stages.iter().find(|stage| error.stage.as_ref() == Some(&stage.name));
    let key = error.key.as_deref().and_then(|key| key.split('.').next()).unwrap_or_default();
    let line = stage.and_then(|stage| stage.settings.error_at(key, "").line);
    error.line = line;
    error
}
