use std::{fs, path::Path};

use garua_netem::{Network, RttMatrix};
use proptest::prelude::*;

use crate::{ms, seeded};

const GAPS: &str = "site,lost,East US,b,c\nlost,0,,,\nEast US,,0,10,\nb,,30,0,\nc,,,40,0\n";

#[test]
fn gaps_come_from_the_reverse_then_the_shortest_path() {
    let matrix = RttMatrix::from_csv(GAPS, "m.csv").unwrap();
    assert_eq!(matrix.sites(), ["lost", "East-US", "b", "c"]);
    assert_eq!(matrix.index_of("East US").unwrap(), 1);
    let round_trips = [(1, 2), (2, 3), (1, 3), (0, 1)].map(|(a, b)| matrix.round_trip(a, b));
    assert_eq!(round_trips, [Some(ms(20)), Some(ms(40)), Some(ms(60)), None]);
    for words in ["1 taken from the reverse direction", "2 taken from the shortest path"] {
        assert!(matrix.gap_report().unwrap().contains(words), "{words}");
    }
    assert!(matrix.gap_report().unwrap().contains("6 left unreachable (the first is lost to East-US)"));

    let network = Network::from_matrix(matrix);
    assert_eq!(network.route(0, 1), None);
    assert_eq!(network.coordinator_site().name, "East-US");
}

#[test]
fn a_description_takes_delays_from_part_of_a_matrix() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("m.csv"), GAPS).unwrap();
    let text = "matrix = { path = 'm.csv', sites = ['c', 'East US', 'lost'] }
                default_link = { loss = '50%', delay = '1s' }
                sites.home = {}
                links = [{ between = ['lost', 'c'], delay = '3ms' }]";
    let network = Network::from_toml(text, folder.path().join("net.toml")).unwrap();
    assert_eq!(
        network.nodes().iter().map(|node| &node.name).collect::<Vec<_>>(),
        ["c", "East-US", "lost", "home"]
    );
    let round_trips = [(0, 1), (0, 2), (1, 2), (0, 3)].map(|(a, b)| network.round_trip(a, b));
    assert_eq!(round_trips, [Some(ms(60)), Some(ms(6)), None, Some(ms(2000))]);
    assert_eq!(network.route(0, 1).unwrap().loss, 0.5);
}

#[test]
fn a_spreadsheets_export_loads() {
    let text = "\u{feff}site;\"Rome; IT\";b\r\nb;2,5;0\r\n\"Rome; IT\";0;3,5\r\n;;\r\n";
    let matrix = RttMatrix::from_csv(text, "m.csv").unwrap();
    assert_eq!((&*matrix.sites()[0], matrix.round_trip(0, 1)), ("Rome-IT", Some(ms(3))));
}

#[test]
fn a_mistake_is_named_with_its_cell() {
    for (text, expected) in [
        ("site,a,b\na,0,1\nb,1", "3:1: row \"b\" has 1 values, but the first row names 2 sites"),
        ("site,a,b\na,0,1,2\nb,1,0", "2:1: row \"a\" has 3 values"),
        ("site,a,b\na,0,-1\nb,1,0", "2:5: row \"a\", column \"b\": \"-1\" is negative"),
        ("site,a,b\na,0,1\nb,NaN,0", "3:3: row \"b\", column \"a\": \"NaN\" is not a number"),
        ("site,a,b\na,0,1e9\nb,1,0", "2:5: row \"a\", column \"b\": \"1e9\" is more than a minute"),
        ("site,rome,b\nroma,0,1", "2:1: unknown site \"roma\"; did you mean \"rome\"?"),
        ("site,a,b\na,0,1\na,0,1", "3:1: site \"a\" has a second row"),
        ("site,a,b\na,0,1", "1:1: site \"b\" has a column but no row"),
        ("site,a b,a-b", "1:10: two columns would both be the site \"a-b\""),
        ("", "1:1: the matrix names no site"),
    ] {
        let message = RttMatrix::from_csv(text, "m.csv").unwrap_err().to_string();
        assert!(message.starts_with(&format!("m.csv:{expected}")), "{text:?} gave {message}");
    }
}

#[test]
fn published_matrices_keep_the_mean_of_both_directions() {
    let Some(data) = std::env::var_os("GARUA_TEST_DATA") else {
        return println!("skipped: GARUA_TEST_DATA is not set");
    };
    for name in ["aws_cloudping_p50", "gcp_fantoch", "azure_p50", "wondernetwork_2018", "seattle_99"] {
        let path = Path::new(&data).join(format!("rtt/{name}.csv"));
        let network = Network::load(&path).unwrap();
        let text = fs::read_to_string(&path).unwrap();
        let cells: Vec<Vec<Option<f64>>> = text
            .lines()
            .skip(1)
            .map(|line| line.split(',').skip(1).map(|cell| cell.parse().ok()).collect())
            .collect();
        println!("{name}: {:?}", network.matrix().unwrap().gap_report());
        assert_eq!(network.nodes().len(), cells.len());
        for (a, b) in (0..cells.len()).flat_map(|a| (0..a).map(move |b| (a, b))) {
            if let (Some(there), Some(back)) = (cells[a][b].or(cells[b][a]), cells[b][a].or(cells[a][b])) {
                let round_trip_ms = network.round_trip(a, b).unwrap().as_secs_f64() * 1e3;
                assert!((round_trip_ms - (there + back) / 2.0).abs() < 1e-5, "{name} {a} {b}");
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_matrix_loads_or_names_a_line(at in 0..GAPS.len(), cut in 0..5usize, noise in "[-0-9\",;é\r\n]{0,4}") {
        let text = format!("{}{noise}{}", &GAPS[..at], GAPS.get(at + cut..).unwrap_or(""));
        match RttMatrix::from_csv(&text, "m.csv") {
            Ok(matrix) => prop_assert_eq!(matrix.round_trip(0, 0), Some(ms(0))),
            Err(error) => prop_assert!(matches!(error, garua_netem::Error::File { .. }), "{error}"),
        }
    }
}
