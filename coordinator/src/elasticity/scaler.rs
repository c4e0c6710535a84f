//! Deciding for one stage: out fast, in slowly, and back again if a step did not help.

use std::collections::VecDeque;
use std::fmt;
use std::time::{Duration, Instant};

use garua_plan::Parallelism;
use garua_stage::KeyGroups;

use super::reading::Reading;
use super::regrouping::{self, Relief};

/// It acts when an instance is busier than the first, and sizes for the second. Between them lies the dead band.
const OVERLOADED: f64 = 0.8;
const AIM: f64 = 0.6;
/// How many readings in a row it takes to add instances or to judge a step, and to remove some.
const BRIEFLY: usize = 5;
const FOR_LONG: usize = 30;
const LEAST_GAIN: f64 = 1.1;
/// How long a step that was undone is not tried again.
const BAN: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    Scale { from: u32, to: u32 },
    Regroup { groups: KeyGroups, from: u32, to: u32 },
}

/// A gain is the stage's capacity after a step, over that before it.
#[derive(Debug)]
pub(super) struct Decision {
    /// `None` if a step is judged and kept.
    pub(super) action: Option<Action>,
    pub(super) why: String,
    pub(super) expected_gain: f64,
    pub(super) seen_gain: Option<f64>,
}

#[derive(Debug, Default)]
pub(super) struct Scaler {
    /// The latest first.
    readings: VecDeque<Reading>,
    trial: Option<Trial>,
    rests_until: Option<Instant>,
    no_more_until: Option<Instant>,
    no_regrouping_until: Option<Instant>,
    /// So many instances were too few for this demand.
    too_few: Option<(u32, f64)>,
    /// Why it stays overloaded.
    pub(super) shortage: Option<&'static str>,
}

/// A step that has yet to be judged.
#[derive(Debug)]
struct Trial {
    action: Action,
    expected_gain: f64,
    capacity_before: f64,
    spread_before: f64,
}

impl Scaler {
    pub(super) fn forget_readings(&mut self) {
        self.readings.clear();
    }

    pub(super) fn rest_until(&mut self, until: Instant) {
        (self.trial, self.rests_until) = (None, self.rests_until.max(Some(until)));
    }

    /// `range` is `None` for a stage whose parallelism is fixed.
    pub(super) fn decide(
        &mut self,
        reading: Reading,
        range: Option<Parallelism>,
        now: Instant,
    ) -> Option<Decision> {
        let count = reading.shares.len() as u32;
        self.readings.push_front(reading);
        self.readings.truncate(FOR_LONG);
        if self.readings.len() < BRIEFLY {
            return None;
        }
        self.shortage = None;
        let decision = match self.trial.take() {
            Some(trial) => self.judge(&trial, now),
            None if holds(self.rests_until, now) => return None,
            None if self.briefly(Reading::peak)[0] > OVERLOADED => {
                self.regroup(now).or_else(|| self.scale_out(count, range?, now))?
            }
            None => self.scale_in(count, range?)?,
        };
        if let (Some(action), None) = (decision.action, decision.seen_gain) {
            let (capacity_before, spread_before) =
                (self.median(Reading::capacity), self.median(Reading::spread));
            self.trial =
                Some(Trial { action, expected_gain: decision.expected_gain, capacity_before, spread_before });
        }
        if decision.action.is_some() {
            self.forget_readings();
        }
        Some(decision)
    }

    /// Of the latest readings, rising.
    fn briefly(&self, figure: impl Fn(&Reading) -> f64) -> Vec<f64> {
        let mut figures = Vec::from_iter(self.readings.iter().take(BRIEFLY).map(figure));
        figures.sort_by(f64::total_cmp);
        figures
    }

    fn median(&self, figure: impl Fn(&Reading) -> f64) -> f64 {
        self.briefly(figure)[BRIEFLY / 2]
    }

    fn regroup(&self, now: Instant) -> Option<Decision> {
        let mut reliefs = self.readings.iter().take(BRIEFLY).map(regrouping::relief);
        let Relief { groups, from, to, gain } =
            reliefs.next()?.filter(|_| !holds(self.no_regrouping_until, now))?;
        reliefs.all(|earlier| earlier.is_some_and(|earlier| earlier.from == from)).then(|| {
            let [hot, cool] = [from, to].map(|index| 100.0 * self.readings[0].shares[index as usize].strain);
            step(
                Action::Regroup { groups, from, to },
                format!("the two are {hot:.0}% and {cool:.0}% busy"),
                gain,
            )
        })
    }

    fn scale_out(&mut self, count: u32, range: Parallelism, now: Instant) -> Option<Decision> {
        let wanted = (self.median(Reading::work) / AIM).ceil();
        let useful = self.median(|reading| {
            let rates = || reading.key_groups.iter().map(|(_, rate)| *rate);
            let most = rates().fold(0.0, f64::max);
            if most > 0.0 { (rates().sum::<f64>() / most).ceil() } else { f64::INFINITY }
        });
        let to = (wanted.min(useful) as u32).min(range.max);
        self.shortage = match () {
            () if useful <= f64::from(count) => Some("one key group has too many of its records"),
            () if holds(self.no_more_until, now) => {
                Some("more instances did not help, so it may need more nodes")
            }
            () if count >= range.max => Some("it has the `max` of its `parallelism`"),
            () => None,
        };
        (self.shortage.is_none() && to > count).then(|| self.scaling(count, to))
    }

    fn scale_in(&self, count: u32, range: Parallelism) -> Option<Decision> {
        let most = |figure: fn(&Reading) -> f64| self.readings.iter().map(figure).fold(0.0, f64::max);
        let least = self.too_few.filter(|(_, demand)| most(|it| it.demand) > OVERLOADED * demand);
        let to = ((most(Reading::work) / AIM).ceil() as u32)
            .max(range.min)
            .max(least.map_or(0, |(few, _)| few + 1));
        (self.readings.len() == FOR_LONG && to < count).then(|| self.scaling(count, to))
    }

    fn scaling(&self, from: u32, to: u32) -> Decision {
        let (demand, work) = (self.median(|it| it.demand), self.median(Reading::work));
        let why = format!("{demand:.0} records a second are work for {work:.1}");
        step(Action::Scale { from, to }, why, f64::from(to) / f64::from(from))
    }

    fn judge(&mut self, trial: &Trial, now: Instant) -> Decision {
        let over = |after: f64, before: f64| if before > 0.0 { after / before } else { 1.0 };
        let mut gain = over(self.median(Reading::capacity), trial.capacity_before);
        let is_overloaded = self.median(Reading::peak) > OVERLOADED;
        let undoing = match trial.action {
            Action::Scale { from, to } if to < from => is_overloaded.then(|| {
                self.too_few = Some((to, self.median(|it| it.demand)));
                (Action::Scale { from: to, to: from }, "it is overloaded with fewer")
            }),
            Action::Scale { from, to } => {
                // Any more is the machine's noise, and not the step's doing.
                gain = gain.min(over(self.median(Reading::spread), trial.spread_before));
                (is_overloaded && gain < LEAST_GAIN).then(|| {
                    self.no_more_until = Some(now + BAN);
                    let why = match self.median(Reading::spread) < LEAST_GAIN * trial.spread_before {
                        true => "more instances did not help, since its records do not spread over them",
                        false => "more instances did not help, since they are slower together",
                    };
                    (Action::Scale { from: to, to: from }, why)
                })
            }
            Action::Regroup { groups, from, to } => (is_overloaded && gain < 1.0).then(|| {
                self.no_regrouping_until = Some(now + BAN);
                (Action::Regroup { groups, from: to, to: from }, "moving them made it slower")
            }),
        };
        let (expected_gain, verdict) =
            (rounded(trial.expected_gain), undoing.map_or("the step is kept", |it| it.1));
        let why = format!(
            "{verdict}; its capacity is {gain:.2} times what it was, and {expected_gain:.2} was expected"
        );
        Decision { action: undoing.map(|it| it.0), why, expected_gain, seen_gain: Some(rounded(gain)) }
    }
}

fn step(action: Action, why: String, expected_gain: f64) -> Decision {
    Decision { action: Some(action), why, expected_gain: rounded(expected_gain), seen_gain: None }
}

fn rounded(gain: f64) -> f64 {
    (gain * 100.0).round() / 100.0
}

fn holds(until: Option<Instant>, now: Instant) -> bool {
    until.is_some_and(|until| now < until)
}

impl fmt::Display for Action {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scale { from, to } => write!(formatter, "scale from {from} to {to}"),
            Self::Regroup { groups, from, to } => {
                write!(formatter, "move key groups from instance {from} to {to} ({})", groups.iter().count())
            }
        }
    }
}

#[cfg(test)]
#[path = "scaler_tests.rs"]
mod tests;
