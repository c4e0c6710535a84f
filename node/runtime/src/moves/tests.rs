//! The two state machines together, over a link that loses, repeats and delays.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::arrival::Arrival;
use super::departure::{Action, Answer};

#[derive(Default)]
struct Target {
    arrival: Arrival<()>,
    runs: u32,
}

impl Target {
    fn answer(&mut self, step: u64, action: &Action) -> Answer {
        let done = match action {
            Action::Prepare => self.arrival.prepare(step),
            Action::Copy => self.arrival.load(step, ()),
            Action::HandOver => {
                self.arrival.hand_over(step).map(|loaded| self.runs += u32::from(loaded.is_some()))
            }
            Action::Cancel(_) => {
                self.arrival.cancel(step);
                Ok(())
            }
            _ => Ok(()),
        };
        done.map_or_else(|_| Answer::Refused("stale".to_owned()), |()| Answer::Done)
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..ProptestConfig::default()
    })]

    #[test]
    fn the_instance_never_runs_twice_and_is_never_lost(
        faults in prop::collection::vec((0..6_u8, any::<Option<prop::sample::Index>>()), 0..60),
    ) {
        let mut faults = faults.into_iter();
        let mut target = Target::default();
        let mut sent: Vec<(u64, Action)> = Vec::new();
        let (mut step, mut action, mut host_runs) = (1, Action::Prepare, true);
        while action != Action::Finish {
            let (fault, echo) = faults.next().unwrap_or((9, None));
            sent.push((step, action.clone()));
            let answer = if fault == 0 { None } else { Some(target.answer(step, &action)) };
            if let Some(echo) = echo {
                let (step, action) = echo.get(&sent);
                target.answer(*step, action);
            }
            match action {
                Action::Freeze => host_runs = false,
                Action::Cancel(_) => {
                    (step, action, host_runs) = (step + 1, Action::Prepare, true);
                    continue;
                }
                Action::Mourn(_) => prop_assert!(false, "lost, though no node crashed"),
                _ => {}
            }
            prop_assert!(u32::from(host_runs) + target.runs <= 1);
            action = action.next(answer.filter(|_| fault != 1).unwrap_or(Answer::Silence(String::new())));
        }
        for (step, action) in &sent {
            target.answer(*step, action);
        }
        prop_assert_eq!((host_runs, target.runs), (false, 1));
    }
}

#[test]
fn a_target_that_restarted_refuses_the_handover() {
    let answer = Target::default().answer(4, &Action::HandOver);
    assert!(matches!(Action::HandOver.next(answer), Action::Mourn(_)));
}
