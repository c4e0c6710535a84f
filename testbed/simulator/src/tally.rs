//! How often the paths were taken that a simulation is there for.

use std::collections::BTreeMap;
use std::fmt;

macro_rules! paths {
    ($($name:ident: $text:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Path {
            $($name,)*
        }

        impl Path {
            /// Each with its description.
            pub(crate) const ALL: &[(Self, &str)] = &[$((Self::$name, $text),)*];
        }
    };
}

paths! {
    Restart: "instances restarted",
    Failover: "instances restarted on another node",
    Zombie: "instances that woke after they were replaced",
    LeaderChange: "leaders replaced",
    DeputyJoined: "deputies that caught up",
    SourceMoved: "sources moved",
    OperatorMoved: "operators moved",
    SinkMoved: "sinks moved",
    MovedUnasked: "moves that leaders made on their own",
    MoveCancelled: "moves cancelled",
    Relayed: "frames relayed to an instance that had moved",
    Rescaled: "stages rescaled",
    Regrouped: "moves of key groups",
    Inherited: "gifts of key groups taken over",
    PlanChanged: "plans changed",
    ChangeWithdrawn: "changes withdrawn",
    HandedOver: "leads passed on with no rollback",
    Rested: "nodes that stopped with their instances at rest",
    Paused: "plans paused",
    StoodIn: "instances restarted at their standby",
    Replayed: "journals released by replay",
    Committed: "journals released at a commit",
    Renumbered: "journals renumbered",
    FlowSegment: "flow segments written",
    StateSegment: "state segments written",
    JournalSegment: "journal segments written",
    JournalRead: "journal segments read back",
    Spooling: "instances that spooled",
    SetAside: "torn or damaged files set aside",
    SinkReplay: "writes that a sink found in its file",
    OutputLost: "power cuts that took output back",
    CutOff: "sites cut off for minutes",
    Outlived: "runs that finished without a dead node",
    Loss: "runs that reported a loss",
    Fallback: "sinks checked after falling back a checkpoint",
    AddedSink: "added sinks checked",
    Exact: "sinks checked for exactly once",
    AtLeastOnce: "sinks checked for at least once",
    AtMostOnce: "sinks checked for at most once",
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    counts: BTreeMap<Path, u64>,
    /// Virtual time, in microseconds.
    pub(crate) simulated: i64,
    pub(crate) events: u64,
}

impl Tally {
    pub(crate) fn of(&self, path: Path) -> u64 {
        self.counts.get(&path).copied().unwrap_or(0)
    }

    pub fn add(&mut self, other: &Self) {
        other.counts.iter().for_each(|(path, count)| *self.counts.entry(*path).or_default() += count);
        self.simulated += other.simulated;
        self.events += other.events;
    }

    pub(crate) fn count(&mut self, path: Path) {
        *self.counts.entry(path).or_default() += 1;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Path::ALL
            .iter()
            .try_for_each(|(path, text)| writeln!(formatter, "{:>11}  {text}", self.of(*path)))?;
        let seconds = self.simulated / garua_record::time::SECOND;
        write!(formatter, "{:>11}  events, in {seconds} s of virtual time", self.events)
    }
}
