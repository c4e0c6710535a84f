//! A second process under the name of a peer that is connected: a restart, or a copy of its data folder.

use std::time::Duration;

use quinn::Connection;

use crate::{COORDINATOR, Claim, PeerName, error::Close, hello::Greeted, peers::Peers};

/// On the same folder the earlier process is all but certainly dead, and a restart must be quick.
const SAME_FOLDER_PATIENCE: Duration = Duration::from_millis(100);
/// From another folder it is more likely a copy, and a busy original must have time to answer.
const OTHER_FOLDER_PATIENCE: Duration = Duration::from_secs(5);

/// What a refused copy is told to do.
pub const COPY_ADVICE: &str = "give each node an empty data folder of its own, and a name of its own unless it \
                               replaces a dead one";

/// The link that the newcomer may replace, if any. If its holder still answers, this closes `connection` and fails.
pub(crate) async fn settle(
    peers: &Peers,
    peer: &PeerName,
    connection: &Connection,
    newcomer: &Greeted,
) -> Result<Option<u64>, String> {
    let Some(link) = peers.link(peer) else { return Ok(None) };
    let holder = &link.greeted;
    let same_key = holder.claim.public_key == newcomer.claim.public_key;
    let is_coordinator = *peers.name == *COORDINATOR;
    // Coordinators share one identity, the coordinator knows which key has a name, and a socket has one owner.
    if holder.incarnation == newcomer.incarnation
        || **peer == *COORDINATOR
        || (is_coordinator && !same_key)
        || (link.relayed.is_none() && link.connection.remote_address() == connection.remote_address())
    {
        return Ok(Some(link.id));
    }
    let patience = match holder.place == newcomer.place {
        true => OTHER_FOLDER_PATIENCE.min(SAME_FOLDER_PATIENCE + 2 * link.connection.rtt()),
        false => OTHER_FOLDER_PATIENCE,
    };
    if !link.answers_within(patience).await {
        return Ok(Some(link.id));
    }
    let place =
        link.relayed.map_or_else(|| format!("at {}", link.stats().remote), |_| "behind a relay".into());
    let running = format!("node `{peer}` is already running {place}");
    // Between two nodes the holder may be the copy, unless the newcomer's folder recorded the holder's start.
    let (close, reason) = match is_coordinator || descends(&newcomer.claim, &holder.claim) {
        true => {
            (Close::Expelled, format!("{running}, and this data folder is a copy of its own; {COPY_ADVICE}"))
        }
        false => (Close::Later, running),
    };
    close.apply(connection, &reason);
    Err(reason)
}

fn descends(newcomer: &Claim, holder: &Claim) -> bool {
    holder.boots.latest().is_some_and(|boot| newcomer.boots.contains(boot))
}
