//! Certificates that end.

use garua_record::time::{DAY, SECOND, now};

use super::cluster::{Cluster, Node, loopback};
use crate::{authority::parse_key, expiry::CERTIFICATE_LIFE, transport::Settings, *};

fn public_key(identity: &Identity) -> Vec<u8> {
    parse_key(&identity.key).unwrap().public_key_raw().to_vec()
}

#[test]
fn a_certificate_is_renewed_after_a_third_of_its_life_and_only_for_its_own_key() {
    let cluster = Cluster::new();
    let (a, b) = (cluster.identity("a"), cluster.identity("b"));
    assert!((a.ends_at() - now() - CERTIFICATE_LIFE).abs() < 600 * SECOND);
    let renew = |name, of, days: i64| cluster.authority.renew(name, &public_key(of), now() + days * DAY);
    let due = [-400, 240, 250, 365, 400].map(|days| renew("a", &a, days).is_some());
    assert_eq!(due, [true, true, false, false, true]);
    assert!(!expiry::is_due_for_renewal(a.ends_at(), DAY));
    assert!(a.renewed(renew("a", &a, 0).unwrap()).is_ok());
    for wrong in [renew("b", &a, 0), renew("a", &b, 0), Some(b"junk".to_vec())] {
        assert!(a.renewed(wrong.unwrap()).is_err());
    }
}

#[tokio::test]
async fn an_expired_certificate_is_good_only_with_the_coordinator_until_it_is_renewed() {
    let cluster = Cluster::new();
    let (coordinator, b, fresh) = (cluster.coordinator(), cluster.node("b"), cluster.identity("a"));
    let expired = cluster.authority.certify_until("a", &public_key(&fresh), Some(now() - DAY)).unwrap();
    let a = Node::start(fresh.renewed(expired).unwrap(), loopback(), Settings::default());
    a.connect(&coordinator, coordinator.local_addr()).await;
    a.want("b", Some(b.local_addr()));
    b.dial_fails_with("a", "has expired").await;

    a.present(&fresh).unwrap();
    a.connect(&b, b.local_addr()).await;
    cluster.node("c").connect(&a, a.local_addr()).await;
    assert_eq!(coordinator.link_events(), [true]);

    // It is the coordinator's time that counts.
    let late = cluster.node("late");
    late.set_time(now() + 2 * CERTIFICATE_LIFE);
    late.connect(&coordinator, coordinator.local_addr()).await;
    late.want("b", Some(b.local_addr()));
    late.dial_fails_with("b", "has expired").await;
}
