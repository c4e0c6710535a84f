//! What can happen to the links of a running network.

use crate::{
    error::{Error, Result},
    link::{Direction, LinkSettings},
    network::{Hop, Network},
};

/// A change to the links between sites, which it names.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// Changes the link between two sites; with one site twice, the link inside it.
    Link {
        from: String,
        to: String,
        both_ways: bool,
        settings: LinkSettings,
    },
    /// Changes a site's access link, in one direction or (`None`) both.
    Access {
        site: String,
        direction: Option<Direction>,
        settings: LinkSettings,
    },
    /// Drops every packet sent from now on between two sites; with one site twice, between its hosts.
    Partition {
        from: String,
        to: String,
        both_ways: bool,
    },
    /// Partitions a site from all the others, both ways.
    Isolate {
        site: String,
    },
    /// Ends a partition between two sites.
    Heal {
        from: String,
        to: String,
        both_ways: bool,
    },
    /// Ends all of a site's partitions.
    HealSite {
        site: String,
    },
    HealAll,
}

impl Network {
    /// Makes the change, or fails and changes nothing.
    pub fn apply(&mut self, change: &Change) -> Result<()> {
        self.apply_to_hops(change).map(drop)
    }

    /// Returns the hops that the change touched.
    pub(crate) fn apply_to_hops(&mut self, change: &Change) -> Result<Vec<Hop>, Error> {
        let pairs = match change {
            Change::Access { site, direction, settings } => {
                return Ok(self.change_access(self.site_index(site)?, *direction, settings));
            }
            Change::Link { from, to, both_ways, .. }
            | Change::Partition { from, to, both_ways }
            | Change::Heal { from, to, both_ways } => {
                let (from, to) = (self.site_index(from)?, self.site_index(to)?);
                if *both_ways && from != to { vec![(from, to), (to, from)] } else { vec![(from, to)] }
            }
            Change::Isolate { site } => {
                let site = self.site_index(site)?;
                let others = (0..self.sites.len()).filter(|other| *other != site);
                others.flat_map(|other| [(site, other), (other, site)]).collect()
            }
            Change::HealSite { site } => {
                let site = self.site_index(site)?;
                self.partitions.iter().copied().filter(|(from, to)| *from == site || *to == site).collect()
            }
            Change::HealAll => self.partitions.iter().copied().collect(),
        };
        for &(from, to) in &pairs {
            match change {
                Change::Link { settings, .. } => self.change_link(from, to, settings),
                Change::Partition { .. } | Change::Isolate { .. } => _ = self.partitions.insert((from, to)),
                _ => _ = self.partitions.remove(&(from, to)),
            }
        }
        Ok(pairs.into_iter().map(|(from, to)| Hop::Between(from, to)).collect())
    }

    pub(crate) fn change_link(&mut self, from: usize, to: usize, settings: &LinkSettings) {
        let link = settings.applied_to(self.link(Hop::Between(from, to)), Direction::Up);
        if from == to {
            self.sites[from].inside = link;
        } else {
            self.links.insert((from, to), link);
        }
        if settings.sets_delay() {
            self.unreachable.remove(&(from, to));
        }
    }

    pub(crate) fn change_access(
        &mut self,
        index: usize,
        direction: Option<Direction>,
        settings: &LinkSettings,
    ) -> Vec<Hop> {
        let site = &mut self.sites[index];
        let mut hops = Vec::new();
        if direction != Some(Direction::Down) {
            site.up = settings.applied_to(site.up, Direction::Up);
            hops.push(Hop::Up(index));
        }
        if direction != Some(Direction::Up) {
            site.down = settings.applied_to(site.down, Direction::Down);
            hops.push(Hop::Down(index));
        }
        hops
    }
}
