//! The `file` source. Each file is a partition.

mod bookmark;
mod buffer;
mod listing;
mod reader;
mod sample;

use std::path::Path;

use garua_formats::{CsvColumns, Format, ReadOptions};
use garua_plan::{PlanError, Settings};
use garua_record::Schema;
use garua_record::suggest::{fix_for, printable, quote};
use garua_record::time::TimeFormat;
use garua_stage::{Define, Facts, Host, SourceDefinition, SourceSetup, StageError, StageType, Timing};

use crate::format_keys::{declared_format, framing, is_tsv, read_options, read_schema, with_format_keys};
use listing::Problem;
use reader::FileReader;

pub(crate) const TYPE: StageType = StageType {
    name: "file",
    keys: with_format_keys!["path"],
    define: Define::Source(define),
    inspect: Some(inspect),
};

/// The real paths of the files that a stage's `path` names, in reading order: at least one.
pub fn list_files(settings: &Settings, host: &Host) -> Result<Vec<String>, PlanError> {
    let at_path = |(cause, fix): Problem| settings.error_at("path", cause).with_fix(fix);
    listing::list(&read_path(settings)?, host).map_err(at_path)
}

fn inspect(settings: &Settings, host: &Host) -> Result<Facts, PlanError> {
    let (path, files) = (read_path(settings)?, list_files(settings, host)?);
    let options = options_for(settings, &path, &files, &Timing::from_settings(settings)?.format)?;
    if let Some(declared) = SourceSetup::declared_schema(settings)? {
        let headers =
            sample::headers(&files, &options, &declared).map_err(|cause| settings.error_at("path", cause))?;
        check_declared(settings, &declared, &headers)?;
        return Ok(Facts { files, ..Facts::default() });
    }
    let sampled = sample::schema(&files, &options).map_err(|cause| settings.error_at("path", cause))?;
    Ok(Facts { files, sampled, ..Facts::default() })
}

/// A field that no header has would be null for ever.
fn check_declared(settings: &Settings, declared: &Schema, headers: &[CsvColumns]) -> Result<(), PlanError> {
    let Some(first) = headers.first() else { return Ok(()) };
    let is_filled = |position: &usize| headers.iter().any(|header| header.filled.contains(position));
    let Some((_, name)) = declared.names().enumerate().find(|(position, _)| !is_filled(position)) else {
        return Ok(());
    };
    let fix = match first.unused.is_empty() {
        true => "remove it from `schema`".to_owned(),
        false => printable(&fix_for(name, first.unused.iter().map(String::as_str))),
    };
    let table: Settings = settings.require("schema", "")?;
    Err(table.error_at(name, format!("the CSV header has no column `{name}`")).with_fix(fix))
}

fn define(setup: &SourceSetup<'_>) -> Result<SourceDefinition, PlanError> {
    let (settings, time) = (setup.settings.clone(), setup.timing.format.clone());
    let (path, inspected) = (read_path(&settings)?, setup.facts.files.clone());
    let options = options_for(&settings, &path, &inspected, &time)?;
    let schema = read_schema(setup, &options)?;
    Ok(SourceDefinition {
        schema: schema.clone(),
        replayable: true,
        is_fleeting: false,
        rereads: false,
        acknowledges: false,
        caveat: None,
        // Several files are read in turns whose lengths depend on the pace.
        repeats: inspected.len() == 1,
        single: None,
        tied: None,
        origin: format!("file {path:?} as {}", framing(&options)),
        endpoint: None,
        adapt: None,
        open: Box::new(move |opening| {
            let listed;
            let files = if inspected.is_empty() {
                listed = listing::list(&path, opening.host).map_err(stage_error)?;
                &listed
            } else {
                &inspected
            };
            let options =
                options_for(&settings, &path, files, &time).map_err(|error| StageError(error.to_string()))?;
            Ok(Box::new(FileReader::open(files, options, schema.clone(), opening)?))
        }),
    })
}

fn stage_error((cause, fix): Problem) -> StageError {
    StageError(format!("{cause}; {fix}"))
}

fn read_path(settings: &Settings) -> Result<String, PlanError> {
    let path: String = settings.require("path", "\"readings.jsonl\"")?;
    if path.is_empty() {
        return Err(settings.error_at("path", "it is empty").with_fix("name a file, a folder or a pattern"));
    }
    Ok(path)
}

fn options_for(
    settings: &Settings,
    path: &str,
    files: &[String],
    time: &TimeFormat,
) -> Result<ReadOptions, PlanError> {
    let format = match declared_format(settings)?.or(Format::of_extension(Path::new(path))) {
        Some(format) => format,
        None => format_of_files(settings, files)?,
    };
    let tabs =
        is_tsv(Path::new(path)) || !files.is_empty() && files.iter().all(|file| is_tsv(Path::new(file)));
    read_options(settings, format, tabs, time)
}

fn format_of_files(settings: &Settings, files: &[String]) -> Result<Format, PlanError> {
    // The files are on another machine. Until they are listed, the plan may use any format's keys.
    let Some(first) = files.first() else { return Ok(Format::Csv) };
    let error = |cause: String| {
        let fix =
            "set `format` to \"json\", \"csv\" or \"text\", or choose files with a pattern like \"*.csv\"";
        settings.error_at("path", cause).with_fix(fix)
    };
    let name = |file: &str| quote(file.rsplit('/').next().unwrap_or(file));
    let format_of = |file: &str| {
        let unknown = || error(format!("the extension of {} does not tell its format", name(file)));
        Format::of_extension(Path::new(file)).ok_or_else(unknown)
    };
    let format = format_of(first)?;
    for file in files {
        if format_of(file)? != format {
            return Err(error(format!("{} and {} have different formats", name(first), name(file))));
        }
    }
    Ok(format)
}
