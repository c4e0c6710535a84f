use tempfile::TempDir;

use super::cluster::{Cluster, DEADLINE, Node};
use crate::{transport::Settings, *};

async fn refusal(at: &Node, token: &JoinToken, name: &str) -> String {
    let dir = TempDir::new().unwrap();
    let error = join(&dir, at.local_addr(), token, name, None).await.unwrap_err();
    assert!(error.is_permanent(), "{error}");
    assert!(Identity::load(&dir).unwrap().is_none());
    error.to_string()
}

#[tokio::test]
async fn a_node_joins_and_talks_under_its_saved_identity() {
    let (cluster, dir) = (Cluster::new(), TempDir::new().unwrap());
    let (coordinator, token) = (cluster.coordinator(), cluster.authority.join_token());
    join(&dir, coordinator.local_addr(), &token, "Shop_7.a", None).await.unwrap();
    coordinator.assert_heard_nothing();

    let identity = Identity::load(&dir).unwrap().unwrap();
    assert!(identity.belongs_to(&token) && !identity.belongs_to(&Cluster::new().authority.join_token()));
    let node = Node::start(identity, None, Settings::default());
    node.connect(&coordinator, coordinator.local_addr()).await;
    assert_eq!(node.call(COORDINATOR, "hi".into(), DEADLINE).await.unwrap(), "hi");
    assert_eq!(*coordinator.inbox.requests.lock(), ["Shop_7.a".into()]);
}

#[tokio::test]
async fn a_node_that_lost_the_answer_rejoins_with_the_same_key_and_no_other_gets_its_name() {
    let (cluster, dir) = (Cluster::new(), TempDir::new().unwrap());
    let (coordinator, token) = (cluster.coordinator(), cluster.authority.join_token());
    join(&dir, coordinator.local_addr(), &token, "a", None).await.unwrap();
    std::fs::remove_file(dir.path().join("identity.keys")).unwrap();
    join(&dir, coordinator.local_addr(), &token, "a", None).await.unwrap();
    assert!(matches!(&cluster.admitted.lock()[..], [first, second] if first == second));
    assert!(refusal(&coordinator, &token, "a").await.contains("the name a is taken"));
}

#[tokio::test]
async fn refusals_are_permanent_and_name_their_cause() {
    let cluster = Cluster::new();
    let (coordinator, token) = (cluster.coordinator(), cluster.authority.join_token());
    let wrong = JoinToken { secret: random_secret(), ..token.clone() };
    assert!(refusal(&coordinator, &wrong, "a").await.contains("token is wrong"));
    assert!(
        refusal(&coordinator, &Cluster::new().authority.join_token(), "a").await.contains("another cluster")
    );
    assert!(refusal(&coordinator, &token, COORDINATOR).await.contains("'@'"));
    assert!(refusal(&cluster.node("b"), &token, "a").await.contains("is not @coordinator"));
    assert_eq!(*cluster.admitted.lock(), []);
}

#[tokio::test]
async fn the_coordinator_checks_a_request_itself() {
    let cluster = Cluster::new();
    let (coordinator, token) = (cluster.coordinator(), cluster.authority.join_token());
    let client = super::strangers::endpoint(&cluster, None);
    let posing = [&[1], token.secret.as_bytes(), &[4; 65], COORDINATOR.as_bytes()].concat();
    for (request, cause) in
        [(posing, "'@'"), (vec![1, 2], "malformed"), (vec![9], "version 9"), (vec![1; 5000], "")]
    {
        let connection = quic::connect(&client, coordinator.name(), coordinator.local_addr()).await.unwrap();
        assert!(join::ask(&connection, &request).await.is_err());
        assert!(connection.closed().await.to_string().contains(cause));
    }
    assert_eq!(*cluster.admitted.lock(), []);
}
