//! Beginning and ending faults.

use garua_record::time::SECOND;
use garua_region::FileName;

use super::{Fault, Mending, Planned, Victim};
use crate::Path;
use crate::agenda::Event;
use crate::process::Input;
use crate::world::World;

const LEAVE_WITHIN: i64 = 5 * SECOND;

impl World<'_> {
    pub(crate) fn stop_leavers(&mut self) {
        for node in 0..self.nodes.len() {
            if self.nodes[node].go_on_leaving(&mut self.agenda) {
                let lasts = self.agenda.dice.millis(0..3000);
                self.begin(Planned::new(Fault::Kill, Victim::Node(node), self.agenda.now, lasts));
            }
        }
    }

    fn find(&mut self, victim: Victim) -> usize {
        let (charter, dice) = (self.coordinator.charter(), &mut self.agenda.dice);
        let term = &charter.terms[dice.below(charter.terms.len())];
        let name = match (victim, &charter.upcoming) {
            (Victim::Node(node), _) => return node,
            (Victim::Leader, _) => Some(&term.leader),
            (Victim::Keeper, _) => dice.pick_any(term.keepers()),
            (Victim::Mover, Some(order)) => {
                dice.pick_any([&order.to, &charter.locations[&order.instance].node])
            }
            _ => dice.pick_any(charter.locations.values().map(|location| &location.node)),
        };
        self.agenda.scenario.index(name.expect("there is always one"))
    }

    /// A region whose only holder is dead has to wait for it.
    pub(crate) fn revive_if_needed(&mut self) {
        let (terms, scenario) = (&self.coordinator.charter().terms, self.agenda.scenario);
        let is_needed = |node: &mut usize| {
            self.coordinator
                .regions()
                .any(|region| terms[region].holders().eq([&scenario.machines[*node].name]))
        };
        if let Some(node) = self.dead.take_if(is_needed) {
            self.nodes[node].revive();
        }
    }

    pub(crate) fn begin(&mut self, Planned { lasts, fault, victim, .. }: Planned) {
        let victim = self.find(victim);
        let Self { agenda, nodes, coordinator, hurt, dead, .. } = self;
        agenda.trace(victim, format_args!("FAULT {fault:?} for {} ms", lasts / 1000));
        let (scenario, graph, count) = (agenda.scenario, agenda.graph.clone(), nodes.len());
        let site: Vec<usize> =
            (0..=count).filter(|node| scenario.site(*node) == scenario.site(victim)).collect();
        let others = || (0..=count).filter(move |other| *other != victim);
        let sinks = (0..graph.stages.len()).filter(|at| graph.stages[*at].output().is_none());
        let sink = agenda.dice.pick_any(sinks).expect("a plan has a sink");
        let mending = match fault {
            // A plan that cannot open is not restarted.
            Fault::FailInstance | Fault::FailSink if !coordinator.charter().is_started => return,
            Fault::Kill | Fault::PowerCut | Fault::Wipe => {
                nodes[victim].crash(fault != Fault::Kill, agenda);
                if fault == Fault::Wipe && nodes[victim].saved.take().is_some() {
                    nodes[victim].disk.files().wipe();
                    hurt.wipe(victim);
                }
                Mending::Revive(vec![victim])
            }
            Fault::Blackout => {
                let site: Vec<usize> = site.into_iter().filter(|node| *node < count).collect();
                site.iter().for_each(|node| nodes[*node].crash(true, agenda));
                Mending::Revive(site)
            }
            Fault::Death => {
                if dead.is_none()
                    && site.len() > 1
                    && scenario.is_folder_shared
                    && coordinator.charter().is_started
                {
                    nodes[victim].crash(true, agenda);
                    *dead = Some(victim);
                }
                return;
            }
            Fault::Freeze => {
                nodes[victim].freeze();
                Mending::Thaw(victim)
            }
            Fault::Partition | Fault::Isolate | Fault::CutSite => {
                let (inside, outside) = match fault {
                    Fault::Partition => (vec![victim], Vec::from_iter(agenda.dice.pick_any(others()))),
                    Fault::Isolate => (vec![victim], others().collect()),
                    _ => (site.clone(), others().filter(|node| !site.contains(node)).collect()),
                };
                let ways =
                    if fault == Fault::CutSite { 0..2 } else { agenda.dice.pick(&[0..2, 0..2, 0..1, 1..2]) };
                let pairs = inside.iter().flat_map(|one| outside.iter().map(move |other| (*one, *other)));
                let blocked: Vec<_> =
                    pairs.flat_map(|(a, b)| ways.clone().map(move |way| [(a, b), (b, a)][way])).collect();
                agenda.trace(victim, format_args!("FAULT blocks {blocked:?}"));
                agenda.network.blocked.extend(&blocked);
                Mending::Unblock(blocked)
            }
            Fault::BreakConnections => {
                return others().for_each(|other| agenda.break_connection(nodes, victim, other));
            }
            Fault::KillCoordinator => {
                coordinator.crash();
                Mending::ReviveCoordinator
            }
            Fault::Withdraw => return coordinator.withdraw(agenda),
            Fault::Relieve => {
                coordinator.leaving.push(scenario.machines[victim].name.clone());
                Mending::Reinstate(victim)
            }
            Fault::Leave => {
                return nodes[victim].leaves_by =
                    nodes[victim].process.as_ref().map(|_| agenda.now + LEAVE_WITHIN);
            }
            Fault::Pause => {
                agenda.tally.count(Path::Paused);
                coordinator.pauses += 1;
                Mending::Resume
            }
            Fault::FailInstance => {
                return nodes[victim].process.iter_mut().for_each(|it| it.fail_an_instance(agenda));
            }
            Fault::FailSink => {
                agenda.outside.lock().failing.push(sink);
                Mending::MendSink(sink)
            }
            Fault::StallSink => {
                agenda.outside.lock().stalled.push(sink);
                Mending::UnstallSink(sink)
            }
            Fault::ExceedBudget => {
                nodes[victim].crowded += 1;
                Mending::MakeRoom(victim)
            }
            Fault::RefuseWrites => {
                nodes[victim].disk.files().refusing_writes += 1;
                Mending::AcceptWrites(victim)
            }
            Fault::RefuseReads => {
                nodes[victim].disk.files().refusing_reads += 1;
                Mending::AcceptReads(victim)
            }
            Fault::Damage | Fault::DamageLatest => {
                // Damage shows when the files are read, so the nodes often restart too.
                let (restarts, of_manifests) = (agenda.dice.chance(0.7), agenda.dice.chance(0.5));
                let is_everywhere = fault == Fault::DamageLatest && agenda.dice.chance(0.4);
                let victims: Vec<usize> =
                    (0..count).filter(|node| is_everywhere || *node == victim).collect();
                for &node in &victims {
                    if restarts {
                        nodes[node].crash(false, agenda);
                    }
                    let mut files = nodes[node].disk.files();
                    let names = match fault {
                        Fault::Damage => files.some(),
                        _ => files.latest(of_manifests),
                    };
                    for name in names {
                        agenda.trace(node, format_args!("FAULT damages {name:?}"));
                        files.damage(name);
                        match name {
                            FileName::Ledger { .. } => {}
                            FileName::Manifest { region, .. } => hurt.damage(node, region as usize),
                            FileName::Segment(id) => hurt.damage(node, id.series.instance.region(&graph)),
                        }
                    }
                }
                Mending::Revive(if restarts { victims } else { Vec::new() })
            }
        };
        self.faults_open += 1;
        self.agenda.add(self.agenda.now + lasts, Event::Mend(mending));
    }

    pub(crate) fn mend(&mut self, mending: Mending) {
        let Self { agenda, nodes, coordinator, .. } = self;
        agenda.trace(nodes.len(), format_args!("FAULT ends: {mending:?}"));
        self.faults_open -= 1;
        match mending {
            Mending::Revive(all) => all.into_iter().for_each(|node| nodes[node].revive()),
            Mending::Thaw(node) => {
                let actors = nodes[node].process.iter().flat_map(|process| process.actors.values());
                let replaced = actors.filter(|it| {
                    coordinator.charter().locations.get(&it.id).is_some_and(|at| at.epoch > it.location.epoch)
                });
                replaced.for_each(|_| agenda.tally.count(Path::Zombie));
                nodes[node].thaw(agenda);
            }
            Mending::Unblock(ways) => {
                ways.iter().for_each(|way| remove_one(&mut agenda.network.blocked, way))
            }
            Mending::ReviveCoordinator => coordinator.revive(agenda.now),
            Mending::Reinstate(node) => {
                remove_one(&mut coordinator.leaving, &agenda.scenario.machines[node].name)
            }
            Mending::Resume => coordinator.pauses -= 1,
            Mending::MendSink(sink) => remove_one(&mut agenda.outside.lock().failing, &sink),
            Mending::UnstallSink(sink) => {
                remove_one(&mut agenda.outside.lock().stalled, &sink);
                nodes.iter_mut().for_each(|node| node.take(node.boot, Input::WakeAll, agenda));
            }
            Mending::MakeRoom(node) => nodes[node].crowded -= 1,
            Mending::AcceptWrites(node) => nodes[node].disk.files().refusing_writes -= 1,
            Mending::AcceptReads(node) => nodes[node].disk.files().refusing_reads -= 1,
        }
    }
}

fn remove_one<T: PartialEq>(all: &mut Vec<T>, one: &T) {
    all.swap_remove(all.iter().position(|other| other == one).expect("its fault added it"));
}
