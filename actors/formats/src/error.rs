//! Why a whole input or output cannot be handled.

/// Unlike a [`Failure`](crate::Failure), this concerns every record.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("the input is {kind}, not UTF-8 text; {fix}")]
    NotText { kind: &'static str, fix: &'static str },
    #[error("the CSV header on line {line} {problem}")]
    Header { line: i64, problem: String },
    #[error("{0} cannot be a CSV delimiter; set `delimiter` to an ASCII sign such as \";\", or a tab")]
    Delimiter(String),
    #[error("{0}")]
    DecimalMark(String),
    #[error(
        "the text format writes exactly one field, but there are {0}; choose one with `keep` in a `map` stage"
    )]
    TextOutputFields(usize),
    #[error(
        "the text format reads each line into one field, but `schema` has {0}; declare one, or set `format`"
    )]
    TextInputFields(usize),
    #[error("the senml format is only read; write \"json\"")]
    SenmlOutput,
}
