//! `garua testbed simulate`.

use serde_json::{Value, json};

use crate::harness::{Scratch, public_data};

const POLICIES: [&str; 5] = ["auto", "rizou", "pietzuch", "r-storm", "round-robin"];

/// It is asymmetric, has a gap, and nobody reaches its first site.
const MATRIX: &str =
    "site,island,West US,hub,far\nisland,0,,,\nWest US,,0,20,150\nhub,,24,0,30\nfar,,170,,0\n";

fn join(source: &str, sink: &str, rates: [f64; 2]) -> Value {
    json!({
        "rtt": "sites.csv",
        "stages": [{"name": "a", "site": source}, {"name": "join"}, {"name": "out", "site": sink}],
        "edges": [
            {"from": "a", "to": "join", "bytes_per_s": rates[0]},
            {"from": "join", "to": "out", "bytes_per_s": rates[1]},
        ],
    })
}

fn simulate(matrix: &str, problem: &Value, flags: &str) -> Value {
    let scratch = Scratch::new();
    scratch.write("in/sites.csv", matrix).write("in/p.json", problem.to_string());
    scratch.garua(&format!("testbed simulate in/p.json {flags}")).rows().remove(0)
}

#[test]
fn auto_finds_the_detour_that_coordinates_cannot_show() {
    let problem = join("West US", "far", [9e4, 2e4]);
    let result = simulate(MATRIX, &problem, "--seed 7");
    assert_eq!(result["placement"], json!({"a": "West US", "join": "hub", "out": "far"}));
    assert!(result["moves"] == 1 && result["probes"].as_u64() > Some(0));
    assert!(result["coordinate_error"]["median"].is_f64() && result["coordinate_error"]["p90"].is_f64());
    assert_eq!(result, simulate(MATRIX, &problem, "--seed 7 --policy auto"));
    assert_eq!(
        simulate(MATRIX, &problem, "--explain")["decisions"]["join"]["alternatives"][0]["site"],
        "hub"
    );
}

#[test]
fn every_policy_takes_islands_zero_rates_and_one_site() {
    for policy in POLICIES {
        let site = |matrix, problem| {
            simulate(matrix, &problem, &format!("--policy {policy}"))["placement"]["join"].take()
        };
        assert_ne!(site(MATRIX, join("hub", "far", [0.0, 0.0])), "island");
        assert_ne!(site(MATRIX, join("island", "far", [1.0, 2.0])), "island");
        assert_eq!(site("site,only\nonly,0\n", join("only", "only", [1.0, 2.0])), "only");
        assert!(site("site,a,b\na,0,0\nb,0,0\n", join("a", "b", [1.0, 2.0])).is_string());
        assert!(site("site,a,b\na,0,60000\nb,60000,0\n", join("a", "b", [1e15, 2.0])).is_string());
    }
}

#[test]
fn the_matrix_may_be_in_the_working_folder() {
    let scratch = Scratch::new();
    scratch.write("sites.csv", MATRIX).write("in/p.json", join("island", "far", [1.0, 2.0]).to_string());
    scratch.garua("testbed simulate in/p.json").expect(0, &["left unreachable", "cannot reach each other"]);
}

#[test]
fn a_bad_problem_is_refused_with_its_cause() {
    let scratch = Scratch::new();
    scratch.write("sites.csv", MATRIX).write("bad.csv", "site,hub\nhub,soon\n");
    let many: Value = (0..513).map(|number| json!({"name": number.to_string()})).collect();
    for (pointer, value, cause) in [
        ("/rtt", json!("none.csv"), "no file \"none.csv\""),
        ("/rtt", json!("bad.csv"), "bad.csv:2:5"),
        ("/stages", many, "513 stages, and the limit is 512"),
        ("/stages/0/site", json!("hob"), "did you mean \"hub\""),
        ("/stages/1", json!({"name": "join", "sit": "hub"}), "unknown field `sit`"),
        ("/stages/1/name", json!("a"), "listed twice"),
        ("/edges/0/to", json!("joim"), "unknown stage \"joim\""),
        ("/edges/1/to", json!("a"), "cycle"),
        ("/edges/1/to", json!("join"), "cycle"),
        ("/edges/1/bytes_per_s", json!(-1), "bytes_per_s is -1"),
        ("", json!(7), "expected an object"),
    ] {
        let mut problem = join("hub", "far", [1.0, 2.0]);
        *problem.pointer_mut(pointer).unwrap() = value;
        scratch
            .write("p.json", problem.to_string())
            .garua("testbed simulate p.json")
            .expect(2, &["p.json", cause]);
    }
    scratch.garua("testbed simulate none.json").expect(2, &["cannot read none.json"]);
    scratch.garua("testbed simulate p.json --policy best").expect(2, &["use one of auto, rizou"]);
}

#[test]
fn coordinates_fit_the_aws_matrix() {
    let Some(data) = public_data() else { return };
    let mut problem = join("eu-west-1", "us-east-1", [9e4, 2e4]);
    problem["rtt"] = json!(data.join("rtt/aws_cloudping_p50.csv"));
    let result = simulate("", &problem, "--seed 1");
    assert_eq!(result["placement"]["join"], "eu-west-1");
    assert!(result["coordinate_error"]["median"].as_f64().unwrap() <= 0.12);
}
