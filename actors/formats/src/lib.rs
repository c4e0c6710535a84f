//! JSON, CSV, text and SenML, to and from columns.
//!
//! A [`Decoder`] takes bytes cut anywhere, and gives columns and the records that it could not read. Ordinary
//! lines go straight into the columns. Any other is first framed, then parsed in full, and that slower path
//! alone decides what is rejected and why.
//!
//! ```
//! use garua_formats::{Decoder, Encoder, Format, ReadOptions, infer};
//!
//! let input = b"sensor;temp\r\na;20,5\r\nb\r\n";
//! let options = ReadOptions::new(Format::Csv);
//! let schema = infer(&options, &[(input, true)])?;
//! let decoded = Decoder::new(&options, &schema).decode(input, true, 100)?;
//! assert_eq!(decoded.failures[0].line, 3);
//!
//! let mut out = Vec::new();
//! Encoder::new(Format::Json, &schema)?.encode(&decoded.columns, decoded.lines.len(), &mut out);
//! assert_eq!(out, b"{\"sensor\":\"a\",\"temp\":20.5}\n");
//! # Ok::<(), garua_formats::FormatError>(())
//! ```

mod buffer;
mod csv;
mod decoder;
mod encoder;
mod error;
mod framer;
mod infer;
mod json;
mod missing;
mod options;
mod plain;
mod senml;
mod signature;
mod time_guess;
mod windows_1252;
mod words;

pub use csv::cell::proves_decimal_comma;
pub use csv::habits::{DecimalMark, Habits};
pub use csv::header::loosely;
pub use csv::survey::{CsvColumns, survey_csv};
pub use csv::title::title_lines;
pub use decoder::{Decoded, Decoder, Failure};
pub use encoder::{Encoder, record_json, starts_like_a_formula};
pub use error::FormatError;
pub use framer::DecoderPosition;
pub use infer::{infer, infer_each};
pub use options::{Combination, CsvOptions, Format, ReadOptions};
pub use senml::senml_to_json_lines;
pub use time_guess::TimeGuess;
