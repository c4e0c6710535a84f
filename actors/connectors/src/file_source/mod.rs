//! The `file` source. Each file is a partition.

mod bookmark;
mod buffer;
mod content;
mod decimal_marks;
mod describe;
mod follow;
mod listing;
mod reader;
mod sample;
mod scan;
mod times;
mod widening;

use std::path::Path;

use garua_formats::{CsvColumns, Format, loosely};
use garua_plan::form::{Kind, optional, required};
use garua_plan::{PlanError, Settings};
use garua_record::suggest::{closest, fix_for, printable, quote};
use garua_record::time::TimeFormat;
use garua_record::{Field, FieldType, Schema};
use garua_stage::{
    Define, Facts, Host, Opening, Source, SourceDefinition, SourceSetup, StageError, StageType, Timing,
};

use crate::dialect::Dialect;
use crate::format_keys::{
    ENCODING, READING_KEYS, add_combined, declared_format, is_tsv, read_options, read_schema,
};
pub use describe::{Description, FileTable, TimeField, describe_file};
use follow::Follower;
use listing::Problem;
pub(crate) use listing::{FIX_BACKSLASHES, with_slashes};
use reader::FileReader;
use times::Look;

pub(crate) const TYPE: StageType = StageType {
    name: "file",
    summary: "Reads files to their end, or follows them as they grow.",
    keys: &[
        &[
            required(
                "path",
                Kind::Path,
                "\"readings.csv\"",
                "A file, a folder, or a pattern such as logs/*.csv.",
            ),
            optional(
                "follow",
                Kind::Bool,
                "true",
                "Whether it waits for more lines and files, and never ends.",
            )
            .by_default("false"),
            optional(
                "last_line_after",
                Kind::Duration,
                "\"10s\"",
                "How long a followed file is quiet before its last line needs no line break.",
            )
            .only_with("follow", &[]),
        ],
        READING_KEYS,
        &[ENCODING],
    ],
    define: Define::Source(define),
    inspect: Some(inspect),
};

/// The real paths of the files that a stage's `path` names, in reading order: at least one.
pub fn list_files(settings: &Settings, host: &Host) -> Result<Vec<String>, PlanError> {
    let at_path = |(cause, fix): Problem| settings.error_at("path", cause).with_fix(fix);
    listing::list(&read_path(settings)?, host).map_err(at_path)
}

fn inspect(settings: &Settings, host: &Host) -> Result<Facts, PlanError> {
    let (path, timing) = (read_path(settings)?, Timing::from_settings(settings)?);
    let at_path = |(cause, fix): Problem| settings.error_at("path", cause).with_fix(fix);
    let follows = follows(settings)?;
    let files = if follows { listing::list_present(&path, host) } else { listing::list(&path, host) };
    let files = files.map_err(at_path)?;
    let dialect = dialect_for(settings, &path, &files, &timing.format)?;
    let in_files = |cause| settings.error_at("path", cause);
    let (mut schema, sampled) = match SourceSetup::declared_schema(settings)? {
        Some(declared) => {
            check_declared(
                settings,
                &declared,
                &sample::headers(&files, &dialect, &declared).map_err(in_files)?,
            )?;
            warn_of_misspellings(&declared, &sample::first_json_fields(&files, &dialect).unwrap_or_default());
            (declared, None)
        }
        None => {
            let time_field = timing.event_time.as_ref().map(|time| &*time.field);
            let sampled = sample::schema(&files, &dialect, time_field).map_err(in_files)?;
            (sampled.clone().unwrap_or_default(), sampled)
        }
    };
    add_combined(&mut schema, &dialect.options);
    decimal_marks::refuse_late_commas(&files, &dialect, &schema).map_err(in_files)?;
    if let Some(time) = &timing.event_time {
        check_combined(settings, &dialect, &schema, &time.field)?;
        // A number is a time there, whatever its type.
        if schema
            .index_of(&time.field)
            .is_some_and(|at| matches!(schema.fields()[at].kind, FieldType::Int | FieldType::Float))
        {
            schema.set(Field::new(&time.field, FieldType::Timestamp));
        }
    }
    times::pattern_of(&files, &dialect, &schema).map_err(|ambiguity| settings.error_at("time", ambiguity))?;
    let has_unit = settings.get::<Settings>("time")?.is_some_and(|time| time.has("unit"));
    let numbers = if has_unit { Vec::new() } else { times::numbers(&files, &dialect, &schema) };
    for (field, look) in numbers {
        let (look, fix) = match look {
            Look::Dates => ("dates", "`time.format = \"%Y%m%d\"`"),
            Look::Seconds => ("seconds since 1970", "`time.unit = \"s\"`"),
            Look::DayCounts => {
                let cause = format!("the numbers in `{field}` look like a spreadsheet's count of days");
                let fix = "save the column as dates, or set `time.unit` if they do count from 1970";
                return Err(settings.error_at("time", cause).with_fix(fix));
            }
        };
        tracing::warn!(
            "the numbers in `{field}` look like {look}, but are read as milliseconds, which puts them in 1970; \
             set {fix}, or `time.unit = \"ms\"` if that is meant"
        );
    }
    // Followed files come and go, so all that another node must have is their folder.
    let home = || listing::home_of(&path, host).map(|home| vec![home.to_string_lossy().into_owned()]);
    Ok(Facts { files: if follows { home().map_err(at_path)? } else { files }, sampled, ..Facts::default() })
}

/// The time field of a file that has its dates and its times of day apart must be made of both.
fn check_combined(
    settings: &Settings,
    dialect: &Dialect,
    schema: &Schema,
    field: &str,
) -> Result<(), PlanError> {
    let column = |wanted: &str| schema.names().find(|name| loosely(name) == wanted);
    let (Some(date), Some(time), Format::Csv) = (column("date"), column("time"), dialect.options.format)
    else {
        return Ok(());
    };
    let combine = format!("`combine = {{ ts = [{date:?}, {time:?}] }}`");
    if field == date {
        tracing::warn!(
            "event times go by `{date}` alone; to add `{time}`, set {combine} and `time.field = \"ts\"`"
        );
    } else if schema.index_of(field).is_none() {
        let error = settings.error_at("time", format!("unknown field `{field}`"));
        return Err(error.with_fix(format!("join the columns with {combine}, and set `field = \"ts\"`")));
    }
    Ok(())
}

fn follows(settings: &Settings) -> Result<bool, PlanError> {
    let follows = settings.get("follow")?.unwrap_or(false);
    if settings.has("last_line_after") && !follows {
        let error =
            settings.error_at("last_line_after", "only a file that is followed has a line to wait for");
        return Err(error.with_fix("remove it, or set `follow = true`"));
    }
    Ok(follows)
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

/// JSON has no header, and a field may be rare. So only one that is like an undeclared field is remarked on.
fn warn_of_misspellings(declared: &Schema, found: &Schema) {
    let lacks = |schema: &Schema, name: &str| schema.names().all(|other| loosely(other) != loosely(name));
    let undeclared = Vec::from_iter(found.names().filter(|name| lacks(declared, name)));
    for name in declared.names().filter(|name| lacks(found, name)) {
        if let Some(near) = closest(name, &undeclared) {
            let warning =
                format!("no sampled record has the field `{name}` of `schema`; did you mean `{near}`?");
            tracing::warn!("{}", printable(&warning));
        }
    }
}

fn define(setup: &SourceSetup<'_>) -> Result<SourceDefinition, PlanError> {
    let (settings, time) = (setup.settings.clone(), setup.timing.format.clone());
    let (path, inspected) = (read_path(&settings)?, setup.facts.files.clone());
    let dialect = dialect_for(&settings, &path, &inspected, &time)?;
    let schema = read_schema(setup, &dialect.options)?;
    if follows(&settings)? {
        let origin = format!("followed file {path:?} as {}", dialect.describe());
        let fields = schema.clone();
        let open = move |opening: &Opening<'_>| -> Result<Box<dyn Source>, StageError> {
            Ok(Box::new(Follower::open(&path, dialect.clone(), fields.clone(), opening)?))
        };
        return Ok(SourceDefinition {
            rereads: true,
            single: Some("a file may change its name while it is followed"),
            ..SourceDefinition::live(schema, origin, open)
        });
    }
    Ok(SourceDefinition {
        schema: schema.clone(),
        replayable: true,
        is_fleeting: false,
        rereads: false,
        acknowledges: false,
        caveat: None,
        // Several files are read in turns whose lengths depend on the pace.
        // A SenML pack may count its times from when it is read.
        repeats: inspected.len() == 1 && dialect.options.format != Format::Senml,
        single: None,
        tied: None,
        origin: format!("file {path:?} as {}", dialect.describe()),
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
            let mut dialect =
                dialect_for(&settings, &path, files, &time).map_err(|error| StageError(error.to_string()))?;
            files.iter().try_for_each(|file| opening.host.resolve(file).map(drop)).map_err(StageError)?;
            let pattern = times::pattern_of(files, &dialect, &schema).map_err(StageError)?;
            dialect.options.time.pattern = time.pattern.clone().or(pattern);
            Ok(Box::new(FileReader::open(files, dialect, schema.clone(), opening)?))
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

fn dialect_for(
    settings: &Settings,
    path: &str,
    files: &[String],
    time: &TimeFormat,
) -> Result<Dialect, PlanError> {
    let format = match declared_format(settings)?.or(Format::of_extension(Path::new(path))) {
        Some(format) => format,
        None if follows(settings)? => {
            let error = settings.error_at("path", "it does not tell the format of the files to come");
            return Err(error.with_fix("set `format`, or choose files with a pattern like \"*.csv\""));
        }
        None => format_of_files(settings, files)?,
    };
    let tabs =
        is_tsv(Path::new(path)) || !files.is_empty() && files.iter().all(|file| is_tsv(Path::new(file)));
    let mut dialect = Dialect::new(settings, read_options(settings, format, tabs, time)?)?;
    dialect.has_whole_heads = !follows(settings)?;
    Ok(dialect)
}

fn format_of_files(settings: &Settings, files: &[String]) -> Result<Format, PlanError> {
    // The files are on another machine. Until they are listed, the plan may use any format's keys.
    let Some(first) = files.first() else { return Ok(Format::Csv) };
    let error = |cause: String| {
        let fix = "set `format` to \"json\", \"csv\", \"text\" or \"senml\", or choose files with a pattern like \"*.csv\"";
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
