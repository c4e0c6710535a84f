//! Answering a host's requests at the target of a move.

use std::sync::Arc;
use std::time::Duration;

use garua_instance::{Instance, InstanceId};
use garua_stage::StageError;

use super::arrival::Stale;
use super::{Arrival, Ask, MoveRequest};
use crate::lock;
use crate::member::{Member, Share};
use crate::run::contain_panic;
use crate::store::CopyId;

/// How long a connection that the move needs may take to open.
pub(super) const WARM_UP_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) async fn answer(member: &Arc<Member>, request: MoveRequest) -> Result<(), String> {
    let MoveRequest { run, order, ask } = request;
    let (id, step) = (order.instance, order.step);
    let share = member.share(run)?;
    if share.run.location(id).is_none() || order.to != member.name {
        return Err("the move is not one of this plan to this node".to_owned());
    }
    let copy = CopyId { run, instance: id, step };
    match ask {
        Ask::Prepare => {
            with_arrival(&share, id, |arrival| arrival.prepare(step))?;
            warm_up(member, &share, id).await
        }
        Ask::Store { first, chunks } => {
            with_arrival(&share, id, |arrival| arrival.expect_chunks(step))?;
            let stored = member.blocking(move |member| member.store.put(copy, first, chunks)).await?;
            stored.map_err(|error| format!("cannot store the state: {error}"))
        }
        Ask::Load { count } => {
            with_arrival(&share, id, |arrival| arrival.expect_chunks(step))?;
            let graph = share.run.graph.clone();
            let restore = move |member: &Member| {
                let unreadable = |error| StageError(format!("cannot read the state back: {error}"));
                let chunks = (0..count).map(|number| member.store.get(copy, number).map_err(unreadable));
                contain_panic(|| {
                    member.store.seal().map_err(unreadable)?;
                    Instance::restore(graph, id, &member.host, chunks)
                })
            };
            let instance = member.blocking(restore).await??;
            with_arrival(&share, id, |arrival| arrival.load(step, instance))
        }
        Ask::HandOver => {
            if let Some(instance) = with_arrival(&share, id, |arrival| arrival.hand_over(step))? {
                share.run.adopt(id, step, instance, member.workers.assign(&share.run.graph, &[id])[0]);
                share.run.start().await;
                member.changed.notify_one();
            }
            Ok(())
        }
        Ask::Cancel => {
            lock(&share.arrivals).entry(id).or_default().cancel(step);
            member.clean_up(move |store| store.remove_copy(copy)).await;
            Ok(())
        }
    }
}

fn with_arrival<T>(
    share: &Share,
    id: InstanceId,
    event: impl FnOnce(&mut Arrival<Instance>) -> Result<T, Stale>,
) -> Result<T, String> {
    event(lock(&share.arrivals).entry(id).or_default())
        .map_err(|Stale| "it does not expect this move".to_owned())
}

/// Waits for connections to the nodes of the instance's neighbours.
async fn warm_up(member: &Member, share: &Share, id: InstanceId) -> Result<(), String> {
    for node in share.run.nodes_next_to([id]) {
        member.transport().connected(&node, WARM_UP_TIMEOUT).await.map_err(|error| error.to_string())?;
    }
    Ok(())
}
