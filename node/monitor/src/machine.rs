//! Following the machine's gauges.

use std::time::Duration;

use crate::gauges::Processors;
use crate::{Gauges, NodeLoad, Pool, share};

#[derive(Default)]
pub struct MachineWatch {
    before: Option<(Duration, Gauges, Duration)>,
    disk_busy_share: f64,
}

impl MachineWatch {
    /// Since the last call, and without links. `disk_waits` is the time so far in which a write was under way.
    pub fn observe(&mut self, now: Duration, gauges: Gauges, disk_waits: Duration) -> NodeLoad {
        let present = (now, gauges.clone(), disk_waits);
        let (then, before, disk_waits_then) = self.before.replace(present.clone()).unwrap_or(present);
        let elapsed = now.saturating_sub(then);
        let cores =
            |now: Duration, then| now.saturating_sub(then).as_secs_f64() / elapsed.as_secs_f64().max(1e-3);
        let own_cpu_cores = cores(gauges.own_cpu, before.own_cpu);
        let pool = |(now, then): (Processors, Processors)| {
            // Where the kernel does not tell, other programs' use shows in the periods that were spent.
            let spent = now.cores * share(now.throttled, then.throttled, elapsed);
            let used =
                now.used.zip(then.used).map_or(own_cpu_cores.max(spent), |(now, then)| cores(now, then));
            Pool { id: now.id, cores: now.cores, used_cores: used.min(now.cores) }
        };
        let pressure =
            |now: Option<Duration>, then| now.zip(then).map(|(now, then)| share(now, then, elapsed));
        // Checkpoints come in bursts.
        self.disk_busy_share =
            f64::midpoint(self.disk_busy_share, share(disk_waits, disk_waits_then, elapsed));
        let pools = [gauges.machine.zip(before.machine), gauges.quota.zip(before.quota)];
        NodeLoad {
            pools: pools.into_iter().flatten().map(pool).collect(),
            own_cpu_cores,
            cpu_pressure: pressure(gauges.cpu_waits, before.cpu_waits),
            memory_pressure: pressure(gauges.memory_waits, before.memory_waits),
            memory_bytes: gauges.memory.map(|(all, _)| all),
            free_memory_bytes: gauges.memory.map(|(_, free)| free),
            disk_busy_share: self.disk_busy_share,
            links: Default::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outside_load_in_a_cgroup_shows_in_its_throttling() {
        let gauges = |own_ms, throttled_ms| Gauges {
            own_cpu: Duration::from_millis(own_ms),
            quota: Some(Processors {
                cores: 0.5,
                throttled: Duration::from_millis(throttled_ms),
                ..Default::default()
            }),
            ..Gauges::default()
        };
        let mut watch = MachineWatch::default();
        let mut free = |second, gauges| {
            watch.observe(Duration::from_secs(second), gauges, Duration::ZERO).free_cpu_cores()
        };
        assert_eq!(
            [free(0, gauges(0, 0)), free(1, gauges(250, 0)), free(2, gauges(260, 1000))],
            [0.5, 0.25, 0.0]
        );
    }
}
