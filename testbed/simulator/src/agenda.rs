//! Virtual time, and what all parts of a world share.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use garua_instance::InstanceId;
use garua_stage::Graph;

use crate::Tally;
use crate::coordinator::{Deployment, Report};
use crate::dice::Dice;
use crate::faults::{Mending, Planned};
use crate::network::{Network, Packet};
use crate::outside::Outside;
use crate::process::Input;
use crate::scenario::Scenario;

const MAX_TRACED_CHARACTERS: usize = 900;

pub(crate) enum Event {
    /// For the process of this boot.
    Input {
        node: usize,
        boot: u64,
        input: Input,
    },
    Packet {
        from: usize,
        to: usize,
        connection: u64,
        packet: Packet,
    },
    Report(usize, Report),
    Deployment {
        node: usize,
        boot: u64,
        deployment: Arc<Deployment>,
    },
    Tick,
    Fault(Planned),
    Mend(Mending),
}

pub(crate) struct Agenda<'a> {
    pub(crate) scenario: &'a Scenario,
    /// That of the latest edition, even if it was withdrawn. It knows of every stage and region.
    pub(crate) graph: Arc<Graph>,
    /// The first edition's, and those of the others that came to be due.
    pub(crate) graphs: Vec<Arc<Graph>>,
    /// Instances that missed a turn, which only the loss of checkpoints excuses.
    pub(crate) stragglers: Vec<InstanceId>,
    pub(crate) outside: Outside,
    pub(crate) network: Network,
    pub(crate) dice: Dice,
    pub(crate) tally: Tally,
    /// In microseconds from the start.
    pub(crate) now: i64,
    /// No fault begins from here on.
    pub(crate) calm_at: i64,
    /// The faults that wait for their moment.
    pub(crate) ambushes: Vec<Planned>,
    /// The first thing that went wrong.
    pub(crate) violation: Option<String>,
    pub(crate) traces: bool,
    pub(crate) events: BTreeMap<(i64, u64), Event>,
    pub(crate) serial: u64,
}

impl Agenda<'_> {
    /// Events of one time come in the order in which they were added.
    pub(crate) fn add(&mut self, at: i64, event: Event) {
        let serial = self.next_serial();
        self.events.insert((at.max(self.now), serial), event);
    }

    pub(crate) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub(crate) fn next(&mut self) -> Event {
        let ((at, _), event) = self.events.pop_first().expect("there is always a tick");
        self.now = at;
        self.tally.events += 1;
        event
    }

    pub(crate) fn violate(&mut self, what: String) {
        self.violation.get_or_insert(what);
    }

    /// `node` may be the coordinator's index.
    pub(crate) fn trace(&self, node: usize, what: fmt::Arguments<'_>) {
        if self.traces {
            let who = self.scenario.machines.get(node).map_or("coordinator", |machine| &machine.name);
            let what: String = what.to_string().chars().take(MAX_TRACED_CHARACTERS).collect();
            println!("{:10.6} {who}: {what}", self.now as f64 / 1e6);
        }
    }
}
