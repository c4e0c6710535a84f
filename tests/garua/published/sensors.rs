//! Public sensor data, read as it was published.

use serde_json::{Value, json};

use crate::harness::{Process, Scratch, public_data};

const PRINT: &str = "\n[sinks.out]\ntype = 'stdout'\ninputs = ['input']\n";
const POWER: &str = "format = 'csv'\ncombine = { ts = ['Date', 'Time'] }";

/// Each file with the keys that it needs, its number of records, and some fields of the first.
fn files() -> Vec<(&'static str, &'static str, usize, Value)> {
    vec![
        (
            "AirQualityUCI.csv",
            "combine = { ts = ['Date', 'Time'] }\nmissing = [-200]",
            9357,
            json!({"ts": "2004-03-10T18:00:00Z", "CO(GT)": 2.6}),
        ),
        (
            "household_power_2006-12.txt",
            POWER,
            5472,
            json!({"ts": "2006-12-16T17:24:00Z", "Voltage": 234.84}),
        ),
        (
            "household_power_2010-07.txt",
            POWER,
            3286,
            json!({"ts": "2010-07-15T07:49:00Z", "Voltage": 241.15}),
        ),
        (
            "nyc_taxi_2019-03.csv",
            "",
            6500,
            json!({"tpep_pickup_datetime": "2019-03-23T20:21:09Z", "tip_amount": 2.15}),
        ),
        (
            "riotbench_city_senml.csv",
            "format = 'senml'",
            1000,
            json!({"ts": "2015-02-01T00:00:00Z", "dust": 411.02}),
        ),
        ("telosb_multihop_labelled.csv", "", 18_760, json!({"mote_id": 1, "humidity": 43.82})),
        ("nab/ec2_cpu_utilization_24ae8d.csv", "", 4032, json!({"value": 0.132})),
        ("nab/ec2_cpu_utilization_825cc2.csv", "", 4032, json!({"value": 91.958})),
        ("nab/ec2_cpu_utilization_ac20cd.csv", "", 4032, json!({"value": 42.652})),
        ("nab/ec2_cpu_utilization_c6585a.csv", "", 4032, json!({"value": 0.066})),
        (
            "nab/machine_temperature_system_failure.csv",
            "",
            22_695,
            json!({"timestamp": "2013-12-02T21:15:00Z"}),
        ),
    ]
}

fn read_each(stage_for: impl Fn(&Scratch, &std::path::Path, &str) -> String) {
    let Some(folder) = public_data().map(|data| data.join("sensors")) else { return };
    for (name, keys, count, first) in files() {
        let scratch = Scratch::new();
        let plan = stage_for(&scratch, &folder.join(name), keys) + PRINT;
        let records = scratch.write("plan.toml", plan).garua("run plan.toml --strict").rows();
        assert_eq!(records.len(), count, "{name}");
        for (field, value) in first.as_object().unwrap() {
            assert_eq!(&records[0][field], value, "{name}");
        }
    }
}

#[test]
fn every_sensor_file_is_read_whole_with_no_schema() {
    read_each(|_, path, keys| format!("[sources.input]\ntype = 'file'\npath = {path:?}\n{keys}"));
}

#[test]
fn every_sensor_file_is_read_whole_by_its_inferred_stage() {
    read_each(|scratch, path, _| {
        let mut command = scratch.command("infer");
        command.arg(path);
        Process::start(command).wait().expect(0, &[]).stdout.clone()
    });
}
