//! Two processes with one identity.

use std::fs;

use tempfile::TempDir;

use super::cluster::{Cluster, DEADLINE, Node, eventually};
use crate::{transport::Settings, *};

fn start(identity: &Identity, dir: &TempDir) -> Node {
    Node::start(identity.clone().started_in(dir).unwrap(), None, Settings::default())
}

fn copy_of(dir: &TempDir) -> TempDir {
    let copy = TempDir::new().unwrap();
    fs::copy(dir.path().join("boots.keys"), copy.path().join("boots.keys")).unwrap();
    copy
}

#[tokio::test]
async fn a_node_expels_a_copy_of_a_peer_that_still_answers() {
    let cluster = Cluster::new();
    for (copied, other) in [("a", "b"), ("b", "a")] {
        let (identity, dir, other) = (cluster.identity(copied), TempDir::new().unwrap(), cluster.node(other));
        let original = start(&identity, &dir);
        original.connect(&other, other.local_addr()).await;

        let copied_dir = copy_of(&dir);
        let copy = start(&identity, &copied_dir);
        copy.want(other.name(), Some(other.local_addr()));
        let error = tokio::time::timeout(DEADLINE, copy.expelled()).await.unwrap().to_string();
        assert!(error.contains("already running") && error.contains("is a copy"), "{error}");
        assert_eq!(Boots::load(copied_dir.path()).unwrap(), Boots::load(dir.path()).unwrap());
        assert_eq!(other.call(copied, "still".into(), DEADLINE).await.unwrap(), "still");
        assert_eq!((original.link_events(), other.link_events()), (vec![true], vec![true]));
    }
}

#[tokio::test]
async fn a_node_that_met_the_copy_first_only_keeps_the_original_waiting() {
    let cluster = Cluster::new();
    let (identity, dir, other) = (cluster.identity("b"), TempDir::new().unwrap(), cluster.node("a"));
    let original = start(&identity, &dir);
    let copy = start(&identity, &copy_of(&dir));
    copy.connect(&other, other.local_addr()).await;
    original.want("a", Some(other.local_addr()));
    original.dial_fails_with("a", "refuses for now: node `b` is already running").await;

    copy.close().await;
    original.connected("a", DEADLINE).await.unwrap();
    eventually("the original has the link", || other.is_connected("b")).await;
    assert_eq!(other.call("b", "back".into(), DEADLINE).await.unwrap(), "back");
}

#[tokio::test]
async fn a_node_cannot_expel_one_that_the_coordinator_has_accepted() {
    let cluster = Cluster::new();
    let (identity, dir) = (cluster.identity("b"), TempDir::new().unwrap());
    let (coordinator, other, cut_off) = (cluster.coordinator(), cluster.node("a"), start(&identity, &dir));
    cut_off.connect(&other, other.local_addr()).await;
    let accepted = start(&identity, &copy_of(&dir));
    accepted.connect(&coordinator, coordinator.local_addr()).await;
    accepted.want("a", Some(other.local_addr()));
    accepted.dial_fails_with("a", "already running").await;
    cut_off.close().await;
    accepted.connected("a", DEADLINE).await.unwrap();
}
