//! What both back ends do alike.

use std::{net::SocketAddr, time::Instant};

use garua_netem::{COORDINATOR, Change, Emulation, HostSocket, LinkSettings, Node, Traffic};

use crate::{DEADLINE, ms, on_both_backends, wait_until};

const TWO_SITES: &str = "default_link = { delay = '20ms' }
    sites = { a = { inside = { delay = '5ms' } }, b = { access = { delay = '3ms' } } }";
const SHOP: &str = "sites = { cloud = {}, shop = { nat = { timeout = '1h' } } }
    nodes = { cloud = {}, shop = {}, till = { site = 'shop' } }";

/// Sends a word, checks that it is the next to arrive, and returns its source.
#[track_caller]
fn pass(from: &HostSocket, address: SocketAddr, to: &HostSocket, word: &str) -> SocketAddr {
    from.send_to(word.as_bytes(), address).unwrap();
    let (payload, source) = to.receive(DEADLINE).unwrap().unwrap();
    assert_eq!(String::from_utf8_lossy(&payload), word);
    source
}

#[track_caller]
fn assert_takes_at_least(delay_ms: u64, from: &HostSocket, to: &HostSocket) {
    let start = Instant::now();
    assert_eq!(pass(from, to.address().unwrap(), to, "slow"), from.address().unwrap());
    assert!(start.elapsed() >= ms(delay_ms));
}

fn traffic(emulation: &mut Emulation, from: &str, to: &str) -> Traffic {
    emulation.traffic().unwrap().into_iter().find(|row| row.from == from && row.to == to).unwrap_or_default()
}

#[test]
fn a_delay_is_never_undercut() {
    on_both_backends(TWO_SITES, |mut emulation| {
        let [a, b, coordinator] = ["a", "b", COORDINATOR].map(|host| emulation.bind(host).unwrap());
        assert_takes_at_least(23, &a, &b);
        assert_takes_at_least(23, &b, &a);
        assert_takes_at_least(5, &a, &coordinator);
        let sent = traffic(&mut emulation, "a", "b").sent;
        assert_eq!((sent.packets, sent.bytes), (1, 32));

        let settings = || LinkSettings::parse([("delay", "60ms")]).unwrap();
        let link = Change::Link { from: "a".into(), to: "b".into(), both_ways: false, settings: settings() };
        emulation.apply(&link).unwrap();
        emulation.apply(&Change::Access { site: "b".into(), direction: None, settings: settings() }).unwrap();
        assert_takes_at_least(120, &a, &b);
    });
}

#[test]
fn a_partition_drops_one_way_until_it_heals() {
    on_both_backends(TWO_SITES, |mut emulation| {
        let [a, b] = ["a", "b"].map(|host| emulation.bind(host).unwrap());
        emulation.apply(&Change::Partition { from: "a".into(), to: "b".into(), both_ways: false }).unwrap();
        a.send_to(b"cut", b.address().unwrap()).unwrap();
        pass(&b, a.address().unwrap(), &a, "back");
        wait_until(|| traffic(&mut emulation, "a", "b").dropped.packets == 1);
        emulation.apply(&Change::HealAll).unwrap();
        pass(&a, b.address().unwrap(), &b, "healed");
    });
}

#[test]
fn a_node_is_added_to_a_running_network() {
    on_both_backends(TWO_SITES, |mut emulation| {
        let node = |name: &str, site: &str| Node { name: name.into(), site: site.into(), ..Node::default() };
        assert!(emulation.bind("c").is_err());
        assert!(emulation.add_node(node("c", "nowhere")).is_err());
        assert!(emulation.add_node(node("a", "b")).is_err());
        emulation.add_node(node("c", "b")).unwrap();
        assert_takes_at_least(23, &emulation.bind("a").unwrap(), &emulation.bind("c").unwrap());
    });
}

#[test]
fn a_nat_admits_only_answers_and_changes_its_address() {
    on_both_backends(SHOP, |mut emulation| {
        let [cloud, stranger, shop, till] =
            ["cloud", "cloud", "shop", "till"].map(|h| emulation.bind(h).unwrap());
        let (inner, outer) = (shop.address().unwrap(), cloud.address().unwrap());
        assert_eq!(pass(&till, inner, &shop, "inside"), till.address().unwrap());
        let public = pass(&shop, outer, &cloud, "out");
        assert_ne!(public.ip(), inner.ip());

        // Had either of these got in, it would arrive before the answer.
        cloud.send_to(b"to the inner address", inner).unwrap();
        stranger.send_to(b"unasked", public).unwrap();
        assert_eq!(pass(&cloud, public, &shop, "answer"), outer);

        emulation.change_address("shop").unwrap();
        let mut changed = public;
        wait_until(|| {
            changed = pass(&shop, outer, &cloud, "again");
            changed.ip() != public.ip()
        });
        cloud.send_to(b"to the old address", public).unwrap();
        pass(&cloud, changed, &shop, "answer");
        assert!(emulation.change_address("cloud").unwrap_err().to_string().contains("not behind a NAT"));
    });
}

#[test]
fn a_nat_changes_its_address_by_itself() {
    on_both_backends("sites = { cloud = {}, shop = { nat = { change_every = '1s' } } }", |emulation| {
        let [cloud, shop] = ["cloud", "shop"].map(|host| emulation.bind(host).unwrap());
        let mut addresses = std::collections::HashSet::new();
        wait_until(|| {
            // A packet may be lost in the instant of the change.
            shop.send_to(b"out", cloud.address().unwrap()).unwrap();
            addresses.extend(cloud.receive(ms(100)).unwrap().map(|(_, source)| source.ip()));
            addresses.len() > 1
        });
    });
}

#[test]
fn a_measurement_reaches_into_a_nat_and_sees_a_partition() {
    let text = "default_link = { delay = '10ms', bandwidth = '1Mbit/s' }
        sites = { cloud = {}, shop = { nat = true }, ship = { nat = true } }";
    let mut emulation = crate::start(text, garua_netem::Backend::Emulator).unwrap();
    wait_until(|| {
        let measured = emulation.measure("cloud", "shop", ms(100)).unwrap();
        assert_eq!(
            (measured.described_round_trip, measured.described_bits_per_s),
            (Some(ms(20)), Some(1_000_000))
        );
        assert!(measured.round_trip.is_none_or(|round_trip| round_trip >= ms(20)));
        measured.round_trip.is_some() && measured.loss == 0.0 && measured.bits_per_s > Some(0.0)
    });
    emulation.apply(&Change::Isolate { site: "shop".into() }).unwrap();
    let measured = emulation.measure("shop", "cloud", ms(10)).unwrap();
    assert_eq!((measured.round_trip, measured.loss, measured.agrees()), (None, 1.0, true));
    assert!(emulation.measure("shop", "ship", ms(10)).unwrap_err().to_string().contains("both behind NAT"));
}

#[test]
fn sixty_hosts_talk_in_a_ring() {
    let text: String = (0..60).map(|site| format!("[sites.s{site}]\n")).collect();
    let emulation = crate::start(&text, garua_netem::Backend::Emulator).unwrap();
    let sockets: Vec<_> = (0..60).map(|site| emulation.bind(&format!("s{site}")).unwrap()).collect();
    for (from, to) in sockets.iter().zip(sockets.iter().cycle().skip(1)) {
        assert_takes_at_least(0, from, to);
    }
}
