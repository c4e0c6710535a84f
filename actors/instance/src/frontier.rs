//! How far event time has come over several inputs.

use serde::{Deserialize, Serialize};

/// The watermark of an input that has said nothing yet.
pub(crate) const NO_WATERMARK: i64 = i64::MIN;

/// The progress of one partition, channel or instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Frontier {
    pub(crate) watermark: i64,
    pub(crate) flow: Flow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Flow {
    Active,
    /// Quiet for so long that it holds no other input back.
    Idle,
    Ended,
}

impl Default for Frontier {
    fn default() -> Self {
        Self { watermark: NO_WATERMARK, flow: Flow::Active }
    }
}

impl Frontier {
    /// Moves up to the least watermark of the active inputs. With none active it takes the greatest, so that
    /// the outcome does not depend on which fell quiet last.
    pub(crate) fn follow(&mut self, inputs: impl Iterator<Item = Self>) {
        let (mut least_active, mut greatest, mut any_idle) = (None::<i64>, NO_WATERMARK, false);
        for input in inputs {
            greatest = greatest.max(input.watermark);
            any_idle |= input.flow == Flow::Idle;
            if input.flow == Flow::Active {
                least_active = Some(least_active.map_or(input.watermark, |least| least.min(input.watermark)));
            }
        }
        self.watermark = self.watermark.max(least_active.unwrap_or(greatest));
        self.flow = match (least_active, any_idle) {
            (Some(_), _) => Flow::Active,
            (None, true) => Flow::Idle,
            (None, false) => Flow::Ended,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::{Flow::*, *};

    fn follow(inputs: &[(i64, Flow)]) -> (i64, Flow) {
        let mut frontier = Frontier { watermark: 5, flow: Active };
        frontier.follow(inputs.iter().map(|&(watermark, flow)| Frontier { watermark, flow }));
        (frontier.watermark, frontier.flow)
    }

    #[test]
    fn only_active_inputs_hold_time_back_and_it_never_goes_back() {
        assert_eq!(follow(&[(30, Active), (20, Active), (10, Idle), (7, Ended)]), (20, Active));
        assert_eq!(follow(&[(1, Active), (20, Active)]), (5, Active));
        assert_eq!(follow(&[(10, Idle), (20, Ended)]), (20, Idle));
        assert_eq!(follow(&[(10, Ended), (20, Ended)]), (20, Ended));
    }
}
