//! The seeds that every change must pass. `scripts/simulate` runs any others.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use parking_lot::Mutex;

use crate::{Path, Tally, simulate};

const SEEDS: u64 = 400;

#[test]
fn the_first_seeds_pass_and_take_every_path() {
    let (next, tally) = (AtomicU64::new(0), Mutex::new(Tally::default()));
    let work = || {
        while let seed @ ..SEEDS = next.fetch_add(1, Ordering::Relaxed) {
            let more = simulate(seed, false).unwrap_or_else(|failure| panic!("{failure}"));
            tally.lock().add(&more);
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(work);
        }
    });
    let tally = tally.into_inner();
    for (path, text) in Path::ALL {
        assert!(tally.of(*path) >= 3, "too few {text}:\n{tally}");
    }
}

#[test]
fn a_seed_repeats_its_run() {
    for seed in 0..10 {
        assert_eq!(simulate(seed, false).unwrap(), simulate(seed, false).unwrap(), "seed {seed}");
    }
}

/// An exactly-once sink is stalled while a change gives it another file, and its region is then rolled back.
#[test]
fn a_stalled_sink_that_is_given_another_file_writes_nothing_twice() {
    simulate(2150, false).unwrap_or_else(|failure| panic!("{failure}"));
}

/// A change removes a node's last instance, whose part is in the checkpoint that is being committed.
#[test]
fn a_checkpoint_commits_although_one_of_its_instances_is_removed() {
    for seed in [7476, 8287] {
        simulate(seed, false).unwrap_or_else(|failure| panic!("{failure}"));
    }
}

/// A file sink that writes at once has moved, and its new node loses power before the move commits.
#[test]
fn a_move_that_is_rolled_back_leaves_no_half_line() {
    simulate(9430, false).unwrap_or_else(|failure| panic!("{failure}"));
}

/// A region rolls back behind one change, and the next falls due before the replay has come as far as the first life.
#[test]
fn a_replay_catches_up_before_it_turns_a_second_time() {
    simulate(5225, false).unwrap_or_else(|failure| panic!("{failure}"));
}

/// Only one holder has the first checkpoint, and there it is damaged.
#[test]
fn a_plan_starts_although_a_checkpoint_that_never_committed_is_damaged() {
    simulate(6097, false).unwrap_or_else(|failure| panic!("{failure}"));
}

/// A source loses all its checkpoints after a turn, and a stage behind it rolls back to just after its own.
#[test]
fn a_source_that_starts_anew_turns_although_its_receivers_have_not_caught_up() {
    for seed in [707, 851, 1592, 1711] {
        simulate(seed, false).unwrap_or_else(|failure| panic!("{failure}"));
    }
}
