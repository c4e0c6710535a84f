//! The markers that stand for a missing value.

use garua_record::FieldType;
use garua_record::number::parse_float;

use crate::ReadOptions;

/// As R, pandas, SQL dumps, SAS and spreadsheets in several languages write them.
const USUAL: [&str; 17] = [
    "NA", "N/A", "null", "NaN", "?", "-", "--", "\u{2013}", "\u{2014}", ".", "None", "nil", "\\N", "<NA>",
    "#N/A", "#NV", "#DIV/0!",
];
const MAX_USUAL_BYTES: usize = "#DIV/0!".len();
/// Above this, different whole numbers share a float.
const MAX_EXACT_FLOAT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

/// Whether a value is null in any field but a text one.
#[inline]
pub(crate) fn is_null_marker(text: &str) -> bool {
    text.is_empty()
        || text.len() <= MAX_USUAL_BYTES
            && !text.ends_with(|last: char| last.is_ascii_digit())
            && USUAL.iter().any(|marker| marker.eq_ignore_ascii_case(text))
}

/// Those of the key `missing`.
pub(crate) struct Markers {
    texts: Vec<String>,
    /// The markers that are numbers, so that `-200` also stands for `-200,0`.
    pub numbers: Vec<f64>,
    can_be_set: bool,
}

impl Markers {
    pub(crate) fn new(options: &ReadOptions) -> Self {
        let texts = Vec::from_iter(options.missing.iter().flatten().map(|marker| marker.trim().to_owned()));
        let numbers = texts.iter().filter_map(|marker| parse_float(marker).ok()?);
        let numbers = numbers.filter(|number| number.abs() < MAX_EXACT_FLOAT).collect();
        Self { texts, numbers, can_be_set: options.missing.is_some() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.texts.is_empty()
    }

    #[inline]
    pub(crate) fn has(&self, text: &str) -> bool {
        self.texts.iter().any(|marker| marker == text)
    }

    /// `cause` is why `text` does not fit a field of type `kind`.
    #[cold]
    pub(crate) fn advise(&self, cause: String, text: &str, kind: FieldType) -> String {
        let is_word = !text.contains(|sign: char| sign.is_ascii_digit());
        match self.can_be_set && is_word && matches!(kind, FieldType::Int | FieldType::Float) {
            true => cause + "; if it stands for no value, list it in `missing`",
            false => cause,
        }
    }
}
