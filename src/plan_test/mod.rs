//! `garua test`.

mod comparison;
mod stand_ins;

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use garua_connectors::FileTable;
use garua_formats::{Format, loosely};
use garua_record::suggest::fix_for;
use garua_record::{Field, FieldType, Schema};
use garua_stage::{Host, Registry};
use serde_json::Value;

use crate::failure::Failure;
use crate::run::{self, RunFlags};
use crate::settings::Settings;
use crate::terminal::{self, grouped};
use comparison::Row;

/// Of one sink, and of one file of expected rows.
const MAX_ROWS: usize = 1_000_000;
const ROWS_SHOWN: usize = 10;

#[derive(clap::Args)]
pub(crate) struct TestArguments {
    /// A .toml or .json file
    plan: PathBuf,
    /// Read this file in place of a source
    #[arg(long, value_name = "SOURCE=FILE", value_parser = parse_binding)]
    input: Vec<Binding>,
    /// The rows that a sink must get, in any order
    #[arg(long, value_name = "SINK=FILE", value_parser = parse_binding, required = true)]
    expect: Vec<Binding>,
    /// By what share of its size a float may differ; below 1, by how much
    #[arg(long, value_name = "SHARE", default_value_t = 1e-6, value_parser = parse_tolerance)]
    tolerance: f64,
    #[command(flatten)]
    flags: RunFlags,
}

#[derive(Clone)]
struct Binding {
    stage: String,
    /// Absolute.
    path: String,
}

fn parse_binding(text: &str) -> Result<Binding, String> {
    let (stage, file) = text.split_once('=').ok_or("write a stage's name, `=` and a file")?;
    let path = std::path::absolute(file).map_err(|error| error.to_string())?;
    let path = path.into_os_string().into_string().or(Err("the path is not UTF-8"))?;
    Ok(Binding { stage: stage.to_owned(), path })
}

fn parse_tolerance(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|share| (0.0..0.5).contains(share))
        .ok_or("it is not a number from 0 to below 0.5")
}

/// What one sink must get.
struct Expectation {
    sink: String,
    columns: Schema,
    is_csv: bool,
    rows: Vec<Row>,
}

pub(crate) async fn test(
    arguments: TestArguments,
    settings: &Settings,
    registry: &Registry,
) -> Result<(), Failure> {
    let outputs = tempfile::tempdir()
        .map_err(|error| Failure::running(format!("cannot make a temporary folder: {error}")))?;
    let checked = stand_ins::check_with_files(&arguments, outputs.path(), registry)?;
    let expectation = |Binding { stage, path }: &Binding| {
        let sink = checked.graph.stages.iter().find(|sink| sink.name == *stage);
        let read = Expectation::read(
            stage,
            path,
            &sink.map(|sink| sink.input.clone()).unwrap_or_default(),
            &checked.host,
        );
        read.map_err(|cause| Failure::usage(format!("--expect {stage}={path}: {cause}")))
    };
    let expectations: Vec<Expectation> =
        arguments.expect.iter().map(expectation).collect::<Result<_, _>>()?;
    run::run_to_the_end(checked, &arguments.flags, settings).await?;

    let mut failed = 0;
    for expectation in expectations {
        let actual = expectation.rows_in(&stand_ins::output_of(outputs.path(), &expectation.sink))?;
        failed += usize::from(!expectation.judge(actual, arguments.tolerance)?);
    }
    match failed {
        0 => Ok(()),
        _ => Err(Failure::running(format!(
            "{failed} of {} sinks got other rows than expected",
            arguments.expect.len()
        ))),
    }
}

impl Expectation {
    /// Each column is read as the type of the sink's field.
    fn read(sink: &str, path: &str, fields: &Schema, host: &Host) -> Result<Self, String> {
        let table = FileTable::open(path, host)?;
        let field_for = |column: &Field| {
            let by_spelling = || fields.names().position(|name| loosely(name) == loosely(&column.name));
            let only = || (table.format() == Format::Text && fields.names().count() == 1).then_some(0);
            match fields
                .index_of(&column.name)
                .or_else(by_spelling)
                .or_else(only)
                .map(|at| &fields.fields()[at])
            {
                Some(field) if field.kind == FieldType::Image => Ok(Field::new(&field.name, FieldType::Text)),
                Some(field) => Ok(field.clone()),
                None if fields.is_open() => Ok(Field::new(&column.name, FieldType::Json)),
                None => Err(format!(
                    "the sink gets no field `{}`; {}",
                    column.name,
                    fix_for(&column.name, fields.names())
                )),
            }
        };
        let columns =
            Schema::new(table.schema.fields().iter().map(field_for).collect::<Result<Vec<_>, _>>()?);
        let (mut rows, mut count, is_csv) = (Vec::new(), 0, table.format() == Format::Csv);
        table.read(&columns, |record| {
            count += 1;
            rows.extend(row_of(&columns, &record, is_csv).filter(|_| count <= MAX_ROWS));
        })?;
        match count {
            _ if count > MAX_ROWS => Err(format!("it has more than the limit of {MAX_ROWS} rows")),
            _ if count > rows.len() => Err("it has a number that is too large to compare".to_owned()),
            _ => Ok(Self { sink: sink.to_owned(), columns, is_csv, rows }),
        }
    }

    fn rows_in(&self, output: &Path) -> Result<Vec<Row>, Failure> {
        let failure =
            |cause: String| Failure::running(format!("cannot compare what `{}` got: {cause}", self.sink));
        let lines =
            BufReader::new(File::open(output).map_err(|error| failure(error.to_string()))?).split(b'\n');
        let read = |(count, line): (usize, std::io::Result<Vec<u8>>)| match line {
            _ if count == MAX_ROWS => Err(failure(format!("it is more than the limit of {MAX_ROWS} rows"))),
            Ok(line) => row_of(&self.columns, &line, self.is_csv)
                .ok_or_else(|| failure("a number is too large".to_owned())),
            Err(error) => Err(failure(error.to_string())),
        };
        lines.enumerate().map(read).collect()
    }

    /// Prints the verdict, and says whether it is good.
    fn judge(self, actual: Vec<Row>, tolerance: f64) -> Result<bool, Failure> {
        let (expected, got) = (grouped(self.rows.len() as u64), grouped(actual.len() as u64));
        let (missing, unexpected) = comparison::differences(self.rows, actual, tolerance);
        let is_good = missing.is_empty() && unexpected.is_empty();
        let verdict = if is_good { "ok" } else { "FAILED" };
        let mut lines = vec![format!("{}: {verdict} (rows: {expected} expected, {got} written)", self.sink)];
        for (label, rows) in [("missing", missing), ("unexpected", unexpected)] {
            lines.extend(rows.iter().take(ROWS_SHOWN).map(|row| format!("  {label:<10} {}", row.value)));
            let more = rows.len().saturating_sub(ROWS_SHOWN) as u64;
            lines.extend((more > 0).then(|| format!("  and {} more {label}", grouped(more))));
        }
        // A reader that has seen enough must not turn a failure into a success.
        terminal::print(&lines.join("\n"))
            .or_else(|failure| if failure.is_silent() { Ok(()) } else { Err(failure) })?;
        Ok(is_good)
    }
}

/// The `columns` of a JSON object; all of it if no row is expected, and so there are none.
fn row_of(columns: &Schema, object: &[u8], is_csv: bool) -> Option<Row> {
    let mut all: Value = serde_json::from_slice(object).ok()?;
    let kept = columns.names().map(|name| (name, all.get_mut(name).map(Value::take).unwrap_or_default()));
    let kept: Value =
        kept.map(|(name, value)| (name, if is_csv { unescaped(value) } else { value })).collect();
    Some(Row::new(if columns.fields().is_empty() { all } else { kept }, columns))
}

/// A CSV file may or may not have the `'` that keeps a spreadsheet from running text, so neither side keeps it.
fn unescaped(value: Value) -> Value {
    let formula = value.as_str().and_then(|text| text.strip_prefix('\''));
    formula.filter(|text| garua_formats::starts_like_a_formula(text)).map(Value::from).unwrap_or(value)
}
