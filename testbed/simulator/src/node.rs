//! A machine: its disk, and the process that comes and goes on it.

use std::collections::BTreeSet;
use std::sync::Arc;

use garua_record::time::DAY;
use garua_region::{Charter, NodeName, Setting, Share, Standing, Tempo};
use garua_stage::Host;

use crate::Path;
use crate::agenda::{Agenda, Event};
use crate::coordinator::{Deployment, Report};
use crate::disk::MemoryDisk;
use crate::process::{Input, Process};

pub(crate) struct Node {
    index: usize,
    pub(crate) disk: MemoryDisk,
    /// As its disk has it.
    pub(crate) saved: Option<Deployment>,
    pub(crate) boot: u64,
    /// It has one while it is up and has the run.
    pub(crate) process: Option<Process>,
    /// How many faults keep it down, frozen, and past its disk budget.
    down: u32,
    frozen: u32,
    pub(crate) crowded: u32,
    /// It stops once its instances rest, or at this time.
    pub(crate) leaves_by: Option<i64>,
    /// What it has not seen for being frozen.
    missed: Vec<Input>,
    /// The version of the deployment that its process has been sent.
    version: u64,
    reported: Vec<Option<Standing>>,
    report_at: i64,
}

impl Node {
    pub(crate) fn new(index: usize, agenda: &mut Agenda<'_>) -> Self {
        Self {
            index,
            disk: MemoryDisk::new(agenda.dice.seed()),
            saved: None,
            boot: agenda.dice.seed(),
            process: None,
            down: 0,
            frozen: 0,
            crowded: 0,
            leaves_by: None,
            missed: Vec::new(),
            version: 0,
            reported: Vec::new(),
            report_at: 0,
        }
    }

    pub(crate) fn is_frozen(&self) -> bool {
        self.frozen > 0
    }

    pub(crate) fn is_running(&self) -> bool {
        self.process.is_some() && !self.is_frozen()
    }

    pub(crate) fn peers(&self) -> BTreeSet<NodeName> {
        self.process.as_ref().map(|process| process.share.peers()).unwrap_or_default()
    }

    pub(crate) fn take(&mut self, boot: u64, input: Input, agenda: &mut Agenda<'_>) {
        let Some(process) = self.process.as_mut().filter(|_| boot == self.boot) else { return };
        if self.frozen > 0 {
            return self.missed.push(input);
        }
        let is_poll = matches!(input, Input::Poll);
        process.share.set_room(self.crowded == 0);
        process.take(input, &self.disk, agenda);
        if is_poll && agenda.dice.chance(0.2) {
            self.report(agenda);
        }
    }

    pub(crate) fn take_deployment(
        &mut self,
        boot: u64,
        deployment: Arc<Deployment>,
        agenda: &mut Agenda<'_>,
    ) {
        if boot != self.boot || self.down > 0 || self.is_frozen() {
            return;
        }
        if self.disk.files().refusing_writes == 0 {
            let charter = Charter { upcoming: None, ..deployment.charter.clone() };
            self.saved = Some(Deployment { charter, ..(*deployment).clone() });
        }
        self.open(agenda);
        // Later editions are saved first.
        if self.process.is_some()
            && self.saved.as_ref().is_some_and(|it| it.editions.serial == deployment.editions.serial)
        {
            self.version = deployment.version;
            self.take(boot, Input::Deployment(deployment), agenda);
        }
    }

    /// Says whether it is to stop now.
    pub(crate) fn go_on_leaving(&mut self, agenda: &mut Agenda<'_>) -> bool {
        let (Some(deadline), Some(process), 0) = (self.leaves_by, &mut self.process, self.frozen) else {
            return false;
        };
        process.share.begin_leaving();
        let has_rested = process.share.may_leave();
        if has_rested && !process.actors.is_empty() {
            agenda.tally.count(Path::Rested);
        }
        has_rested || deadline <= agenda.now
    }

    pub(crate) fn tick(&mut self, agenda: &mut Agenda<'_>) {
        if self.down == 0 && !self.is_frozen() {
            self.open(agenda);
            self.report(agenda);
        }
    }

    /// If the disk refuses, that is tried again at the next tick.
    fn open(&mut self, agenda: &mut Agenda<'_>) {
        let Some(Deployment { editions, charter, .. }) =
            self.saved.as_ref().filter(|_| self.process.is_none())
        else {
            return;
        };
        let setting = Setting {
            node: agenda.scenario.machines[self.index].name.clone(),
            boot: self.boot,
            host: Arc::new(Host::unrestricted("/".as_ref())),
        };
        if let Ok(share) = Share::open(setting, editions.clone(), charter.clone(), &self.disk) {
            agenda.trace(self.index, format_args!("opens the run"));
            let clock_offset = 21_000 * DAY + agenda.dice.millis(0..3000);
            self.process =
                Some(Process::new((self.index, self.boot), share, charter.locations.clone(), clock_offset));
            self.take(self.boot, Input::Poll, agenda);
        }
    }

    /// Every second, and on news.
    fn report(&mut self, agenda: &mut Agenda<'_>) {
        let standings = self.process.as_mut().map(|process| process.share.standings()).unwrap_or_default();
        let is_news = |(now, before): (&Option<Standing>, &Option<Standing>)| match (now, before) {
            (Some(now), Some(before)) => now.is_news_after(before),
            _ => now != before,
        };
        let has_news =
            standings.len() != self.reported.len() || standings.iter().zip(&self.reported).any(is_news);
        if !has_news && agenda.now < self.report_at {
            return;
        }
        if has_news {
            for (region, standing) in standings.iter().enumerate().filter(|(_, it)| it.is_some()) {
                agenda.trace(self.index, format_args!("region {region} stands {standing:?}"));
            }
        }
        (self.reported, self.report_at) =
            (standings.clone(), agenda.now + Tempo::new(agenda.graph.recover_within()).report_interval);
        let coordinator = agenda.scenario.machines.len();
        if agenda.network.passes(self.index, coordinator) {
            let report =
                Report { boot: self.boot, has_run: self.saved.is_some(), version: self.version, standings };
            agenda.add(
                agenda.now + agenda.scenario.latency(self.index, coordinator),
                Event::Report(self.index, report),
            );
        }
    }

    /// Some of its jobs have reached the disk by then.
    pub(crate) fn crash(&mut self, loses_power: bool, agenda: &mut Agenda<'_>) {
        let jobs = self.process.take().into_iter().flat_map(|process| process.jobs.into_values());
        let begun: Vec<_> = jobs.filter(|_| agenda.dice.chance(0.6)).collect();
        agenda.outside.lock().here = self.index;
        let work = || begun.into_iter().for_each(|job| drop(job.run(&self.disk)));
        if loses_power {
            self.disk.cut_power(work);
            agenda.outside.lock().cut_power(self.index, &mut agenda.dice);
        } else {
            work();
        }
        (self.boot, self.down, self.version) = (agenda.dice.seed(), self.down + 1, 0);
        (self.missed, self.leaves_by) = (Vec::new(), None);
    }

    pub(crate) fn revive(&mut self) {
        self.down -= 1;
    }

    pub(crate) fn freeze(&mut self) {
        self.frozen += 1;
    }

    pub(crate) fn thaw(&mut self, agenda: &mut Agenda<'_>) {
        self.frozen -= 1;
        for input in std::mem::take(&mut self.missed) {
            self.take(self.boot, input, agenda);
        }
    }
}
