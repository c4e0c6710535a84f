//! Sets of key groups, and which instance of a stage owns each.

use std::ops::{BitAnd, Not};

use serde::{Deserialize, Serialize};

use crate::KEY_GROUPS;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyGroups(u128);

/// For each key group, the instance that owns it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owners(Vec<u8>);

impl KeyGroups {
    pub const ALL: Self = Self(u128::MAX);

    #[inline]
    pub fn contains(self, group: usize) -> bool {
        group < KEY_GROUPS && self.0 >> group & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..KEY_GROUPS).filter(move |group| self.contains(*group))
    }
}

impl FromIterator<usize> for KeyGroups {
    fn from_iter<I: IntoIterator<Item = usize>>(groups: I) -> Self {
        Self(groups.into_iter().filter(|group| *group < KEY_GROUPS).fold(0, |set, group| set | 1 << group))
    }
}

impl Not for KeyGroups {
    type Output = Self;

    fn not(self) -> Self {
        Self(!self.0)
    }
}

impl BitAnd for KeyGroups {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Owners {
    /// In even runs.
    pub fn even(instances: u32) -> Self {
        Self((0..KEY_GROUPS).map(|group| (group * instances as usize / KEY_GROUPS) as u8).collect())
    }

    #[inline]
    pub fn of(&self, group: usize) -> usize {
        self.0[group].into()
    }

    pub fn groups_of(&self, instance: u32) -> KeyGroups {
        (0..KEY_GROUPS).filter(|group| self.of(*group) == instance as usize).collect()
    }

    pub fn fit(&self, instances: u32) -> bool {
        self.0.len() == KEY_GROUPS && self.0.iter().all(|owner| u32::from(*owner) < instances)
    }

    pub fn give(&mut self, groups: KeyGroups, instance: u32) {
        groups.iter().for_each(|group| self.0[group] = instance as u8);
    }

    /// Even shares for so many instances, with as few key groups as possible changing hands.
    pub fn rescaled(&self, instances: u32) -> Self {
        let mut by_size: Vec<u32> = (0..instances).collect();
        by_size.sort_by_key(|instance| std::cmp::Reverse(self.groups_of(*instance).0.count_ones()));
        let mut room = vec![0; instances as usize];
        for (rank, instance) in by_size.into_iter().enumerate() {
            room[instance as usize] = KEY_GROUPS / room.len() + usize::from(rank < KEY_GROUPS % room.len());
        }
        let mut homeless = Vec::new();
        for group in 0..KEY_GROUPS {
            match room.get_mut(self.of(group)).filter(|left| **left > 0) {
                Some(left) => *left -= 1,
                None => homeless.push(group),
            }
        }
        let vacancies = room.into_iter().zip(0..).flat_map(|(left, owner)| std::iter::repeat_n(owner, left));
        let mut owners = self.clone();
        homeless
            .into_iter()
            .zip(vacancies)
            .for_each(|(group, owner): (_, u32)| owners.0[group] = owner as u8);
        owners
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rescaling_evens_the_shares_and_moves_no_more_than_it_must() {
        let mut owners = Owners::even(1);
        for (instances, moved) in [(2, 64), (3, 42), (4, 32), (4, 0), (2, 64), (128, 126), (1, 127)] {
            let next = owners.rescaled(instances);
            let sizes = (0..instances).map(|instance| next.groups_of(instance).iter().count());
            assert!(next.fit(instances) && sizes.clone().max().unwrap() - sizes.min().unwrap() <= 1);
            assert_eq!((0..KEY_GROUPS).filter(|group| owners.of(*group) != next.of(*group)).count(), moved);
            owners = next;
        }
    }
}
