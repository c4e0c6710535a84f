//! An instance's virtual position: where it would be best, were there a node at every point.

use garua_plan::Policy;

use crate::coordinate::Point;

/// How often each instance follows its neighbours.
pub(super) const STEPS: u32 = 32;
const FIRST_SLACK_S: f64 = 0.1;
const SLACK_DECAY: f64 = 0.85;
/// Two neighbours that each went all the way to the other would swap places for ever.
const DAMPING: f64 = 0.8;
const MAX_DESCENT_STEPS: usize = 60;
const SMALL_S: f64 = 1e-6;

pub(super) struct Pull {
    pub(super) toward: Point,
    pub(super) rate: f64,
    pub(super) is_fixed: bool,
}

/// The position after the `step`th time.
pub(super) fn relax(policy: Policy, position: Point, pulls: &[Pull], step: u32) -> Point {
    let total: f64 = pulls.iter().map(|pull| pull.rate).sum();
    if total <= 0.0 {
        return position;
    }
    let centroid =
        pulls.iter().fold(Point::default(), |sum, pull| sum.shifted(&pull.toward, pull.rate / total));
    let best = match policy {
        Policy::Pietzuch => centroid,
        _ => least_usage(centroid, pulls, total, FIRST_SLACK_S * SLACK_DECAY.powi(step as i32)),
    };
    position.shifted(&best.minus(&position), DAMPING)
}

/// Rizou's descent. Two instances at one point would hold each other there, so a link between unpinned
/// instances is soft within `slack_s`, which shrinks with each step.
fn least_usage(centroid: Point, pulls: &[Pull], total_rate: f64, slack_s: f64) -> Point {
    let length_s = |at: &Point, pull: &Pull| {
        let distance_s = at.distance(&pull.toward);
        if pull.is_fixed { distance_s } else { (distance_s * distance_s + slack_s * slack_s).sqrt() }
    };
    let usage =
        |at: &Point| pulls.iter().map(|pull| pull.rate / total_rate * length_s(at, pull)).sum::<f64>();
    let (mut at, mut cost) = (centroid, usage(&centroid));
    for pull in pulls {
        let cost_there = usage(&pull.toward);
        if cost_there < cost {
            (at, cost) = (pull.toward, cost_there);
        }
    }
    let mut stride_s = pulls.iter().map(|pull| at.distance(&pull.toward)).fold(0.0, f64::max);
    for _ in 0..MAX_DESCENT_STEPS {
        let downhill = pulls.iter().fold(Point::default(), |sum, pull| {
            sum.shifted(&pull.toward.minus(&at), pull.rate / total_rate / length_s(&at, pull).max(SMALL_S))
        });
        if stride_s < SMALL_S || downhill.length() < SMALL_S {
            break;
        }
        let next = at.shifted(&downhill, stride_s / downhill.length());
        match usage(&next) {
            lower if lower < cost => (at, cost) = (next, lower),
            _ => stride_s /= 2.0,
        }
    }
    at
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rizou_goes_to_the_heavy_neighbour_and_a_spring_stops_short() {
        let pull = |x, rate| Pull { toward: Point([x, 0., 0., 0., 0., 0., 0., 0.]), rate, is_fixed: true };
        let pulls = [pull(0.0, 1.0), pull(0.1, 3.0)];
        let settle =
            |policy| (1..=STEPS).fold(Point::default(), |at, step| relax(policy, at, &pulls, step)).0[0];
        assert!((settle(Policy::Rizou) - 0.1).abs() < 1e-6);
        assert!((settle(Policy::Pietzuch) - 0.075).abs() < 1e-6);
    }
}
