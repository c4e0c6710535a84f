//! Runs the recovery protocol through faults, from a seed and on virtual time.
//!
//! Shares, instances, operators and the choice of leaders are the production code. Around them stand models of a
//! node's process, its disk, the network, the coordinator and the sinks. A seed decides the plan, the machines,
//! the faults and the order of all events, so it repeats any failure.

mod actor;
mod agenda;
mod changes;
mod checks;
mod coordinator;
mod dice;
mod disk;
mod faults;
mod feed;
mod network;
mod node;
mod outside;
mod plans;
mod process;
mod reference;
mod scenario;
mod sinks;
mod tally;
#[cfg(test)]
mod tests;
mod world;

use std::fmt;
use std::panic::catch_unwind;

use dice::Dice;
use scenario::Scenario;
use tally::Path;
pub use tally::Tally;
use world::World;

#[derive(Debug)]
pub struct Failure {
    seed: u64,
    cause: String,
}

/// With `traces` it prints all that happens.
pub fn simulate(seed: u64, traces: bool) -> Result<Tally, Failure> {
    let run = || {
        let mut dice = Dice::new(seed);
        let scenario = Scenario { do_leaders_steer: seed % 4 == 1, ..Scenario::choose(&mut dice) };
        if traces {
            let Scenario { plan, machines, is_folder_shared, do_sources_repeat, loss_chance, .. } = &scenario;
            println!("{plan}{machines:?}");
            println!(
                "shared folder: {is_folder_shared}, sources repeat: {do_sources_repeat}, chance of loss: {loss_chance}"
            );
        }
        let mut world = World::new(&scenario, dice, traces);
        world.run().map(|()| world.into_tally())
    };
    catch_unwind(run)
        .unwrap_or_else(|_| Err("it panicked".to_owned()))
        .map_err(|cause| Failure { seed, cause })
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, cause } = self;
        write!(formatter, "seed {seed} fails: {cause}\n  to repeat it: scripts/simulate {seed} 1 --trace")
    }
}
