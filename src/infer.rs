//! `garua infer`.

use std::path::Path;

use garua_connectors::{Description, TimeField, describe_file};
use garua_formats::Format;
use garua_record::suggest::printable;
use garua_record::time::{DAY, HOUR, MINUTE, SECOND, format_duration};
use garua_stage::Host;

use crate::failure::Failure;
use crate::terminal::{self, grouped};

/// A schema that would take a longer line gets a table of its own.
const MAX_LINE_CHARS: usize = 110;

#[derive(clap::Args)]
pub(crate) struct InferArguments {
    /// A file, a folder or a pattern. It is printed as it is given, and a plan's paths start at the plan's folder
    file: String,
    /// The name of the stage
    #[arg(long, default_value = "input", value_parser = parse_name)]
    name: String,
}

fn parse_name(name: &str) -> Result<String, String> {
    garua_plan::validate_name(name).map(|()| name.to_owned())
}

pub(crate) fn infer(arguments: &InferArguments) -> Result<(), Failure> {
    let host = Host::unrestricted(&std::env::current_dir().map_err(Failure::running)?);
    let description = describe_file(&arguments.file, &host).map_err(Failure::usage)?;
    terminal::print(&stage(&arguments.name, &arguments.file, &description).join("\n"))
}

fn stage(name: &str, path: &str, found: &Description) -> Vec<String> {
    let comment = |text: String| format!("# {}", printable(&text));
    let extent = if found.is_whole { "" } else { " at its start" };
    let mut lines = vec![comment(format!(
        "Records{extent}: {} read, {} rejected",
        grouped(found.records),
        grouped(found.rejected)
    ))];
    lines.extend(found.first_rejection.iter().map(|cause| comment(format!("The first is on {cause}"))));
    lines.extend([
        format!("[sources.{name}]"),
        "type = \"file\"".to_owned(),
        format!("path = {}", string(path)),
    ]);
    if Format::of_extension(Path::new(path)) != Some(found.format) {
        lines.push(format!("format = \"{}\"", found.format.name()));
    }
    for combination in &found.combine {
        let parts = Vec::from_iter(combination.parts.iter().map(|part| string(part))).join(", ");
        lines.push(format!("combine = {{ {} = [{parts}] }}", key(&combination.field)));
    }
    lines.extend(found.has_decimal_commas.then(|| "decimal = \",\"".to_owned()));
    lines.extend(found.time.iter().map(time));
    lines.extend(found.doubts.iter().cloned().map(comment));
    if !found.likely_markers.is_empty() {
        let markers = Vec::from_iter(found.likely_markers.iter().map(f64::to_string)).join(", ");
        lines.push(format!("# missing = [{markers}]    # if that stands for no reading"));
    }
    let fields: Vec<String> =
        found.schema.fields().iter().map(|it| format!("{} = \"{}\"", key(&it.name), it.kind)).collect();
    match format!("schema = {{ {} }}", fields.join(", ")) {
        inline if inline.chars().count() <= MAX_LINE_CHARS => lines.push(inline),
        _ => lines.extend([format!("\n[sources.{name}.schema]")].into_iter().chain(fields)),
    }
    lines
}

fn time(time: &TimeField) -> String {
    let mut keys = vec![format!("field = {}", string(&time.name))];
    keys.extend(time.pattern.iter().map(|pattern| format!("format = {}", string(pattern))));
    keys.extend(time.unit.map(|unit| format!("unit = \"{unit}\"")));
    if time.disorder > 0 {
        let unit = [DAY, HOUR, MINUTE].into_iter().find(|unit| time.disorder >= *unit).unwrap_or(SECOND);
        let lateness = ((time.disorder + unit - 1) / unit * unit).min(36_500 * DAY);
        keys.push(format!("lateness = \"{}\"", format_duration(lateness)));
    }
    format!("time = {{ {} }}", keys.join(", "))
}

fn key(name: &str) -> String {
    let is_bare = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    if !name.is_empty() && name.bytes().all(is_bare) { name.to_owned() } else { string(name) }
}

/// A TOML string with no control character in it.
fn string(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            _ if character.is_control() => quoted.push_str(&format!("\\u{:04X}", u32::from(character))),
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}
