//! What the disks have once a run has finished.

use std::collections::{BTreeMap, BTreeSet};

use garua_instance::LogKind;
use garua_region::{FileName, Manifest, unseal};

use crate::world::World;

/// Each region has two holders if it can. They and the standbys have its checkpoint, and no node has anything else.
pub(crate) fn check(world: &World<'_>) -> Result<(), String> {
    let World { agenda, coordinator, nodes, hurt, .. } = world;
    let terms = &coordinator.charter().terms;
    let is_vacant = |region| coordinator.editions().is_vacant(region);
    let mut latest = BTreeSet::new();
    for (region, term) in terms.iter().enumerate().filter(|(region, _)| !is_vacant(*region)) {
        let files = nodes[agenda.scenario.index(&term.leader)].disk.files();
        let of_region =
            |name: &FileName| matches!(name, FileName::Manifest { region: of, .. } if *of as usize == region);
        let manifest =
            files.all.iter().rfind(|(name, _)| of_region(name)).and_then(|(_, bytes)| unseal(bytes));
        latest.extend(manifest.iter().flat_map(Manifest::segment_ids));
        if term.deputy.is_none() && coordinator.eligible[region].len() > 1 {
            return Err(format!("region {region} has no second holder: {term:?}"));
        }
    }
    for (node, machine) in nodes.iter().zip(&agenda.scenario.machines) {
        let (files, name) = (node.disk.files(), &machine.name);
        let mut held = BTreeMap::<usize, Vec<Option<Manifest>>>::new();
        for (file, bytes) in &files.all {
            if let FileName::Manifest { region, .. } = file {
                held.entry(*region as usize).or_default().push(unseal(bytes));
            }
        }
        let mut needed: BTreeSet<_> =
            held.values().flatten().flatten().flat_map(Manifest::segment_ids).collect();
        if coordinator.charter().standbys.values().any(|standby| standby == name) {
            needed.extend(&latest);
        }
        for (region, term) in terms.iter().enumerate() {
            let manifests = held.get(&region).map_or(&[][..], Vec::as_slice);
            let allowed =
                if !is_vacant(region) && term.holders().any(|holder| holder == name) { 1..=2 } else { 0..=0 };
            if !allowed.contains(&manifests.len()) {
                return Err(format!("node `{name}` has {} checkpoints of region {region}", manifests.len()));
            }
            // Damage that nothing has read yet has not been mended either.
            if hurt.has_damage(region) {
                continue;
            }
            for id in manifests.last().into_iter().flatten().flat_map(Manifest::segment_ids) {
                if matches!(id.series.kind, LogKind::Journal(_))
                    || !files.all.contains_key(&FileName::Segment(id))
                {
                    return Err(format!(
                        "the last checkpoint on node `{name}` has a journal or lacks a file: {id:?}"
                    ));
                }
            }
        }
        for file in files.all.keys() {
            if let FileName::Segment(id) = file
                && !needed.contains(id)
                && held
                    .get(&id.series.instance.region(&agenda.graph))
                    .is_none_or(|all| all.iter().all(Option::is_some))
            {
                return Err(format!("node `{name}` keeps {id:?}, which no checkpoint needs"));
            }
        }
    }
    Ok(())
}
