//! What the stages say of their keys, held against what they do with them.

use garua_plan::form::{Key, Kind, Need};
use garua_plan::{PLAN_KEYS, Plan, PlanError, PlanText, Role};
use garua_stage::{Registry, StageType, check};

type Table = Vec<(&'static str, String)>;

const INPUTS: &str = r#"
[sources.readings]
type = "tcp"
listen = "127.0.0.1:0"
schema = { ts = "timestamp", sensor = "text", temp = "float", id = "int", n = "int", readings = "json" }
[sources.others]
type = "tcp"
listen = "127.0.0.1:1"
schema = { sensor = "text", room = "text" }
[sources.camera]
type = "video"
path = "door.mjpeg"
[operators.masks]
type = "background"
inputs = "camera"
[operators.boxes]
type = "blobs"
inputs = "masks"
keep = "frame"
[sinks.end]
type = "stdout"
inputs = "others"
"#;

pub(crate) fn registry() -> Registry {
    let types = [
        garua_connectors::STAGE_TYPES,
        #[cfg(feature = "kafka")]
        garua_kafka::STAGE_TYPES,
        garua_multilang::STAGE_TYPES,
        garua_operators::STAGE_TYPES,
        garua_sampling::STAGE_TYPES,
        garua_services::STAGE_TYPES,
        garua_streams::STAGE_TYPES,
        garua_video::STAGE_TYPES,
    ];
    Registry::new(types.concat())
}

fn checked(text: String) -> Result<(), PlanError> {
    check::check(&Plan::parse(&PlanText::toml(text), Some("p"))?, &registry(), &[], 1).map(drop)
}

fn lines(table: &Table) -> Vec<String> {
    table.iter().map(|(key, value)| format!("{key} = {value}")).collect()
}

fn check_stage(stage: &StageType, table: &Table) -> Result<(), PlanError> {
    let mut table = table.clone();
    let inputs = match stage.name {
        "join" => r#"["readings", "others"]"#,
        "resize" | "background" | "morphology" | "blobs" | "images" => "'masks'",
        "tracks" | "keypoints" | "snapshots" | "clips" => "'boxes'",
        _ => "'readings'",
    };
    table.extend((stage.role() != Role::Source).then(|| ("inputs", inputs.to_owned())));
    let (role, name) = (stage.role(), stage.name);
    checked(format!("{INPUTS}[{role}s.it]\ntype = '{name}'\n{}", lines(&table).join("\n")))
}

fn value_of<'t>(table: &'t Table, name: &str) -> Option<&'t str> {
    table.iter().find(|(key, _)| *key == name).map(|(_, value)| value.trim_matches('"'))
}

fn applies(key: &Key, table: &Table) -> bool {
    key.only_with.is_none_or(|(other, words)| {
        value_of(table, other).is_some_and(|value| words.is_empty() || words.contains(&value))
    })
}

/// `table`, with the examples of what its keys go with, and then of what is still required.
fn completed(keys: &[Key], mut table: Table) -> Table {
    let find = |name: &str| keys.iter().find(|key| key.name == name);
    let mut at = 0;
    while let Some((name, _)) = table.get(at) {
        if let Some((other, words)) = find(name).and_then(|key| key.only_with)
            && value_of(&table, other).is_none()
        {
            let example = find(other).expect("it goes with a key of its table").example.to_owned();
            table.push((other, words.first().map_or(example, |word| format!("{word:?}"))));
        }
        at += 1;
    }
    for key in keys.iter().filter(|key| key.need != Need::Optional) {
        let has_alternative = table.iter().any(|(name, _)| find(name).is_some_and(|it| it.need == key.need));
        let is_settled = key.need == Need::Alternative && has_alternative;
        if !is_settled && applies(key, &table) && value_of(&table, key.name).is_none() {
            table.push((key.name, key.example.to_owned()));
        }
    }
    table
}

/// All that `key` says it takes.
fn values(key: &Key) -> Vec<String> {
    let mut all = Vec::from_iter([key.example].into_iter().chain(key.default).map(String::from));
    all.extend(key.choices.iter().map(|choice| format!("{choice:?}")));
    for inner in key.keys {
        let tables = values(inner).into_iter().map(|value| completed(key.keys, vec![(inner.name, value)]));
        all.extend(tables.map(|table| format!("{{ {} }}", lines(&table).join(", "))));
    }
    all
}

/// What a key needs that only its help tells.
fn company(stage: &StageType, key: &str, value: &str) -> Table {
    let schema = ("schema", "{ ts = 'timestamp', sensor = 'text', temp = 'float' }");
    let company = match (stage.name, key, value.trim_matches('"')) {
        ("stdin" | "tcp", "delimiter" | "header" | "skip_lines" | "decimal" | "combine", _) => {
            vec![("format", "'csv'")]
        }
        ("stdout" | "tcp" | "file", "escape_formulas", _) => vec![("format", "'csv'")],
        ("mqtt" | "kafka" | "http", "format", "csv") if stage.role() == Role::Source => vec![schema],
        ("mqtt" | "kafka" | "http", "header", _) => vec![schema],
        ("kafka", "user", _) => vec![("password", "{ env = 'A' }")],
        ("kafka", "sasl", _) => vec![("password", "{ env = 'A' }")],
        ("mqtt" | "kafka" | "http", "password", _) => vec![("user", "'me'")],
        ("video", "timeout", _) => vec![("path", "'/dev/video0'")],
        ("sample", "method", "stratified") => vec![("key", "'sensor'")],
        ("sample", "share", _) => vec![("method", "\"hash\"")],
        ("sample", "size" | "zone", _) => vec![("method", "\"reservoir\"")],
        _ => Vec::new(),
    };
    company.into_iter().map(|(key, value)| (key, value.to_owned())).collect()
}

#[test]
fn every_example_default_and_choice_is_accepted() {
    let (mut faults, mut tried) = (Vec::new(), 0);
    for stage in registry().types() {
        let keys = Vec::from_iter(stage.own_keys().copied());
        for key in &keys {
            for value in values(key) {
                let table = [company(stage, key.name, &value), vec![(key.name, value)]].concat();
                let table = completed(&keys, table);
                let outcome = check_stage(stage, &table).err();
                // The test's records have several fields, and a line of text holds one.
                let fault = outcome.filter(|error| !error.cause.contains("one field"));
                faults.extend(fault.map(|error| format!("{} {:?}: {error}", stage.name, lines(&table))));
                tried += 1;
            }
        }
    }
    assert!(faults.is_empty() && tried > 400, "of {tried}:\n{}", faults.join("\n"));
}

#[test]
fn what_is_required_or_misshapen_is_refused() {
    for stage in registry().types() {
        let keys = Vec::from_iter(stage.own_keys().copied());
        assert!(stage.summary.ends_with('.') && !stage.summary.contains('\n'), "{}", stage.name);
        for key in &keys {
            let (place, example) = (format!("{} {}", stage.name, key.name), key.example.to_owned());
            assert_eq!(keys.iter().filter(|other| other.name == key.name).count(), 1, "{place}");
            assert!(key.kind != Kind::Choice || key.choices.len() > 1, "{place}");
            let mut table =
                completed(&keys, [company(stage, key.name, ""), vec![(key.name, example)]].concat());
            table.retain(|(name, _)| *name != key.name);
            if key.need != Need::Optional {
                assert!(check_stage(stage, &table).is_err(), "{place} may be left out");
            }
            // No key takes this, so one that is passed over is not read at all.
            table.push((key.name, "[[{ a = 1 }]]".to_owned()));
            assert!(check_stage(stage, &table).is_err(), "{place} is not read");
        }
    }
}

#[test]
fn the_keys_of_plans_and_roles_are_accepted_too() {
    for key in PLAN_KEYS {
        values(key).iter().for_each(|value| checked(format!("{} = {value}\n{INPUTS}", key.name)).unwrap());
    }
    let stages = [
        (Role::Source, "sources", "type = 'generator'"),
        (Role::Operator, "operators", "type = 'filter'\nwhere = 'true'\ninputs = 'readings'"),
        (Role::Sink, "sinks", "type = 'stdout'\ninputs = 'readings'"),
    ];
    for (role, section, stage) in stages {
        for key in role.keys().filter(|key| !["type", "inputs"].contains(&key.name)) {
            let with_state = "type = 'deduplicate'\nkey = 'id'\ninputs = 'readings'";
            let stage = if key.name == "recover_within" { with_state } else { stage };
            let place = if key.name == "stay_on_site" { "place.site = 'milan'" } else { "" };
            for value in values(key) {
                checked(format!("{INPUTS}[{section}.it]\n{stage}\n{place}\n{} = {value}", key.name)).unwrap();
            }
        }
    }
}
