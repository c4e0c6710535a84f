//! Holding the instances of one run on one node to their plan's `limits`.

use std::collections::BTreeMap;
use std::time::Duration;

use garua_record::time::MILLISECOND;
use parking_lot::Mutex;

use crate::InstanceId;

/// An instance's status begins with this while it takes no records because of the limit.
pub const OVER_MEMORY: &str = "the plan's state is past its `limits.memory`";

/// Time that was left unused counts for this long, so that a light load adds no delay.
const BURST: i64 = 100 * MILLISECOND;

/// Times are by the steady clock.
#[derive(Default)]
pub struct Ration(Mutex<Use>);

#[derive(Default)]
struct Use {
    /// By when the processor time that was taken has been earned.
    earned_at: i64,
    state_bytes: BTreeMap<InstanceId, u64>,
}

impl Ration {
    /// Until when its instances have to rest, if they do.
    pub(crate) fn rests_until(&self, now: i64) -> Option<i64> {
        Some(self.0.lock().earned_at).filter(|earned_at| *earned_at > now)
    }

    pub(crate) fn charge(&self, cpu: Duration, cores: f64, now: i64) {
        let cost = (cpu.as_micros() as f64 / cores) as i64;
        let earned_at = &mut self.0.lock().earned_at;
        *earned_at = (*earned_at).max(now - BURST - cpu.as_micros() as i64) + cost;
    }

    /// Gives that of all instances.
    pub(crate) fn note_state(&self, id: InstanceId, bytes: u64) -> u64 {
        let state_bytes = &mut self.0.lock().state_bytes;
        state_bytes.insert(id, bytes);
        state_bytes.values().sum()
    }

    pub(crate) fn forget_state(&self, id: InstanceId) {
        self.0.lock().state_bytes.remove(&id);
    }
}

#[cfg(test)]
mod tests {
    use garua_record::time::SECOND;

    use super::*;

    #[test]
    fn work_that_never_ends_gets_its_share_and_idleness_earns_little() {
        let (ration, start) = (Ration::default(), 1000 * SECOND);
        let (mut now, mut worked) = (start, 0);
        while now < start + 10 * SECOND {
            now = ration.rests_until(now).unwrap_or(now) + MILLISECOND;
            ration.charge(Duration::from_millis(1), 0.25, now);
            worked += 1;
        }
        assert!((2500..2550).contains(&worked), "{worked}");
    }
}
