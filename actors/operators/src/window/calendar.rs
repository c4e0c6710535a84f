//! Window bounds by the clocks of a time zone.
//!
//! A *reading* is what those clocks show, in microseconds since they showed 1970-01-01 00:00. Everything here
//! gives `None` beyond the years that the zone database covers.

use garua_record::time::{DAY, SECOND, TimeZone};
use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{AmbiguousOffset, Offset};

use super::Span;

const WEEK: i64 = 7 * DAY;

/// The Monday before the epoch, which was a Thursday.
const MONDAY: i64 = -3 * DAY;

#[derive(Clone)]
pub(super) struct ZoneClock(pub(super) TimeZone);

impl ZoneClock {
    fn offset_at(&self, time: i64) -> Option<i64> {
        Some(micros(self.0.to_offset(whole_second(time)?)))
    }

    /// The last instant up to `time` at which the clocks show a multiple of `step`. The step must be too short
    /// for them to be set twice within it.
    pub(super) fn tick_until(&self, time: i64, step: i64) -> Option<i64> {
        let tick = |offset: i64| time - (time + offset).rem_euclid(step);
        let offset = self.offset_at(tick(self.offset_at(time)?))?;
        Some(tick(offset) - if self.offset_at(tick(offset))? == offset { 0 } else { step })
    }

    /// As [`ZoneClock::tick_until`], for the first instant after `time`.
    pub(super) fn tick_after(&self, time: i64, step: i64) -> Option<i64> {
        let tick = |offset: i64| time - (time + offset).rem_euclid(step) + step;
        let offset = self.offset_at(tick(self.offset_at(time)?))?;
        Some(tick(offset) + if self.offset_at(tick(offset))? == offset { 0 } else { step })
    }

    /// The first instant at which the clocks show `reading` or have jumped past it.
    fn reaches(&self, reading: i64) -> Option<i64> {
        match self.0.to_ambiguous_timestamp(civil(reading)?).offset() {
            AmbiguousOffset::Unambiguous { offset } | AmbiguousOffset::Fold { before: offset, .. } => {
                Some(reading - micros(offset))
            }
            AmbiguousOffset::Gap { after, .. } => {
                let jump = self.0.following(whole_second(reading - micros(after))?).next()?;
                Some(jump.timestamp().as_microsecond())
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unit {
    Micros,
    Months,
}

/// Windows whose size and slide are counted in readings. They are numbered from the one that starts with 1970.
#[derive(Clone)]
pub(super) struct Calendar {
    pub(super) size: i64,
    pub(super) slide: i64,
    pub(super) unit: Unit,
    pub(super) clock: ZoneClock,
}

impl Calendar {
    pub(super) fn window(&self, number: i64) -> Option<Span> {
        let start = number * self.slide;
        Some(Span { start: self.instant(start)?, end: self.instant(start + self.size)? })
    }

    /// The number of the last window that starts by `time`, and the start of the next.
    pub(super) fn latest(&self, time: i64) -> Option<(i64, i64)> {
        let reading = time + self.clock.offset_at(time)?;
        let units = match self.unit {
            Unit::Micros => reading - self.origin(),
            Unit::Months => {
                let date = civil(reading)?;
                (i64::from(date.year()) - 1970) * 12 + i64::from(date.month()) - 1
            }
        };
        let mut number = units.div_euclid(self.slide);
        // Clocks that were set back have already been further than they show.
        loop {
            match self.instant((number + 1) * self.slide)? {
                next if next > time => return Some((number, next)),
                _ => number += 1,
            }
        }
    }

    fn origin(&self) -> i64 {
        if self.slide % WEEK == 0 { MONDAY } else { 0 }
    }

    fn instant(&self, units: i64) -> Option<i64> {
        self.clock.reaches(match self.unit {
            Unit::Micros => self.origin() + units,
            Unit::Months => {
                let year = i16::try_from(1970 + units.div_euclid(12)).ok()?;
                let date = Date::new(year, units.rem_euclid(12) as i8 + 1, 1).ok()?;
                Offset::UTC.to_timestamp(date.to_datetime(Time::midnight())).ok()?.as_microsecond()
            }
        })
    }
}

fn micros(offset: Offset) -> i64 {
    i64::from(offset.seconds()) * SECOND
}

/// Clocks are only ever set at whole seconds.
fn whole_second(time: i64) -> Option<Timestamp> {
    Timestamp::from_second(time.div_euclid(SECOND)).ok()
}

fn civil(reading: i64) -> Option<DateTime> {
    Some(Offset::UTC.to_datetime(whole_second(reading)?))
}
