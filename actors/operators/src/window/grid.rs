//! Which tumbling or sliding windows hold an instant.

use std::ops::Range;

use garua_plan::{PlanError, Setting, Settings};
use garua_record::time::{DAY, HOUR, RANGE, TimeZone, format_duration, parse_zone};

use super::calendar::{Calendar, Unit, ZoneClock};
use super::{Span, positive_duration};

/// The greatest ratio of `size` to `slide`.
const MAX_WINDOWS_PER_RECORD: i64 = 10_000;

/// A hundred years, as for any other duration.
const MAX_MONTHS: i64 = 1200;

const MONTH_UNITS: [(i64, &[&str]); 2] = [(1, &["mo", "month", "months"]), (12, &["y", "year", "years"])];

/// All the windows there are. Of two, the one that starts later does not end earlier.
#[derive(Clone)]
pub(super) enum Grid {
    /// A window starts at each multiple of `slide` since the Unix epoch.
    Epoch { size: i64, slide: i64 },
    /// A window starts whenever the zone's clocks show a multiple of `slide`, and so twice in a repeated hour.
    Clock { size: i64, slide: i64, clock: ZoneClock },
    /// Windows run from one reading of the zone's clocks to another, and stretch or shrink when those are set.
    Calendar(Calendar),
}

impl Grid {
    pub(super) fn from_settings(settings: &Settings, size: &Setting) -> Result<Self, PlanError> {
        let (unit, size) = length(size)?;
        let (slide_unit, slide) =
            settings.setting("slide").map_or(Ok((unit, size)), |slide| length(&slide))?;
        if slide_unit != unit {
            let error = settings.error_at("slide", "only one of `size` and `slide` is in months or years");
            return Err(error.with_fix("give both in months, or both in days"));
        }
        if size > slide.saturating_mul(MAX_WINDOWS_PER_RECORD) {
            let windows = (size + slide - 1) / slide;
            let cause =
                format!("a record would lie in {windows} windows; the limit is {MAX_WINDOWS_PER_RECORD}");
            return Err(settings.error_at("slide", cause).with_fix("lengthen `slide`, or shorten `size`"));
        }
        let zone = settings.get::<String>("zone")?.map(|name| parse_zone(&name));
        Ok(match (zone.transpose().map_err(|cause| settings.error_at("zone", cause))?, unit) {
            (None, Unit::Micros) => Self::Epoch { size, slide },
            (Some(zone), Unit::Micros) if slide <= HOUR && size < DAY => {
                Self::Clock { size, slide, clock: ZoneClock(zone) }
            }
            (zone, _) => Self::Calendar(Calendar {
                size,
                slide,
                unit,
                clock: ZoneClock(zone.unwrap_or(TimeZone::UTC)),
            }),
        })
    }

    /// `size` and `slide`, each in one spelling.
    pub(super) fn lengths(&self) -> [(&'static str, String); 2] {
        let (Self::Epoch { size, slide }
        | Self::Clock { size, slide, .. }
        | Self::Calendar(Calendar { size, slide, .. })) = self;
        let written = |length: i64| match self {
            Self::Calendar(Calendar { unit: Unit::Months, .. }) => format!("{length}mo"),
            _ => format_duration(length),
        };
        [("size", written(*size)), ("slide", written(*slide))]
    }

    /// About how many windows hold a record.
    pub(super) fn windows_per_record(&self) -> usize {
        let (Self::Epoch { size, slide }
        | Self::Clock { size, slide, .. }
        | Self::Calendar(Calendar { size, slide, .. })) = self;
        size.unsigned_abs().div_ceil(slide.unsigned_abs()) as usize
    }

    /// The end of the last window that has ended by `time`; or `time`, where the calendar does not reach.
    pub(super) fn last_end(&self, time: i64) -> i64 {
        let mut end = time;
        let walked = RANGE.contains(&time).then(|| {
            self.walk_back(time, |span| {
                end = span.end;
                end > time
            })
        });
        walked.flatten().map_or(time, |_| end)
    }

    /// Offers `visit` the windows that start by `time`, the latest first, until it returns false. Gives the
    /// first start after `time`, or `None` if the calendar does not reach that far.
    fn walk_back(&self, time: i64, mut visit: impl FnMut(Span) -> bool) -> Option<i64> {
        match *self {
            Self::Epoch { size, slide } => {
                let latest = time - time.rem_euclid(slide);
                let mut start = latest;
                while visit(Span { start, end: start + size }) {
                    start -= slide;
                }
                Some(latest + slide)
            }
            Self::Clock { size, slide, ref clock } => {
                let (mut start, next) = (clock.tick_until(time, slide)?, clock.tick_after(time, slide)?);
                // Tumbling windows must meet, even where clocks are set by a fraction of their size.
                let mut end = if size == slide { next } else { start + size };
                while visit(Span { start, end }) {
                    let earlier = clock.tick_until(start - 1, slide)?;
                    (start, end) = (earlier, if size == slide { start } else { earlier + size });
                }
                Some(next)
            }
            Self::Calendar(ref calendar) => {
                let (mut number, next) = calendar.latest(time)?;
                while visit(calendar.window(number)?) {
                    number -= 1;
                }
                Some(next)
            }
        }
    }
}

fn length(setting: &Setting) -> Result<(Unit, i64), PlanError> {
    let text = setting.read::<String>().unwrap_or_default().to_lowercase();
    let number = text.trim().trim_end_matches(char::is_alphabetic);
    let unit = &text.trim()[number.len()..];
    let Some((months, _)) = MONTH_UNITS.iter().find(|(_, names)| names.contains(&unit)) else {
        return Ok((Unit::Micros, positive_duration(setting)?));
    };
    match number.trim().parse::<i64>().map(|number| number.saturating_mul(*months)) {
        Ok(months @ 1..=MAX_MONTHS) => Ok((Unit::Months, months)),
        _ => Err(setting
            .error(format!("it must be a whole number of months or years, from 1 to {MAX_MONTHS} months"))
            .with_fix("use \"3 months\" or the like")),
    }
}

/// Remembers the last answer, which mostly holds for the next record too.
#[derive(Clone)]
pub(super) struct Locator {
    pub(super) grid: Grid,
    spans: Vec<Span>,
    /// The instants that lie in exactly these windows.
    holds_for: Range<i64>,
}

impl Locator {
    pub(super) fn new(grid: Grid) -> Self {
        Self { grid, spans: Vec::new(), holds_for: 0..0 }
    }

    /// The windows that hold `time`, the earliest first. `None` if one has a bound that is no valid timestamp.
    #[inline]
    pub(super) fn windows_of(&mut self, time: i64) -> Option<&[Span]> {
        if !self.holds_for.contains(&time) {
            self.locate(time)?;
        }
        Some(&self.spans)
    }

    #[inline(never)]
    fn locate(&mut self, time: i64) -> Option<()> {
        self.holds_for = 0..0;
        self.spans.clear();
        let (mut from, mut until) = (i64::MIN, i64::MAX);
        let next_start = self.grid.walk_back(RANGE.contains(&time).then_some(time)?, |span| {
            if span.end <= time {
                from = from.max(span.end);
                return false;
            }
            (from, until) = (from.max(span.start), until.min(span.end));
            // Windows that would start in a skipped hour all start at its end, and the longest stands for them.
            if self.spans.last().is_none_or(|later| later.start != span.start) {
                self.spans.push(span);
            }
            true
        })?;
        self.spans.reverse();
        if let (Some(first), Some(last)) = (self.spans.first(), self.spans.last())
            && !(RANGE.contains(&first.start) && RANGE.contains(&last.end))
        {
            return None;
        }
        self.holds_for = from..until.min(next_start);
        Some(())
    }
}
