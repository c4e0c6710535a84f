//! Telling a bottleneck from an instance's usual ways, after Zhang et al. (2016).
//!
//! A bucket is bad if it is anomalous *and* has a symptom. One without a symptom is healthy, and is learned, so a
//! change of rate raises no alarm and an instance that is saturated from the start never learns that as usual.

use std::collections::VecDeque;

use crate::density::{Density, Sample};
use crate::symptoms::Symptom;
use crate::{Bottleneck, Cause, fuzzy};

const ANOMALOUS: f64 = 0.9;
/// Of the last so many buckets, so many with one cause raise an alarm, and it ends when so few are left.
const BUCKETS: usize = 24;
const TO_RAISE: usize = 18;
const TO_CLEAR: usize = 4;
/// A node's load is known only so much later. The start of a fault would be learned, and then hide the rest.
const UNPROVEN_BUCKETS: usize = 8;
/// Ages are taken from this far below zero, so that a few milliseconds of noise do not count.
const AGE_OFFSET_S: f64 = 0.005;

/// One bucket of an instance.
pub(crate) struct Vitals {
    /// Of its records, when it had handled them. `None` if it had none.
    pub(crate) age_s: Option<f64>,
    pub(crate) cpu_utility: f64,
    pub(crate) acknowledged_per_s: f64,
    pub(crate) out_per_s: f64,
}

pub(crate) struct Detector {
    /// Of latency and CPU utility; and of records acknowledged and put out.
    speed: Density,
    flow: Density,
    /// Healthy so far, and yet to be learned.
    unproven: VecDeque<(Sample, Sample)>,
    verdicts: VecDeque<Option<Cause>>,
    pub(crate) bottleneck: Option<Bottleneck>,
}

impl Detector {
    pub(crate) fn new() -> Self {
        let (speed, flow) = (Density::new([0.1, 0.15]), Density::new([0.1, 0.1]));
        Self { speed, flow, unproven: VecDeque::new(), verdicts: VecDeque::new(), bottleneck: None }
    }

    pub(crate) fn observe(&mut self, vitals: &Vitals, symptom: Option<Symptom>) {
        let speed = vitals.age_s.map(|age| [(age + AGE_OFFSET_S).ln(), vitals.cpu_utility]);
        let flow = [vitals.acknowledged_per_s, vitals.out_per_s].map(f64::ln_1p);
        let is_bad = |symptom: &Symptom| {
            let a = speed.map_or(0.0, |speed| self.speed.likelihood(speed));
            let is_slower = speed.zip(self.speed.mean()).is_some_and(|(now, usual)| now[0] > usual[0]);
            // With a symptom, one likelihood that falls is enough.
            let least = if symptom.is_pressing { a.min(self.flow.likelihood(flow)) } else { a };
            let is_unusual = fuzzy::score(least, least) > ANOMALOUS;
            symptom.is_certain || (symptom.is_pressing || is_slower) && is_unusual
        };
        let has_symptom = symptom.is_some();
        self.judge(symptom.filter(is_bad).map(|symptom| symptom.bottleneck));
        if has_symptom {
            return self.unproven.clear();
        }
        self.unproven.extend(speed.map(|speed| (speed, flow)));
        if self.unproven.len() > UNPROVEN_BUCKETS
            && let Some((speed, flow)) = self.unproven.pop_front()
        {
            self.speed.learn(speed);
            self.flow.learn(flow);
        }
    }

    /// A bucket in which it moved or changed says nothing against it.
    pub(crate) fn excuse(&mut self) {
        self.judge(None);
    }

    fn judge(&mut self, found: Option<Bottleneck>) {
        if self.verdicts.len() == BUCKETS {
            self.verdicts.pop_front();
        }
        self.verdicts.push_back(found.as_ref().map(|found| found.cause));
        let count = |of: &Bottleneck| self.verdicts.iter().filter(|cause| **cause == Some(of.cause)).count();
        let lasting = self.bottleneck.take().filter(|present| count(present) > TO_CLEAR);
        self.bottleneck = found.filter(|found| count(found) >= TO_RAISE).or(lasting);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Feeds so many seconds, and gives the cause that is named at the end.
    fn after(
        detector: &mut Detector,
        seconds: u32,
        age_ms: f64,
        rate: f64,
        pressing: Option<bool>,
    ) -> Option<Cause> {
        for bucket in 0..4 * seconds {
            let wobble = 1.0 + f64::from(bucket * 7 % 5) / 50.0;
            let vitals = Vitals {
                age_s: Some(age_ms * wobble / 1e3),
                cpu_utility: 0.9 / wobble,
                acknowledged_per_s: rate * wobble,
                out_per_s: rate,
            };
            let bottleneck = Bottleneck { cause: Cause::Cpu, evidence: String::new() };
            detector.observe(
                &vitals,
                pressing.map(|is_pressing| Symptom { bottleneck, is_pressing, is_certain: false }),
            );
        }
        detector.bottleneck.as_ref().map(|found| found.cause)
    }

    #[test]
    fn a_change_of_rate_and_a_busy_node_that_does_no_harm_raise_no_alarm() {
        let mut detector = Detector::new();
        assert_eq!(after(&mut detector, 20, 2.0, 100.0, None), None);
        assert_eq!(after(&mut detector, 20, 9.0, 9000.0, None), None);
        assert_eq!(after(&mut detector, 20, 9.0, 9000.0, Some(false)), None);
    }

    #[test]
    fn latency_alone_is_enough_and_the_alarm_ends_with_its_cause() {
        let mut detector = Detector::new();
        after(&mut detector, 20, 2.0, 100.0, None);
        assert_eq!(after(&mut detector, 3, 30.0, 100.0, Some(false)), None);
        assert_eq!(after(&mut detector, 2, 30.0, 100.0, Some(false)), Some(Cause::Cpu));
        assert_eq!(after(&mut detector, 2, 2.0, 100.0, None), Some(Cause::Cpu));
        assert_eq!(after(&mut detector, 4, 2.0, 100.0, None), None);
    }

    #[test]
    fn a_fault_whose_symptom_shows_late_is_not_learned_meanwhile() {
        let mut detector = Detector::new();
        after(&mut detector, 10, 2.0, 100.0, None);
        after(&mut detector, 2, 30.0, 100.0, None);
        assert_eq!(after(&mut detector, 5, 30.0, 100.0, Some(false)), Some(Cause::Cpu));
    }

    #[test]
    fn saturation_from_the_start_is_never_learned_as_healthy() {
        assert_eq!(after(&mut Detector::new(), 600, 500.0, 100.0, Some(true)), Some(Cause::Cpu));
    }
}
