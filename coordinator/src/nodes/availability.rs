//! How much of the time a node is away, as the coordinator sees it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The past counts for less by a factor of e in this time.
const MEMORY_S: f64 = 86_400.0;
/// A new node is taken to have been there for so long, so that its first hiccup does not brand it.
const CREDIT_S: f64 = 600.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Availability {
    watched_s: f64,
    away_s: f64,
}

impl Availability {
    pub(crate) fn note(&mut self, elapsed: Duration, is_away: bool) {
        let (seconds, kept) = (elapsed.as_secs_f64(), (-elapsed.as_secs_f64() / MEMORY_S).exp());
        self.watched_s = self.watched_s * kept + seconds;
        self.away_s = self.away_s * kept + if is_away { seconds } else { 0.0 };
    }

    pub(crate) fn away_share(self) -> f64 {
        self.away_s / (self.watched_s + CREDIT_S)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_counts_and_is_forgotten_within_days() {
        let mut availability = Availability::default();
        let mut after = |minutes: u32, is_away| {
            (0..minutes).for_each(|_| availability.note(Duration::from_secs(60), is_away));
            (availability.away_share() * 1e3).round()
        };
        assert_eq!([after(80, false), after(10, true), after(3 * 1440, false)], [0.0, 102.0, 0.0]);
    }
}
