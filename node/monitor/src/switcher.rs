//! When an instance should work on the GPU: once the CPU holds it below its rate, and for as long as that helps.

use std::collections::VecDeque;
use std::time::Duration;

use garua_stage::{Device, DeviceStatus};
use serde::{Deserialize, Serialize};

use crate::{Cause, InstanceLoad, NodeLoad};

/// The rounds whose figures are compared, and those before them on the GPU, in which the models are copied.
const MEASURED_ROUNDS: usize = 4;
const SETTLING_ROUNDS: usize = 2;
/// After a try that has failed. It doubles each time.
const FIRST_PAUSE: Duration = Duration::from_secs(60);
/// The CPU must have had room for so long. It doubles each time that the GPU is needed again soon.
const FIRST_CALM: Duration = Duration::from_secs(10);
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// An instance has one thread to count on.
const MOST_CORES: f64 = 0.7;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SwitchKind {
    ToGpu,
    /// It stays on the GPU.
    Assessed,
    ToCpu,
    Unavailable,
}

/// What has happened, for an event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Switch {
    pub kind: SwitchKind,
    /// It follows the instance's name.
    pub words: String,
    /// Records a second on the CPU, and on the GPU if that has been measured.
    pub rates: (f64, Option<f64>),
}

#[derive(Debug, Default, PartialEq)]
pub struct Decision {
    pub use_gpu: Option<bool>,
    pub news: Option<Switch>,
}

#[derive(Clone, Copy, Default)]
struct Pace {
    per_s: f64,
    occupancy: f64,
    cores: f64,
}

#[derive(Clone, Copy, Default)]
enum Stage {
    #[default]
    OnCpu,
    Asked,
    /// For so many rounds.
    OnTrial(usize),
    /// With since when the CPU would do.
    OnGpu(Option<Duration>),
}

#[derive(Default)]
pub struct Switcher {
    stage: Stage,
    /// The latest first.
    rounds: VecDeque<Pace>,
    on_cpu: Pace,
    /// How many tries have failed in a row, and when it may try again.
    failures: u32,
    not_before: Duration,
    /// How often it has come back to the GPU soon after leaving, and when it has left last.
    relapses: u32,
    left_at: Option<Duration>,
}

impl Switcher {
    /// Once a round.
    pub fn decide(
        &mut self,
        now: Duration,
        status: &DeviceStatus,
        load: &InstanceLoad,
        node: &NodeLoad,
    ) -> Decision {
        let Some(required) = status.required_per_s else {
            *self = Self::default();
            return Decision::default();
        };
        self.rounds.push_front(Pace {
            per_s: load.records_in_per_s,
            occupancy: load.occupancy(),
            cores: load.cpu_cores,
        });
        self.rounds.truncate(MEASURED_ROUNDS);
        let (pace, before) = (self.pace(), self.on_cpu.per_s);
        match (self.stage, &status.device) {
            (Stage::OnCpu, Device::Cpu | Device::NoGpu(_))
                if is_limited(load) && pace.per_s < required && now >= self.not_before =>
            {
                let is_soon = self.left_at.take().is_some_and(|at| now - at < LONGEST_WAIT);
                self.relapses = if is_soon { self.relapses + 1 } else { 0 };
                (self.stage, self.on_cpu) = (Stage::Asked, pace);
                Decision { use_gpu: Some(true), news: None }
            }
            (Stage::OnCpu, _) | (Stage::Asked, Device::Preparing) => Decision::default(),
            // Its status may be older than the order.
            (Stage::Asked, Device::Cpu) => Decision { use_gpu: Some(true), news: None },
            (Stage::Asked, Device::NoGpu(cause)) => {
                self.give_up(now);
                let words = format!("cannot switch to a GPU: {cause}");
                Decision {
                    use_gpu: None,
                    news: self.news(SwitchKind::Unavailable, words, None).filter(|_| self.failures == 1),
                }
            }
            (Stage::Asked, Device::Gpu(name)) => {
                self.stage = Stage::OnTrial(0);
                let words = format!(
                    "has switched to the GPU `{name}`: the CPU held it to {before:.1} frames a second, and it needs {required}"
                );
                Decision { use_gpu: None, news: self.news(SwitchKind::ToGpu, words, None) }
            }
            (Stage::OnTrial(rounds), Device::Gpu(_)) if rounds + 1 < SETTLING_ROUNDS + MEASURED_ROUNDS => {
                self.stage = Stage::OnTrial(rounds + 1);
                Decision::default()
            }
            (Stage::OnTrial(_), Device::Gpu(_)) => self.assess(now, pace),
            (Stage::OnGpu(calm_since), Device::Gpu(_)) => self.review(now, calm_since, pace, node),
            (_, Device::NoGpu(cause)) => {
                self.give_up(now);
                Decision {
                    use_gpu: None,
                    news: self.news(SwitchKind::ToCpu, format!("is back on the CPU: {cause}"), None),
                }
            }
            // A change of the plan has made the operator anew.
            (_, Device::Cpu | Device::Preparing) => {
                self.stage = Stage::OnCpu;
                Decision::default()
            }
        }
    }

    /// Whether a GPU keeps the instance at its rate, or may yet. Then a busy node that has one need not give it up.
    pub fn has_hope(&self, status: &DeviceStatus, load: &InstanceLoad, has_gpu: bool) -> bool {
        match (self.stage, status.required_per_s) {
            (_, None) => false,
            (Stage::OnGpu(_), Some(required)) => !is_limited(load) || self.pace().per_s >= required,
            (Stage::OnCpu, _) => self.failures == 0 || !has_gpu,
            _ => true,
        }
    }

    fn assess(&mut self, now: Duration, pace: Pace) -> Decision {
        let (gain, before) = (pace.per_s / self.on_cpu.per_s.max(1e-3), self.on_cpu.per_s);
        // Where the camera sets the pace, a gain shows as time to spare.
        let is_better = gain > 1.1 || gain > 0.95 && pace.occupancy < self.on_cpu.occupancy / 2.0;
        let figures = format!("{:.1} frames a second, against {before:.1} on the CPU", pace.per_s);
        if is_better {
            (self.stage, self.failures) = (Stage::OnGpu(None), 0);
            let words = format!("stays on the GPU, with {figures}");
            return Decision { use_gpu: None, news: self.news(SwitchKind::Assessed, words, Some(pace)) };
        }
        self.give_up(now);
        let words = format!("is back on the CPU: the GPU was no faster, with {figures}");
        Decision { use_gpu: Some(false), news: self.news(SwitchKind::ToCpu, words, Some(pace)) }
    }

    fn review(
        &mut self,
        now: Duration,
        calm_since: Option<Duration>,
        pace: Pace,
        node: &NodeLoad,
    ) -> Decision {
        let (needed, free) =
            (self.on_cpu.cores / self.on_cpu.per_s.max(1e-3) * pace.per_s, node.free_cpu_cores());
        let has_room = needed < MOST_CORES && free + pace.cores > 1.25 * needed && !node.is_overloaded();
        let calm_since = has_room.then(|| calm_since.unwrap_or(now));
        if calm_since.is_none_or(|since| now - since < doubled(FIRST_CALM, self.relapses)) {
            self.stage = Stage::OnGpu(calm_since);
            return Decision::default();
        }
        (self.stage, self.left_at) = (Stage::OnCpu, Some(now));
        let words = format!("is back on the CPU: it needs {needed:.2} cores there, and {free:.2} are free");
        Decision { use_gpu: Some(false), news: self.news(SwitchKind::ToCpu, words, Some(pace)) }
    }

    fn give_up(&mut self, now: Duration) {
        (self.stage, self.not_before) = (Stage::OnCpu, now + doubled(FIRST_PAUSE, self.failures));
        self.failures += 1;
    }

    fn news(&self, kind: SwitchKind, words: String, on_gpu: Option<Pace>) -> Option<Switch> {
        Some(Switch { kind, words, rates: (self.on_cpu.per_s, on_gpu.map(|pace| pace.per_s)) })
    }

    fn pace(&self) -> Pace {
        let mean =
            |of: fn(&Pace) -> f64| self.rounds.iter().map(of).sum::<f64>() / self.rounds.len().max(1) as f64;
        Pace { per_s: mean(|it| it.per_s), occupancy: mean(|it| it.occupancy), cores: mean(|it| it.cores) }
    }
}

fn is_limited(load: &InstanceLoad) -> bool {
    load.bottleneck.as_ref().is_some_and(|found| found.cause == Cause::Cpu)
}

fn doubled(wait: Duration, times: u32) -> Duration {
    (wait * 2_u32.pow(times.min(16))).min(LONGEST_WAIT)
}

#[cfg(test)]
mod tests {
    use super::SwitchKind::*;
    use super::*;
    use crate::{Bottleneck, Pool};

    /// A camera of 25 frames a second, on a node that is loaded from outside when `is_loaded` says so. `gpu` gives
    /// what that manages at each second, if it is there.
    fn events(
        is_loaded: fn(u64) -> bool,
        loaded_per_s: f64,
        gpu: fn(u64) -> Option<f64>,
    ) -> Vec<(u64, SwitchKind)> {
        let (mut switcher, mut wants_gpu, mut events) = (Switcher::default(), false, Vec::new());
        for second in 0..250 {
            let on_cpu = if is_loaded(second) { loaded_per_s } else { 100.0 };
            let (device, capacity) = match (wants_gpu, gpu(second)) {
                (true, Some(capacity)) => (Device::Gpu("card".into()), capacity),
                (true, None) => (Device::NoGpu("gone".into()), on_cpu),
                (false, _) => (Device::Cpu, on_cpu),
            };
            let per_s = capacity.min(25.0);
            let load = InstanceLoad {
                records_in_per_s: per_s,
                busy_share: per_s / capacity,
                cpu_cores: per_s / 100.0,
                bottleneck: (per_s < 25.0).then(|| Bottleneck { cause: Cause::Cpu, evidence: String::new() }),
                ..InstanceLoad::default()
            };
            let pool = Pool { id: 0, cores: 2.0, used_cores: if is_loaded(second) { 2.0 } else { 0.3 } };
            let node = NodeLoad { pools: vec![pool], ..NodeLoad::default() };
            let status = DeviceStatus { device, required_per_s: Some(14.0) };
            let decision = switcher.decide(Duration::from_secs(second), &status, &load, &node);
            wants_gpu = decision.use_gpu.unwrap_or(wants_gpu);
            events.extend(decision.news.map(|news| (second, news.kind)));
        }
        events
    }

    #[test]
    fn it_uses_the_gpu_while_the_load_lasts_and_is_slower_to_leave_after_a_relapse() {
        let events = events(|second| (10..50).contains(&(second % 130)), 8.0, |_| Some(500.0));
        assert_eq!(
            events,
            [(13, ToGpu), (19, Assessed), (60, ToCpu), (143, ToGpu), (149, Assessed), (200, ToCpu)]
        );
    }

    #[test]
    fn a_gpu_that_is_no_faster_is_left_and_tried_ever_more_rarely() {
        let events = events(|_| true, 8.0, |_| Some(5.0));
        assert_eq!(events, [(1, ToGpu), (7, ToCpu), (68, ToGpu), (74, ToCpu), (195, ToGpu), (201, ToCpu)]);
    }

    #[test]
    fn a_missing_gpu_is_told_of_once_and_so_is_a_lost_one() {
        assert_eq!(events(|_| true, 8.0, |_| None), [(1, Unavailable)]);
        let lost = events(|_| true, 8.0, |second| (second < 30).then_some(500.0));
        assert_eq!(lost, [(1, ToGpu), (7, Assessed), (30, ToCpu)]);
    }

    #[test]
    fn a_stage_that_has_its_rate_stays_on_the_cpu() {
        assert_eq!(events(|_| true, 20.0, |_| Some(500.0)), []);
    }
}
