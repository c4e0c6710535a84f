//! How fast a node's disk fills, by its reports.

use std::time::{Duration, Instant};

/// Between two looks.
const LEAST_SPAN: Duration = Duration::from_secs(5);
/// Rates are averages over about this long, since room is freed in large steps.
const MEMORY: Duration = Duration::from_secs(600);
/// A disk that lasts longer is not filling.
const HORIZON: Duration = Duration::from_secs(365 * 86_400);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Filling {
    /// When it last looked, the room then, and what had been written to outboxes.
    last: Option<(Instant, u64, u64)>,
    watched: Duration,
    shrinks_per_s: f64,
    written_per_s: f64,
}

impl Filling {
    pub(crate) fn after(mut self, room_bytes: Option<u64>, written_bytes: u64, now: Instant) -> Self {
        let Some(room) = room_bytes else { return self };
        if let Some((then, room_then, written_then)) = self.last {
            let span = now.saturating_duration_since(then);
            if span < LEAST_SPAN {
                return self;
            }
            self.watched = MEMORY.min(self.watched + span).max(span);
            let follow = |rate: &mut f64, change: f64| {
                *rate += (change - *rate * span.as_secs_f64()) / self.watched.as_secs_f64();
            };
            follow(&mut self.shrinks_per_s, room_then as f64 - room as f64);
            follow(&mut self.written_per_s, written_bytes.saturating_sub(written_then) as f64);
        }
        Self { last: Some((now, room, written_bytes)), ..self }
    }

    /// A node that is cut off keeps all that it would have handed over.
    pub(crate) fn full_in(&self, is_cut_off: bool, silence: Duration) -> Option<Duration> {
        let (_, room, _) = self.last?;
        let rate = self.shrinks_per_s.max(if is_cut_off { self.written_per_s } else { 0.0 });
        let lasts = Duration::try_from_secs_f64(if room == 0 { 0.0 } else { room as f64 / rate }).ok()?;
        (lasts < HORIZON).then(|| lasts.saturating_sub(silence))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_that_keeps_its_room_fills_only_once_its_node_is_cut_off() {
        let (start, seconds) = (Instant::now(), Duration::from_secs);
        let after = |shrinks: u64| {
            let look =
                |it: Filling, at| it.after(Some(100_000 - shrinks * at), 100 * at, start + seconds(at));
            (0..=100).fold(Filling::default(), look)
        };
        let full_in = |it: Filling, is_cut_off, silence| {
            it.full_in(is_cut_off, seconds(silence)).map(|it| it.as_secs_f64().round())
        };
        assert_eq!(full_in(after(0), false, 0), None);
        assert_eq!(full_in(after(0), true, 400), Some(600.0));
        assert_eq!(full_in(after(500), false, 0), Some(100.0));
    }
}
