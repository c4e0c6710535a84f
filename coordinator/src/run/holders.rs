//! Bringing a region's holders after its instances, once its leader has moved those.
//!
//! Otherwise every commit would still cross the link, or wait for the node, that the instances have left. The roles
//! pass on as in a drain, one at a time: a host becomes the deputy, then the leader, and gets a deputy near it.

use std::time::Duration;

use garua_transport::PeerName;

use crate::nodes::{Node, Nodes};
use crate::run::Run;
use crate::run::crew::{self, ROUND_TRIP_STEP};

/// The holder that should give way next, if any.
pub(crate) fn straggler<'a>(run: &'a Run, region: usize, nodes: &Nodes) -> Option<&'a PeerName> {
    let term = &Some(&run.regions[region]).filter(|it| it.is_left_behind)?.term;
    let (deputy, hosts) = (term.deputy.as_ref()?, crew::hosts(run, region));
    let mut eligible = crew::eligible(run, region, &term.leader, nodes);
    eligible.retain(|name| nodes.get(name).is_some_and(|node| node.is_up() && !node.is_draining()));
    if hosts.contains(deputy) {
        return (!hosts.contains(&term.leader) && eligible.contains(deputy)).then_some(&term.leader);
    }
    let is_better = |best: &PeerName| match hosts.contains(&term.leader) {
        false => hosts.contains(best),
        true => {
            round_trip(nodes, &term.leader, deputy)
                > 2 * round_trip(nodes, &term.leader, best) + ROUND_TRIP_STEP
        }
    };
    eligible.first().is_some_and(is_better).then_some(deputy)
}

/// As `from` has measured it, or else by their coordinates.
pub(crate) fn round_trip(nodes: &Nodes, from: &PeerName, to: &PeerName) -> Duration {
    let measured =
        nodes.get(from).and_then(Node::load).and_then(|load| load.links.get(to)).map(|it| it.round_trip_s);
    let coordinate = |name| Some(nodes.get(name)?.heard.as_ref()?.coordinate);
    let seconds = measured.or_else(|| Some(coordinate(from)?.estimate_s(&coordinate(to)?)));
    let farthest = Duration::from_secs(3600);
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .map_or(farthest, |it| it.min(farthest))
}
