//! What goes wrong, and for how long.

mod injection;

use crate::agenda::{Agenda, Event};
use crate::dice::Dice;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Kill,
    PowerCut,
    /// Of every node at the victim's site.
    Blackout,
    /// Until the plan has finished, unless it cannot do without.
    Death,
    Freeze,
    /// The victim and one other node or the coordinator.
    Partition,
    /// The victim and all others.
    Isolate,
    CutSite,
    BreakConnections,
    KillCoordinator,
    /// The move or change in hand.
    Withdraw,
    /// These three are an operator's doing. The victim passes its roles on; it stops in good order.
    Relieve,
    Leave,
    Pause,
    FailInstance,
    FailSink,
    StallSink,
    ExceedBudget,
    RefuseWrites,
    RefuseReads,
    Damage,
    /// Of one kind of file, on the victim and sometimes on every node.
    DamageLatest,
    Wipe,
}

const ALL: &[Fault] = {
    use Fault::*;
    &[
        Kill,
        Kill,
        PowerCut,
        PowerCut,
        Blackout,
        Death,
        Death,
        Freeze,
        Freeze,
        Partition,
        Partition,
        Isolate,
        Isolate,
        CutSite,
        BreakConnections,
        KillCoordinator,
        Withdraw,
        Relieve,
        Relieve,
        Leave,
        Pause,
        FailInstance,
        FailSink,
        StallSink,
        ExceedBudget,
        RefuseWrites,
        RefuseReads,
        Damage,
        DamageLatest,
        Wipe,
    ]
};

/// But for the first, it is found when the fault begins.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Victim {
    Node(usize),
    Leader,
    Keeper,
    Host,
    /// Either end of the move in hand.
    Mover,
    /// The node at which its moment came.
    Witness,
}

/// The steps of the protocol that are too short for a fault to hit by chance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Moment {
    Checkpoint,
    Commit,
    Departure,
    Adoption,
    NewTerm,
    Due,
    Inheritance,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Planned {
    pub(crate) at: i64,
    pub(crate) lasts: i64,
    pub(crate) fault: Fault,
    pub(crate) victim: Victim,
    /// If it has one, it waits from `at` for that.
    pub(crate) moment: Option<Moment>,
}

impl Planned {
    pub(crate) fn new(fault: Fault, victim: Victim, at: i64, lasts: i64) -> Self {
        Self { at, lasts, fault, victim, moment: None }
    }
}

impl Agenda<'_> {
    pub(crate) fn reach(&mut self, moment: Moment, node: usize) {
        if let Some(at) = self.ambushes.iter().position(|planned| planned.moment == Some(moment)) {
            let planned = self.ambushes.remove(at);
            let victim =
                if let Victim::Witness = planned.victim { Victim::Node(node) } else { planned.victim };
            let delay = self.dice.within(0..2 * (self.scenario.disk_latency + self.scenario.far_latency));
            let delay = self.dice.pick(&[0, delay / 8, delay]);
            self.add(self.now + delay, Event::Fault(Planned { victim, moment: None, ..planned }));
        }
    }
}

#[derive(Debug)]
pub(crate) enum Mending {
    Revive(Vec<usize>),
    Thaw(usize),
    Unblock(Vec<(usize, usize)>),
    ReviveCoordinator,
    Resume,
    Reinstate(usize),
    MendSink(usize),
    UnstallSink(usize),
    MakeRoom(usize),
    AcceptWrites(usize),
    AcceptReads(usize),
}

/// A run has only some kinds, so that each gets the chance to come thick and fast.
pub(crate) fn choose(calm_at: i64, dice: &mut Dice) -> Vec<Planned> {
    let kinds: Vec<Fault> = (0..dice.pick(&[1, 2, 4, 8, 20])).map(|_| dice.pick(ALL)).collect();
    let (longest_gap, mut at, mut faults) =
        (dice.pick(&[2000, 4000, 8000]), dice.millis(0..3000), Vec::new());
    while at < calm_at {
        let lasts = dice.pick(&[0..500, 500..3000, 2000..6000, 2000..6000, 8000..16_000]);
        let moment = dice.chance(0.5).then(|| {
            use Moment::*;
            dice.pick(&[Checkpoint, Commit, Departure, Departure, Adoption, NewTerm, Due, Inheritance])
        });
        let victim = match moment.is_some() && dice.chance(0.5) {
            true => Victim::Witness,
            false => dice.pick(&[Victim::Leader, Victim::Keeper, Victim::Host, Victim::Mover]),
        };
        faults.push(Planned { at, lasts: dice.millis(lasts), fault: dice.pick(&kinds), victim, moment });
        let gap = if dice.chance(0.2) { 200 } else { longest_gap };
        at += dice.millis(0..gap);
    }
    faults
}
