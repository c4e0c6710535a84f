//! The keys that say how a source's bytes are read.

use std::path::Path;

use garua_formats::{Combination, CsvOptions, Decoder, Format, ReadOptions};
use garua_plan::form::{Key, Kind, optional};
use garua_plan::{PlanError, Setting, Settings};
use garua_record::suggest::quote;
use garua_record::time::TimeFormat;
use garua_record::{Field, FieldType, OTHER_FIELDS, Schema};
use garua_stage::SourceSetup;

const CSV_KEYS: [&str; 5] = ["delimiter", "header", "skip_lines", "decimal", "combine"];

/// Of a source that reads a format.
pub(crate) const READING_KEYS: &[Key] = &[
    optional(
        "format",
        Kind::Choice,
        "\"csv\"",
        "By default a file's extension decides; with no file it is json.",
    )
    .among(&["json", "csv", "text", "senml"]),
    optional(
        "schema",
        Kind::Schema,
        r#"{ ts = "timestamp", sensor = "text", temp = "float" }"#,
        "The fields to keep, and their types; by default they are inferred.",
    ),
    optional("delimiter", Kind::Text, "\";\"", "The sign between CSV cells; by default the one that fits."),
    optional("header", Kind::Bool, "true", "Whether CSV begins with the columns' names.").by_default("true"),
    optional("skip_lines", Kind::Integer, "2", "Lines to pass over before the CSV header."),
    optional("decimal", Kind::Choice, "\",\"", "The decimal mark of CSV numbers; by default it is found.")
        .among(&[".", ","]),
    optional("missing", Kind::Any, "[-999, \"ERR\"]", "More markers of missing values, in CSV and JSON."),
    optional(
        "combine",
        Kind::Any,
        r#"{ ts = ["Date", "Time"] }"#,
        "Fields that are made of several CSV columns.",
    ),
];

pub(crate) const ENCODING: Key = optional(
    "encoding",
    Kind::Text,
    "\"windows-1250\"",
    "By default UTF-8, UTF-16 and Windows-1252 are detected.",
);

pub(crate) const LINE_FORMAT: Key = optional("format", Kind::Choice, "\"csv\"", "How records are written.")
    .by_default("\"json\"")
    .among(&["json", "csv", "text"]);

pub(crate) const ESCAPE_FORMULAS: Key = optional(
    "escape_formulas",
    Kind::Bool,
    "false",
    "Whether CSV text that a spreadsheet would run gets a leading quote.",
)
.by_default("true");

pub(crate) fn declared_format(settings: &Settings) -> Result<Option<Format>, PlanError> {
    settings.choose("format", &Format::ALL.map(|format| (format.name(), format)))
}

pub(crate) fn is_tsv(path: &Path) -> bool {
    let unpacked = if has_extension(path, "gz") { path.with_extension("") } else { path.to_owned() };
    has_extension(&unpacked, "tsv")
}

pub(crate) fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

/// `tabs` says that the delimiter is a tab unless the plan names another.
pub(crate) fn read_options(
    settings: &Settings,
    format: Format,
    tabs: bool,
    time: &TimeFormat,
) -> Result<ReadOptions, PlanError> {
    if let Some(key) = CSV_KEYS.iter().find(|key| format != Format::Csv && settings.has(key)) {
        let cause = format!("it is a key of the csv format, but the format is {}", format.name());
        return Err(settings.error_at(key, cause).with_fix("remove it, or set `format = \"csv\"`"));
    }
    let has_markers = matches!(format, Format::Csv | Format::Json);
    if settings.has("missing") && !has_markers {
        let cause = format!("it is a key of the csv and json formats, but the format is {}", format.name());
        return Err(settings.error_at("missing", cause).with_fix("remove it, or set `format`"));
    }
    let delimiter = settings.setting("delimiter").as_ref().map(read_delimiter).transpose()?;
    let skip_lines: u64 = settings.get("skip_lines")?.unwrap_or(0);
    let csv = CsvOptions {
        delimiter: delimiter.or(tabs.then_some(b'\t')),
        header: settings.get("header")?,
        skip_lines: usize::try_from(skip_lines).unwrap_or(usize::MAX),
        decimal_comma: settings.choose("decimal", &[(",", true), (".", false)])?,
        combine: read_combinations(settings)?,
        ..CsvOptions::default()
    };
    let missing = Some(read_markers(settings)?).filter(|_| has_markers);
    Ok(ReadOptions { time: time.clone(), csv, missing, ..ReadOptions::new(format) })
}

/// For a source that has no sample to count its cells in.
pub(crate) fn require_names(settings: &Settings, options: &ReadOptions) -> Result<(), PlanError> {
    if options.csv.header == Some(false) && !settings.has("schema") {
        let error = settings.error_at("header", "without a header, nothing names the cells");
        return Err(error.with_fix("list them in order in `schema`"));
    }
    Ok(())
}

/// The options that decide where records start and end, in words.
pub(crate) fn framing(options: &ReadOptions) -> String {
    let CsvOptions { delimiter, header, skip_lines, .. } = options.csv;
    let mut words = vec![options.format.name().to_owned()];
    words.extend(delimiter.map(|sign| format!("delimiter {:?}", char::from(sign))));
    words.extend((header == Some(false)).then(|| "no header".to_owned()));
    words.extend((skip_lines > 0).then(|| format!("{skip_lines} lines skipped")));
    words.join(", ")
}

/// The schema of a source that reads with `options`.
pub(crate) fn read_schema(setup: &SourceSetup<'_>, options: &ReadOptions) -> Result<Schema, PlanError> {
    if options.format == Format::Text && !setup.settings.has("schema") {
        return Ok(Schema::new([Field::new("line", FieldType::Text)]));
    }
    let mut schema = setup.schema()?;
    add_combined(&mut schema, options);
    // A decoder that cannot fill this schema says so before it has any input.
    let trial = Decoder::new(options, &schema).decode(&[], false, 1);
    trial.map_err(|error| setup.settings.error_at("schema", error.to_string()))?;
    Ok(schema)
}

/// A combined field is a timestamp, unless it is declared as something else.
pub(crate) fn add_combined(schema: &mut Schema, options: &ReadOptions) {
    for Combination { field, .. } in &options.csv.combine {
        if schema.index_of(field).is_none() || schema.is_open() {
            schema.set(Field::new(field, FieldType::Timestamp));
        }
    }
}

fn read_delimiter(setting: &Setting) -> Result<u8, PlanError> {
    let text: String = setting.read()?;
    match *text.as_bytes() {
        [sign] if sign != b'"' && (sign.is_ascii_punctuation() || matches!(sign, b'\t' | b' ')) => Ok(sign),
        _ => Err(setting
            .error(format!("{} is not one ASCII sign other than a double quote", quote(&text)))
            .with_fix("write it like \";\", or \"\\t\" in double quotes for a tab")),
    }
}

fn read_combinations(settings: &Settings) -> Result<Vec<Combination>, PlanError> {
    const FIX: &str = "write it like { ts = [\"Date\", \"Time\"] }";
    let Some(table) = settings.get::<Settings>("combine").map_err(|error| error.with_fix(FIX))? else {
        return Ok(Vec::new());
    };
    if settings.get("header")? == Some(false) {
        let error = table.error("without a header, no column has a name");
        return Err(error.with_fix("join the fields in a `map` stage"));
    }
    let read = |(field, setting): (&str, Setting)| match setting.read::<Vec<String>>()? {
        parts if parts.len() > 1 && field != OTHER_FIELDS => {
            Ok(Combination { field: field.to_owned(), parts })
        }
        _ => Err(setting.error("it must make a named field of two columns or more").with_fix(FIX)),
    };
    table.entries().map(read).collect()
}

/// A marker such as `-999` may be written as a number.
fn read_markers(settings: &Settings) -> Result<Vec<String>, PlanError> {
    let markers: Vec<Setting> = settings.get("missing")?.unwrap_or_default();
    markers.iter().map(|marker| marker.literal().map_or_else(|| marker.read(), Ok)).collect()
}
