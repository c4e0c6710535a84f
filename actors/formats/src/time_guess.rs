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

/// Reads a time as `format` does. Under a usual pattern the time of day may also take another usual form, since
/// spreadsheets leave out zero seconds, and midnight altogether.
#[inline]
pub(crate) fn parse_time(format: &TimeFormat, text: &str) -> Result<i64, String> {
    format.parse(text).or_else(|cause| with_other_clock(format, text).ok_or_else(|| fitted(cause, text)))
}

#[cold]
fn with_other_clock(format: &TimeFormat, text: &str) -> Option<i64> {
    let pattern = format.pattern.as_deref()?;
    let is_clock =
        |clock: &str| CLOCKS.iter().any(|usual| [*usual, usual.trim_end_matches("%.f")].contains(&clock));
    let date = DATES.iter().find(|date| pattern.strip_prefix(**date).is_some_and(is_clock))?;
    CLOCKS.iter().find_map(|clock| {
        let other = TimeFormat { pattern: Some(format!("{date}{clock}")), ..format.clone() };
        other.parse(text).ok().filter(|micros| *micros >= EARLIEST)
    })
}

/// `cause` with patterns that fit `text`, in place of its general example.
#[cold]
fn fitted(cause: String, text: &str) -> String {
    let Some((advice, _)) = cause.rsplit_once(", such as \"%d") else { return cause };
    let mut guess = TimeGuess::default();
    guess.observe(text);
    match (guess.rivals(), guess.pattern()) {
        (Some([day_first, month_first]), _) => format!("{advice} to {day_first:?} or {month_first:?}"),
        (_, Some(pattern)) => format!("{advice}, such as {pattern:?}"),
        _ => cause,
    }
}

/// Whether `text` is a time of day alone.
pub(crate) fn is_clock(text: &str) -> bool {
    text.contains(':') && TimeGuess::default().observe(&format!("2000/01/01 {text}"))
}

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
        let mut fitting: Vec<TimeFormat> =
            self.candidates.iter().filter(|format| fits(format)).cloned().collect();
        if fitting.is_empty() {
            let others = self.candidates.iter().filter(|format| with_other_clock(format, text).is_some());
            fitting.extend(others.cloned());
            // The first value may have been a midnight, and the pattern that most values have is the fastest.
            for format in &mut fitting {
                let date = format.pattern.clone().filter(|pattern| DATES.contains(&&**pattern));
                let patterns = date.iter().flat_map(|date| CLOCKS.map(|clock| format!("{date}{clock}")));
                let mut timed = patterns.map(|it| TimeFormat { pattern: Some(it), ..TimeFormat::default() });
                format.pattern = timed.find(fits).and_then(|it| it.pattern).or(format.pattern.take());
            }
        }
        !fitting.is_empty() && {
            self.candidates = fitting;
            true
        }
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
