//! Descriptions of networks, and `garua testbed measure`.

use serde_json::Value;

use super::MATRIX;
use crate::harness::Scratch;

#[test]
fn a_bad_network_is_refused_with_its_place() {
    let scratch = Scratch::new();
    scratch.write("rtt.csv", MATRIX).write("ragged.csv", "site,a,b\na,0,1\nb,1,0,7\n");
    scratch.write("net.toml", "[sites.a]\n[[links]]\nbetween = ['a', 'z']");
    scratch.write("jitter.toml", "sites = { a = {}, b = {} }\ndefault_link = { jitter = '5ms' }");
    for (arguments, words) in [
        ("jitter.toml", "jitter.toml:2:27: jitter varies"),
        ("ragged.csv", "ragged.csv:3"),
        ("net.toml", "net.toml:3"),
        ("missing.toml", "cannot read"),
        ("rtt.csv --sites a,mars", "unknown site"),
    ] {
        scratch.garua(&format!("testbed up {arguments} --dir cluster")).expect(2, &[words]);
        scratch.garua(&format!("testbed measure {arguments}")).expect(2, &[words]);
    }
    assert!(!scratch.path("cluster").exists());
}

#[test]
fn measure_sets_the_measured_beside_the_described() {
    let scratch = Scratch::new();
    let finished = scratch
        .write("rtt.csv", MATRIX)
        .garua("testbed measure rtt.csv --from a --to c --duration 200ms --json");
    let way = &serde_json::from_str::<Value>(&finished.stdout).unwrap()[0];
    assert_eq!(way["round_trip_ms"]["described"], 6.0);
    assert!(way["round_trip_ms"]["measured"].as_f64().unwrap() >= 6.0);
    // On a busy machine it may not agree, but the exit status must say which.
    assert_eq!(finished.status, Some(i32::from(way["agrees"] == false)));
}
