//! Choosing the key groups that would relieve a stage's busiest instance.

use garua_stage::KeyGroups;

use super::reading::Reading;

/// The busier of the two must come down by this factor.
const LEAST_GAIN: f64 = 1.2;

pub(super) struct Relief {
    pub(super) groups: KeyGroups,
    pub(super) from: u32,
    pub(super) to: u32,
    pub(super) gain: f64,
}

/// From the busiest instance to the least busy, until the two are alike.
pub(super) fn relief(reading: &Reading) -> Option<Relief> {
    let ranked = || (0..).zip(&reading.shares);
    let (from, hot) = ranked().max_by(|a, b| a.1.strain.total_cmp(&b.1.strain))?;
    let (to, cool) = ranked().min_by(|a, b| a.1.strain.total_cmp(&b.1.strain))?;
    let mut owned =
        Vec::from_iter(reading.key_groups.iter().enumerate().filter(|(_, (owner, _))| *owner == from));
    owned.sort_by(|a, b| b.1.1.total_cmp(&a.1.1));
    let dealt: f64 = owned.iter().map(|(_, (_, rate))| rate).sum();
    // The strain of one with few records is mostly overhead, and says little of what more would cost there.
    let dearness = match cool.records_per_s > hot.records_per_s / 4.0 {
        true => (cool.strain / cool.records_per_s) / (hot.strain / hot.records_per_s),
        false => 1.0,
    };
    let (mut giver, mut taker, mut groups) = (hot.strain, cool.strain, Vec::new());
    for (group, (_, rate)) in owned.into_iter().filter(|(_, (_, rate))| *rate > 0.0) {
        let strain = hot.strain * rate / dealt;
        if taker + strain * dearness < giver - strain / 2.0 {
            (giver, taker) = (giver - strain, taker + strain * dearness);
            groups.push(group);
        }
    }
    let gain = hot.strain / giver.max(taker);
    (gain >= LEAST_GAIN).then(|| Relief { groups: groups.into_iter().collect(), from, to, gain })
}
