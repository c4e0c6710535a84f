//! The `size` and `zone` of the operators that work window by window, but do not aggregate.

use garua_plan::{PlanError, Settings};
use garua_record::Batch;
use garua_stage::{Output, StateLayout};

use super::grid::{Grid, Locator};
use super::{OUT_OF_RANGE, Span};

/// Windows from end to end, aligned as those of `window` are.
#[derive(Clone)]
pub struct Tumbling(Locator);

impl Tumbling {
    /// `None` if there is no `size`. It notes the windows in `layout`.
    pub fn from_settings(settings: &Settings, layout: &mut StateLayout) -> Result<Option<Self>, PlanError> {
        let Some(size) = settings.setting("size") else {
            return match settings.setting("zone") {
                Some(zone) => Err(zone.error("`zone` goes with `size`").with_fix("remove the key")),
                None => Ok(None),
            };
        };
        let grid = Grid::from_settings(settings, &size)?;
        let [size, _] = grid.lengths();
        layout.settings.push(size);
        layout.settings.extend(settings.get("zone")?.map(|zone| ("zone", zone)));
        Ok(Some(Self(Locator::new(grid))))
    }

    /// `None` if it has a bound that is no valid timestamp.
    pub(crate) fn window_of(&mut self, time: i64) -> Option<Span> {
        self.0.windows_of(time)?.last().copied()
    }

    /// The record's window. If that has closed or is out of range, it rejects the record instead.
    pub fn admit(&mut self, batch: &Batch, row: usize, watermark: i64, output: &mut Output) -> Option<Span> {
        let mark = batch.marks()[row].max(watermark);
        match self.window_of(batch.times[row]) {
            Some(span) if span.end > mark => return Some(span),
            Some(_) => output.reject_late(batch, row, mark),
            None => output.reject(batch, row, OUT_OF_RANGE),
        }
        None
    }

    /// The earliest watermark that closes the same windows as `watermark`.
    pub fn last_end(&self, watermark: i64) -> i64 {
        self.0.grid.last_end(watermark)
    }
}
