//! The records of one key and window that may yet be in its sample.

use std::collections::BTreeMap;

use garua_operators::held::Load;
use garua_record::Row;
use garua_sketches::hash;
use serde::{Deserialize, Serialize};

use crate::generator::Generator;

/// What a pool with no record takes, and what a value's tally does.
const EMPTY_BYTES: usize = 128;
const TALLY_BYTES: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rule {
    Reservoir,
    Priority,
    Cluster,
    BinaryBernoulli,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Pool {
    generator: Generator,
    /// Hashes with this seed tell values apart, and rank clusters.
    salt: u64,
    pub(super) seen: u64,
    pub(super) greatest_mark: i64,
    /// By rank, and then by arrival. What a rank means depends on the rule.
    members: BTreeMap<(u64, u64), Row>,
    /// How often each value has come, by its hash. Of clusters, only those in the pool are listed.
    tallies: BTreeMap<u64, u64>,
    /// Binary Bernoulli's round, and how many members are in its sample and not in its reserve.
    round: u32,
    sampled: u64,
    member_bytes: usize,
}

impl Pool {
    pub(super) fn new(mut generator: Generator) -> Self {
        Self {
            salt: generator.next(),
            generator,
            seen: 0,
            greatest_mark: i64::MIN,
            members: BTreeMap::new(),
            tallies: BTreeMap::new(),
            round: 0,
            sampled: 0,
            member_bytes: 0,
        }
    }

    pub(super) fn size_bytes(&self) -> usize {
        EMPTY_BYTES + self.member_bytes + self.tallies.len() * TALLY_BYTES
    }

    /// `take` is the size of the sample, and `value` that of the record's `field`, if the rule has one.
    pub(super) fn offer(&mut self, rule: Rule, take: u64, value: &[u8], record: impl FnOnce() -> Row) {
        match rule {
            Rule::Reservoir => self.offer_to_reservoir(take, record),
            Rule::Priority => self.offer_by_priority(take, value, record),
            Rule::Cluster => self.offer_to_cluster(take, value, record),
            Rule::BinaryBernoulli => {
                let flips = self.generator.next();
                self.offer_with_flips(take, flips, record);
            }
        }
    }

    /// A rank is a seat in the reservoir.
    fn offer_to_reservoir(&mut self, take: u64, record: impl FnOnce() -> Row) {
        self.seen += 1;
        let seat = if self.seen <= take { self.seen - 1 } else { self.generator.below(self.seen) };
        if seat < take {
            self.evict(seat, seat);
            self.seat(seat, record());
        }
    }

    /// The greatest `u^(1/weight)` are the least `-ln(u) / weight`, whose bits sort as they do.
    fn offer_by_priority(&mut self, take: u64, value: &[u8], record: impl FnOnce() -> Row) {
        self.seen += 1;
        let weight = self.tallies.entry(hash(value, self.salt)).or_default();
        *weight += 1;
        let rank = (self.generator.fraction().ln().abs() / *weight as f64).to_bits();
        if self.members.len() as u64 >= take {
            let Some(worst) = self.members.last_entry().filter(|worst| rank < worst.key().0) else { return };
            self.member_bytes -= Load::of(&worst.remove());
        }
        self.seat(rank, record());
    }

    /// The clusters with the least hashes stay. One that is pushed out can never come back, so each is whole.
    fn offer_to_cluster(&mut self, take: u64, value: &[u8], record: impl FnOnce() -> Row) {
        self.seen += 1;
        let rank = hash(value, self.salt);
        *self.tallies.entry(rank).or_default() += 1;
        if self.tallies.len() as u64 > take
            && let Some((worst, _)) = self.tallies.pop_last()
        {
            self.evict(worst, worst);
        }
        if self.tallies.contains_key(&rank) {
            self.seat(rank, record());
        }
    }

    /// `flips` is all the coins that will ever be flipped for the record, from the top bit on. In round `j` the first
    /// `j + 1` are its draw: 0 for the sample, 1 for the reserve. The next is the one that splits the sample.
    pub(super) fn offer_with_flips(&mut self, take: u64, flips: u64, record: impl FnOnce() -> Row) {
        self.seen += 1;
        if flips.leading_zeros() < self.round {
            return;
        }
        self.seat(flips, record());
        self.sampled += u64::from(flips.leading_zeros() > self.round);
        while self.sampled >= take {
            self.round += 1;
            self.evict(1 << (64 - self.round), u64::MAX);
            self.sampled =
                self.members.keys().take_while(|(flips, _)| flips.leading_zeros() > self.round).count()
                    as u64;
        }
    }

    fn seat(&mut self, rank: u64, record: Row) {
        self.member_bytes += Load::of(&record);
        self.members.insert((rank, self.seen), record);
    }

    fn evict(&mut self, least_rank: u64, greatest_rank: u64) {
        let evicted = self.members.extract_if((least_rank, 0)..=(greatest_rank, u64::MAX), |_, _| true);
        self.member_bytes -= evicted.map(|(_, record)| Load::of(&record)).sum::<usize>();
    }

    /// The sample in the order of arrival, each record with its rank. Binary Bernoulli fills it up from the reserve.
    pub(super) fn finish(self, rule: Rule, take: u64) -> impl Iterator<Item = (u64, Row)> {
        let mut sample = Vec::from_iter(self.members.into_iter().take(if rule == Rule::Cluster {
            usize::MAX
        } else {
            take as usize
        }));
        sample.sort_unstable_by_key(|((_, arrival), _)| *arrival);
        sample.into_iter().map(|((rank, _), record)| (rank, record))
    }
}
