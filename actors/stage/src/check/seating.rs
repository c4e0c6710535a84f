//! What an edition's graph has beyond its plan: each stage's number, region, instances and key groups.
//!
//! A stage keeps its number and its region for as long as it keeps its state. Neither is ever given to another,
//! so what is stored under them stays valid.

use garua_plan::{Place, PlanError};
use serde::{Deserialize, Serialize};

use super::{journals, regions};
use crate::{Graph, Owners, Region, Stage};

/// Over all the editions of a run.
const MAX_SEATS: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seating {
    pub edition: u32,
    /// By the stages' numbers.
    pub seats: Vec<Seat>,
    /// By the regions' numbers.
    pub homes: Vec<Option<Place>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    pub name: String,
    pub region: usize,
    /// 0 once the stage is gone.
    pub instances: u32,
    pub owners: Owners,
}

impl Seating {
    pub fn of(graph: &Graph) -> Self {
        let homes = graph.regions.iter().map(|region| region.home.clone()).collect();
        Self { edition: graph.edition, seats: graph.stages.iter().map(Seat::of).collect(), homes }
    }

    /// The number of the stage of this name.
    pub fn number(&self, name: &str) -> Option<usize> {
        self.seats.iter().position(|seat| seat.instances > 0 && seat.name == name)
    }

    pub fn instances(&self, name: &str) -> Option<u32> {
        Some(self.seats[self.number(name)?].instances)
    }

    /// Keeps the numbers that a withdrawn `other` has used from being used again.
    pub fn skip_those_of(&mut self, other: &Self) {
        let unused = other.seats.iter().skip(self.seats.len());
        self.seats.extend(unused.map(|seat| Seat { instances: 0, ..seat.clone() }));
        self.homes.extend(other.homes.iter().skip(self.homes.len()).cloned());
    }

    /// The seating of `edition`, whose graph is `fresh` when checked and cut by itself. Of the stages that are
    /// there already, those that pass `is_kept` go on.
    pub fn successor(
        &self,
        edition: u32,
        fresh: &Graph,
        is_kept: impl Fn(&Stage) -> bool,
    ) -> Result<Self, PlanError> {
        let mut next = Self { edition, ..self.clone() };
        next.seats.iter_mut().for_each(|seat| seat.instances = 0);
        let kept: Vec<_> =
            fresh.stages.iter().map(|it| self.number(&it.name).filter(|_| is_kept(it))).collect();
        // A new stage joins the region of a kept one with which it would share a region in a new run.
        let mut joined: Vec<Option<usize>> = vec![None; fresh.regions.len()];
        let mut wishes: Vec<Vec<&Option<Place>>> = vec![Vec::new(); self.homes.len()];
        for (stage, number) in
            fresh.stages.iter().zip(&kept).filter_map(|(it, number)| Some((it, (*number)?)))
        {
            let (before, home) = (&self.seats[number], &fresh.regions[stage.region].home);
            let owners = match before.instances == stage.instances {
                true => before.owners.clone(),
                false => before.owners.rescaled(stage.instances),
            };
            next.seats[number] = Seat { instances: stage.instances, owners, ..before.clone() };
            if *home == self.homes[before.region] {
                joined[stage.region].get_or_insert(before.region);
            }
            wishes[before.region].extend(stage.place.is_some().then_some(home));
        }
        // A region that spans sites can have its holders anywhere.
        for (home, wishes) in next.homes.iter_mut().zip(wishes) {
            if wishes.iter().any(|wish| *wish != home) {
                *home = None;
            }
        }
        for (stage, _) in fresh.stages.iter().zip(&kept).filter(|(_, number)| number.is_none()) {
            let region = joined[stage.region].filter(|_| !regions::is_alone(stage)).unwrap_or_else(|| {
                next.homes.push(fresh.regions[stage.region].home.clone());
                *joined[stage.region].insert(next.homes.len() - 1)
            });
            next.seats.push(Seat { region, ..Seat::of(stage) });
        }
        if next.seats.len() > MAX_SEATS {
            let cause = format!("over its versions, the run has had the limit of {MAX_SEATS} stages");
            return Err(PlanError::new(cause).with_fix("delete the plan, and apply it anew"));
        }
        Ok(next)
    }

    /// Puts the stages of `graph`, which was checked with these numbers of instances, in their seats.
    pub fn arrange(&self, mut graph: Graph) -> Result<Graph, PlanError> {
        let fits =
            |stage: &Stage, seat: &Seat| seat.instances == stage.instances && seat.owners.fit(seat.instances);
        let number = |stage: &Stage| self.number(&stage.name).filter(|at| fits(stage, &self.seats[*at]));
        let numbers: Option<Vec<usize>> = graph.stages.iter().map(number).collect();
        let is_whole = self.seats.iter().filter(|seat| seat.instances > 0).count() == graph.stages.len()
            && self.seats.iter().all(|seat| seat.region < self.homes.len());
        let numbers = numbers.filter(|_| is_whole).ok_or_else(|| {
            PlanError::new("the seating does not fit the plan; do all nodes run one version?")
        })?;

        graph.edition = self.edition;
        graph.regions =
            self.homes.iter().map(|home| Region { home: home.clone(), stages: Vec::new() }).collect();
        for (position, (stage, number)) in graph.stages.iter_mut().zip(&numbers).enumerate() {
            (stage.region, stage.owners) = (self.seats[*number].region, self.seats[*number].owners.clone());
            graph.regions[stage.region].stages.push(position);
        }
        // This needs the stages in the plan's order.
        journals::decide(&mut graph);

        let mut seated: Vec<Stage> =
            self.seats.iter().map(|seat| Stage::gone(&seat.name, seat.region)).collect();
        graph.stages.into_iter().zip(&numbers).for_each(|(stage, number)| seated[*number] = stage);
        graph.stages = seated;
        for edge in &mut graph.edges {
            (edge.from, edge.to) = (numbers[edge.from], numbers[edge.to]);
        }
        graph.regions.iter_mut().flat_map(|region| &mut region.stages).for_each(|at| *at = numbers[*at]);
        Ok(graph)
    }
}

impl Seat {
    fn of(stage: &Stage) -> Self {
        let (name, owners) = (stage.name.clone(), stage.owners.clone());
        Self { name, region: stage.region, instances: stage.instances, owners }
    }
}
