//! The limit on one key's sketches.

/// A window's sketches travel between halves as one record, in which they take up to half as much again, and no
/// channel carries a record of more than 32 MiB.
const MAX_SKETCH_BYTES: usize = 16 << 20;

/// By how much a key's sketches can surely grow. It spares measuring them for every record, and since they are
/// measured once it runs out, losing it changes no outcome.
#[derive(Clone, Copy, Default)]
pub(crate) struct Room(usize);

impl Room {
    pub(crate) fn take(&mut self, bytes: usize, measure: impl FnOnce() -> usize) -> Result<(), String> {
        if self.0 < bytes {
            self.0 = MAX_SKETCH_BYTES.saturating_sub(measure());
        }
        self.0 = self.0.checked_sub(bytes).ok_or_else(|| {
            format!(
                "its key's distinct values, quantiles and heavy hitters would pass the limit of {} MiB; use `approx_` functions, a greater error, or fewer and shorter windows",
                MAX_SKETCH_BYTES >> 20
            )
        })?;
        Ok(())
    }
}
