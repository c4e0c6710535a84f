//! A real Prometheus, with the configuration, the alerts and the dashboard's queries that are shipped.

use std::process::Command;

use serde_json::Value;

use super::{EVENS, list, text};
use crate::harness::{Cluster, Process, http_client, lasting_port, server, wait_for, wait_until};

const CONFIGURATION: &str = include_str!("../../../monitoring/prometheus.yml");
const ALERTS: &str = include_str!("../../../monitoring/alerts.yml");
const DASHBOARD: &str = include_str!("../../../monitoring/grafana-dashboard.json");

#[test]
fn prometheus_scrapes_every_node_over_tls_and_fills_the_dashboard() {
    let Some(program) = server("prometheus") else { return };
    let mut cluster = Cluster::unstarted();
    let arguments = "coordinator --data coordinator --listen 127.0.0.1:0 --api 0.0.0.0:0";
    cluster.coordinator = Some(Process::start(cluster.scratch.command(arguments)));
    wait_until("the coordinator", || cluster.scratch.path("coordinator/api.url").exists());
    for name in ["a", "b"] {
        cluster.restart_node(name, "--listen 127.0.0.1:0 --allow-path . --disk-budget 1GB");
    }
    wait_until("the nodes", || list(&cluster.json("nodes")).len() == 2);
    cluster.apply_file(&EVENS.replace("path =", "place = { node = \"b\" }, path ="), "").expect(0, &[]);

    let target = cluster.file("coordinator", "api.url").replace("https://", "");
    (cluster.scratch)
        .write("prometheus.yml", CONFIGURATION.replace("localhost:7401", &target).replace("15s", "1s"))
        .write("alerts.yml", ALERTS)
        .write("ca.pem", cluster.scratch.read("coordinator/ca.pem"))
        .write("prometheus.token", &cluster.garua("tokens create prometheus --role viewer").stdout);
    let (mut command, address) = (Command::new(program), format!("127.0.0.1:{}", lasting_port()));
    command
        .current_dir(cluster.scratch.path(""))
        .args(["--config.file=prometheus.yml", "--storage.tsdb.path=series"]);
    command.arg(format!("--web.listen-address={address}"));
    let _prometheus = Process::start(command);

    let agent = http_client();
    let results = |query: &str| {
        wait_for(query, || {
            let mut answer =
                agent.get(format!("http://{address}/api/v1/query")).query("query", query).call().ok()?;
            let answer: Value = serde_json::from_str(&answer.body_mut().read_to_string().ok()?).unwrap();
            Some(list(&answer["data"]["result"]).to_vec()).filter(|results| !results.is_empty())
        })
    };
    results("count(sum by (site) (garua_instance_records_in_total) > 0) == 2");
    assert_eq!(results(r#"garua_node_status{status="up",site="b"}"#)[0]["value"][1], "1");
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    for panel in list(&dashboard["panels"]) {
        results(&text(&panel["targets"][0]["expr"]).replace("$site", ".*").replace("$plan", "p"));
    }
    let page = cluster.garua("metrics").stdout;
    let words = ALERTS.split(|sign: char| !sign.is_alphanumeric() && sign != '_');
    for metric in words.filter(|word| word.starts_with("garua_")) {
        assert!(page.contains(&format!("# TYPE {metric} ")), "{metric}");
    }
    cluster.nodes.remove("b");
    results(r#"garua_node_status{status="up",site="b"} == 0"#);
}

#[test]
fn each_alert_fires_for_its_fault_and_none_without() {
    let Some(prometheus) = server("prometheus") else { return };
    let mut command = Command::new(prometheus.with_file_name("promtool"));
    command.args([
        "test",
        "rules",
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/garua/operating/alert_cases.yml"),
    ]);
    Process::start(command).wait().assert_passed();
}
