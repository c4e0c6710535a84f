use std::{fs, path::Path, time::Duration};

use garua_netem::{COORDINATOR, Change, Direction, Link, LinkSettings, Nat, Network};
use proptest::prelude::*;

use crate::{ms, network, seeded};

const SHOPS: &str = include_str!("../../../examples/networks/shops.toml");

#[test]
fn every_example_loads_and_is_connected() {
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/networks")).unwrap();
    let networks: Vec<Network> = files.map(|file| Network::load(file.unwrap().path()).unwrap()).collect();
    assert!(networks.len() >= 4);
    for network in networks {
        let coordinator = network.site_of(COORDINATOR).unwrap();
        for node in network.nodes() {
            assert!(network.round_trip(coordinator, network.site_of(&node.name).unwrap()).is_some());
        }
    }
}

#[test]
fn the_description_in_the_manual_loads() {
    let manual = include_str!("../../../docs/networks.md");
    let example = manual.split("```toml").nth(1).unwrap().split("```").next().unwrap();
    assert_eq!(network(example).nodes().len(), 3);
}

#[test]
fn sites_and_nodes_are_as_described() {
    let shops = network(SHOPS);
    let sondrio = shops.site_index("sondrio").unwrap();
    let site = &shops.sites()[sondrio];
    assert_eq!((site.up.bits_per_s, site.down.bits_per_s), (Some(1_000_000), Some(40_000_000)));
    assert_eq!((site.up.burst_loss, site.nat), (0.02, Some(Nat::default())));
    let lan = Link { delay: Duration::from_micros(100), bits_per_s: Some(1_000_000_000), ..Link::default() };
    assert_eq!(shops.sites()[0].inside, lan);
    assert_eq!(shops.round_trip(sondrio, 0), Some(ms(66)));
    assert_eq!(shops.route(sondrio, 1).unwrap().delay, ms(58));
    let node = &shops.nodes()[4];
    assert_eq!((&*node.site, &*node.labels[0], &*node.vars["shop"]), ("sondrio", "shop", "103"));
    assert_eq!(
        (node.cpu_cores, node.memory_bytes, node.disk_bytes),
        (Some(1.0), Some(1 << 30), Some(8 << 30))
    );
}

#[test]
fn links_refine_the_default_in_their_direction() {
    let network = network(
        "default_link = { delay = '10ms', bandwidth = '1MB/s' }
         sites = { a = { nat = true }, b = {} }
         links = [{ between = ['a', 'b'], loss = '50%' }, { from = 'b', to = 'a', delay = '1.5s', bandwidth = 'unlimited' }]",
    );
    let (there, back) = (network.route(0, 1).unwrap(), network.route(1, 0).unwrap());
    assert_eq!((there.delay, there.loss, there.bits_per_s), (ms(10), 0.5, Some(8_000_000)));
    assert_eq!((back.delay, back.loss, back.bits_per_s), (ms(1500), 0.5, None));
    assert_eq!(network.coordinator_site().name, "b");
    assert_eq!(network.nodes().len(), 2);
}

#[test]
fn a_mistake_is_named_with_its_place_and_a_fix() {
    for (text, expected) in [
        ("[sites.a]\naccess = { delay = '-5ms' }", "2:20: delay: \"-5ms\" is negative"),
        ("[sites.a]\naccess = { delay = 40 }", "2:20: delay: \"40\" is not a number with a unit"),
        ("[sites.a]\naccess = { loss = '101%' }", "2:19: loss: \"101%\" is above 100%"),
        ("[sites.a]\naccess = { dealy = '1ms' }", "2:12: unknown key \"dealy\"; did you mean \"delay\"?"),
        ("[sites.a]\naccess = 'fiber'", "2:10: unknown profile \"fiber\"; did you mean \"fibre\"?"),
        ("[sites.a]\naccess.queue = '1B'", "2:16: queue: \"1B\" is out of range"),
        ("[sites.a]\naccess.bandwidth = '0'", "2:20: bandwidth: \"0\" is out of range"),
        (
            "[sites.a]\ninside = { delay = '1s', round_trip = '2s' }",
            "2:39: delay and round_trip say the same",
        ),
        (
            "[sites.milan]\n[nodes.n]\nsite = 'milano'",
            "3:8: site: unknown site \"milano\"; did you mean \"milan\"?",
        ),
        ("[sites.a]\n[nodes.n]", "2:8: node \"n\" has no site; add site"),
        ("[sites.a]\n[nodes.a]\ncpu = nan", "3:7: cpu: \"nan\" is not a number of cores"),
        ("[sites.a]\n[[links]]\nbetween = ['a', 'zzz']", "3:17: between: unknown site \"zzz\"; use one of a"),
        ("[sites.a]\n[[links]]\nfrom = 'a'", "2:1: a link needs between"),
        ("[sites.'New York']", "1:8: \"New York\" cannot name a site"),
        ("[sites.'..']", "1:8: \"..\" cannot name a site"),
        ("coordinator = 'a'\n[sites.a]\nnat = true", "1:15: no other site could dial a coordinator"),
        ("[sites.a]\nnat = { change_every = '0s' }", "2:24: change_every: \"0s\" is too short"),
        ("sites = ['a']", "1:9: sites must be a table"),
        ("matrix = 'missing.csv'", "1:10: cannot read missing.csv"),
        ("\n[sites.a", "2:9: not valid TOML"),
        ("", "1:1: the network has no site"),
    ] {
        let message = Network::from_toml(text, "net.toml").unwrap_err().to_string();
        assert!(message.starts_with(&format!("net.toml:{expected}")), "{text:?} gave {message}");
    }
}

#[test]
fn files_saved_on_windows_load_and_huge_ones_do_not() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("net.toml");
    let load = |bytes: &[u8]| fs::write(&path, bytes).map(|()| Network::load(&path)).unwrap();
    let windows = format!("\u{feff}{}", SHOPS.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(load(windows.as_bytes()).unwrap(), network(SHOPS));
    assert_eq!(load(&utf16).unwrap(), network(SHOPS));
    assert!(load(b"\n# citt\xe0").unwrap_err().to_string().contains(":2:7: this is not UTF-8"));
    assert!(load(&vec![b' '; 17 << 20]).unwrap_err().to_string().contains("limit of 16 MiB"));
}

#[test]
fn changes_cut_heal_and_edit() {
    let mut network = network("sites = { a = {}, b = {}, c = {} }");
    let open =
        |network: &Network| [(0, 1), (1, 0), (1, 2), (0, 2)].map(|(a, b)| network.route(a, b).is_some());
    network.apply(&Change::Isolate { site: "b".into() }).unwrap();
    assert_eq!(open(&network), [false, false, false, true]);
    network.apply(&Change::Heal { from: "a".into(), to: "b".into(), both_ways: false }).unwrap();
    network.apply(&Change::HealSite { site: "c".into() }).unwrap();
    assert_eq!(open(&network), [true, false, true, true]);

    let settings = LinkSettings::parse([("delay", "7ms"), ("burst_length", "3")]).unwrap();
    network.apply(&Change::Access { site: "c".into(), direction: Some(Direction::Down), settings }).unwrap();
    assert_eq!((network.route(0, 2).unwrap().delay, network.route(2, 0).unwrap().delay), (ms(7), ms(0)));
    assert!(network.apply(&Change::Isolate { site: "d".into() }).is_err());
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_description_loads_or_names_a_line(at in 0..SHOPS.len(), cut in 0..9usize, noise in "[-0-9\"=.,é{}\\[\\]\n]{0,30}") {
        let text = format!("{}{noise}{}", &SHOPS[..at], SHOPS.get(at + cut..).unwrap_or(""));
        match Network::from_toml(&text, "net.toml") {
            Ok(network) => prop_assert!(!network.sites().is_empty()),
            Err(error) => prop_assert!(matches!(error, garua_netem::Error::File { .. }), "{error}"),
        }
    }
}
