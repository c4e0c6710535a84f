//! How closely a run's nodes watch each other.

use garua_record::time::{MILLISECOND, SECOND};

const USUAL_PATIENCE: i64 = 1200 * MILLISECOND;

/// All are in microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tempo {
    pub(crate) ping_interval: i64,
    /// The least silence that makes a node count as lost.
    pub(crate) patience: i64,
    /// How often a node reports to the coordinator.
    pub report_interval: i64,
    /// If a holder misses a node too, this much silence at the coordinator confirms it.
    pub confirming_silence: i64,
}

impl Tempo {
    /// Across a metered link, whatever the plan asks for.
    pub const METERED: Self = Self {
        ping_interval: 10 * SECOND,
        patience: 25 * SECOND,
        report_interval: 20 * SECOND,
        confirming_silence: 25 * SECOND,
    };

    /// With a stage that is to `recover_within` some time, noticing a loss may take three tenths of that.
    pub fn new(recover_within: Option<i64>) -> Self {
        match recover_within.map(|time| time / 10 * 3).filter(|patience| *patience < USUAL_PATIENCE) {
            Some(patience) => Self {
                ping_interval: patience / 5,
                patience,
                report_interval: patience / 3,
                confirming_silence: patience * 3 / 4,
            },
            None => Self {
                ping_interval: 250 * MILLISECOND,
                patience: USUAL_PATIENCE,
                report_interval: SECOND,
                confirming_silence: 1150 * MILLISECOND,
            },
        }
    }
}

impl Default for Tempo {
    fn default() -> Self {
        Self::new(None)
    }
}
