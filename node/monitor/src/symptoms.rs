//! What could be holding an instance up, going by one bucket's figures.

use crate::load::SATURATED;
use crate::{Bottleneck, Cause, Environment, InstanceLoad};

pub(crate) struct Symptom {
    pub(crate) bottleneck: Bottleneck,
    /// Work waits because of it. Otherwise it may do this instance no harm.
    pub(crate) is_pressing: bool,
    /// It is a bottleneck however usual the instance's figures look.
    pub(crate) is_certain: bool,
}

/// What is known of a bucket beside its load.
pub(crate) struct Waits<'a> {
    pub(crate) stalled_share: f64,
    /// A peer whose link is full, mostly of this instance's records.
    pub(crate) full_link_to: Option<&'a str>,
}

/// The likeliest cause comes first: a node that is short of memory, say, also looks slow.
pub(crate) fn find(load: &InstanceLoad, waits: &Waits<'_>, environment: &Environment<'_>) -> Option<Symptom> {
    let (node, percent) = (environment.node, |share: f64| format!("{:.0}%", share * 100.0));
    // A full link or a slow disk delays records only after the instance has handled them.
    let pressing = |cause, evidence| {
        Some(Symptom { bottleneck: Bottleneck { cause, evidence }, is_pressing: true, is_certain: true })
    };
    let megabytes = |bytes: u64| bytes / 1_000_000;

    if node.is_short_of_memory() && node.memory_bytes.is_some_and(|all| load.state_bytes > all / 100) {
        let (free, state) = (megabytes(node.free_memory_bytes.unwrap_or(0)), megabytes(load.state_bytes));
        return pressing(
            Cause::Memory,
            format!("its node has {free} MB of memory free, and its state takes {state} MB"),
        );
    }
    if waits.stalled_share > 0.5 {
        let cause = if environment.writes_to_disk { Cause::Disk } else { Cause::Outside };
        return pressing(
            cause,
            format!("it waits {} of the time for what it writes to", percent(waits.stalled_share)),
        );
    }
    if environment.is_disk_full && load.blocked_share > 0.5 {
        return pressing(Cause::Disk, "its node's disk is full, or its disk budget spent".to_owned());
    }
    if node.has_slow_disk() && (environment.writes_to_disk || load.state_bytes > 0) {
        let share = percent(node.disk_busy_share);
        return pressing(
            Cause::Disk,
            format!("its node waits {share} of the time for checkpoints to be written"),
        );
    }
    if let Some((peer, link)) = waits.full_link_to.and_then(|peer| Some((peer, node.links.get(peer)?))) {
        let megabits = link.sent_bytes_per_s * 8e-6;
        return pressing(
            Cause::Network,
            format!("the link to node `{peer}` is full at {megabits:.1} Mbit/s"),
        );
    }
    let is_starved = node.is_overloaded() && load.occupancy() - load.cpu_cores > 0.5;
    let is_pressing = is_starved || load.occupancy() > SATURATED;
    (is_pressing || node.is_overloaded()).then(|| {
        let evidence = format!(
            "it has work {} of the time and uses {:.2} cores; its node's processors are {} busy, with {:.2} cores for Garua",
            percent(load.occupancy()),
            load.cpu_cores,
            percent(node.cpu_share()),
            node.own_cpu_cores
        );
        Symptom { bottleneck: Bottleneck { cause: Cause::Cpu, evidence }, is_pressing, is_certain: is_starved }
    })
}
