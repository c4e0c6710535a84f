use std::time::Duration;

use super::cluster::{Cluster, DEADLINE, Node, eventually, noise};
use crate::{quic::MAX_OPEN_CALLS, *};

fn hold(from: &Node, bulk: bool) -> tokio::task::JoinHandle<Result<bytes::Bytes, TransportError>> {
    let from = from.transport.clone();
    tokio::spawn(async move {
        if bulk {
            from.call_bulk("b", "hold".into(), DEADLINE).await
        } else {
            from.call("b", "hold".into(), DEADLINE).await
        }
    })
}

#[tokio::test]
async fn calls_of_any_size_are_answered() {
    let (a, _b) = Cluster::new().pair(Default::default()).await;
    for length in [0, 1, 65_536, 65_537, 1 << 20] {
        assert!(a.call("b", noise(1, length), DEADLINE).await.unwrap() == noise(1, length));
        assert!(a.call_bulk("b", noise(2, length), DEADLINE).await.unwrap() == noise(2, length));
    }
}

#[tokio::test]
async fn failed_calls_name_their_cause() {
    let (a, b) = Cluster::new().pair(Default::default()).await;
    let failure =
        async |peer, request: Vec<u8>, timeout| a.call(peer, request.into(), timeout).await.unwrap_err();
    assert!(matches!(failure("c", vec![], DEADLINE).await, TransportError::NotConnected { .. }));
    assert!(matches!(
        failure("b", vec![0; MAX_MESSAGE_BYTES + 1], DEADLINE).await,
        TransportError::TooLarge(_)
    ));
    assert!(failure("b", "huge".into(), DEADLINE).await.to_string().contains("response is over the limit"));
    assert!(matches!(failure("b", "hold".into(), Duration::ZERO).await, TransportError::Timeout { .. }));
    assert_eq!(a.call("b", "next".into(), DEADLINE).await.unwrap(), "next");

    let (ended, ()) = tokio::join!(failure("b", "hold".into(), DEADLINE), b.close());
    assert!(ended.to_string().contains("shutting down") && !ended.is_permanent(), "{ended}");
}

#[tokio::test]
async fn calls_beyond_the_bound_wait_their_turn() {
    let (a, b) = Cluster::new().pair(Default::default()).await;
    let calls: Vec<_> = (0..2 * MAX_OPEN_CALLS).map(|_| hold(&a, false)).collect();
    let open = || b.inbox.requests.lock().len() as u32;
    // The hello's stream may not have been handed back yet.
    eventually("the bound is reached", || open() >= MAX_OPEN_CALLS - 1).await;
    assert!(a.send("b", Lane::Data(0), "behind the calls".into()));
    b.take(1).await;
    assert!(open() <= MAX_OPEN_CALLS);
    b.inbox.release.send_replace(true);
    for call in calls {
        assert_eq!(call.await.unwrap().unwrap(), "hold");
    }
}

#[tokio::test]
async fn bulk_leaves_room_for_ordinary_calls() {
    let (a, b) = Cluster::new().pair(Default::default()).await;
    let _calls: Vec<_> = (0..2 * MAX_OPEN_CALLS).map(|_| hold(&a, true)).collect();
    eventually("bulk calls are open", || !b.inbox.requests.lock().is_empty()).await;
    assert_eq!(a.call("b", "urgent".into(), DEADLINE).await.unwrap(), "urgent");
}
