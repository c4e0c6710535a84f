//! Telling from a column's values how its times are written, where they leave one possibility.

use garua_record::suggest::quote;
use garua_record::time::{DAY, TimeFormat};

const DATES: [&str; 13] = [
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d.%m.%Y",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%Y-%m-%d",
    "%d %b %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%d %B %Y",
    "%B %d, %Y",
];
const CLOCKS: [&str; 7] =
    ["", " %H:%M:%S%.f", " %H:%M", " %H.%M.%S", " %I:%M:%S %p", " %I:%M %p", "T%H:%M:%S%.f"];

/// In the year 1000. An earlier time has a year of two digits, whose century and place are unknown.
const EARLIEST: i64 = -354_000 * DAY;
const MIN_TIME_BYTES: usize = "1/1/2024".len();
const MAX_TIME_BYTES: usize = 40;

/// The `strptime` patterns that fit a column so far.
#[derive(Clone, Debug, Default)]
pub struct TimeGuess {
    candidates: Vec<TimeFormat>,
    example: String,
}

impl TimeGuess {
    /// Whether `text` is a time in a form that needs a pattern. Any other value changes nothing.
    pub fn observe(&mut self, text: &str) -> bool {
        let text = text.trim();
        let has_year = text.split(|sign: char| !sign.is_ascii_digit()).any(|digits| digits.len() == 4);
        if !(MIN_TIME_BYTES..=MAX_TIME_BYTES).contains(&text.len())
            || !has_year
            || TimeFormat::default().parse(text).is_ok()
        {
            return false;
        }
        let fits = |format: &TimeFormat| format.parse(text).is_ok_and(|micros| micros >= EARLIEST);
        if self.candidates.is_empty() {
            let patterns = DATES.iter().flat_map(|date| CLOCKS.map(|clock| format!("{date}{clock}")));
            let formats =
                patterns.map(|pattern| TimeFormat { pattern: Some(pattern), ..TimeFormat::default() });
            (self.candidates, self.example) = (formats.filter(fits).collect(), text.to_owned());
            return !self.candidates.is_empty();
        }
        let fitting: Vec<TimeFormat> =
            self.candidates.iter().filter(|format| fits(format)).cloned().collect();
        !fitting.is_empty() && {
            self.candidates = fitting;
            true
        }
    }

    pub fn has_seen_a_time(&self) -> bool {
        !self.candidates.is_empty()
    }

    /// The only pattern left. Of two that differ only in how they spell May, either will do.
    pub fn pattern(&self) -> Option<&str> {
        self.candidates.first().filter(|_| self.ambiguity().is_none())?.pattern.as_deref()
    }

    /// The patterns with the day first and with the month first, if both fit.
    pub fn rivals(&self) -> Option<[&str; 2]> {
        let starting = |start| {
            let mut patterns = self.candidates.iter().filter_map(|format| format.pattern.as_deref());
            patterns.find(|pattern| pattern.starts_with(start))
        };
        Some([starting("%d")?, starting("%m")?])
    }

    pub fn ambiguity(&self) -> Option<String> {
        self.rivals().map(|[day_first, month_first]| {
            format!(
                "{} is ambiguous, and no other value shows whether the day or the month comes first; \
                 set `time.format` to {day_first:?} or {month_first:?}",
                quote(&self.example)
            )
        })
    }
}
