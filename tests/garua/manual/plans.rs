//! Every plan in the manual runs, and each of its sinks writes.

use std::fs::File;

use toml::{Table, Value, toml};

use super::Page;
use super::examples::is_excerpt;
use super::stand_ins::{StandIns, folder};
use crate::harness::{Cluster, Process, wait_until};

const SECTIONS: [&str; 3] = ["sources", "operators", "sinks"];

/// Each with the name of its page. A part of a plan is put into the last whole one before it on its page, or else
/// into that of `plans.md`.
fn plans() -> Vec<(String, Table)> {
    let basic = plans_on(&Page::at("docs/plans.md")).remove(0);
    let mut all = Vec::new();
    // The tutorial's have a test of their own.
    for page in Page::all().iter().filter(|page| !page.path.ends_with("tutorial.md")) {
        let (name, mut whole) = (page.path.file_name().unwrap().display().to_string(), basic.clone());
        for plan in plans_on(page) {
            if plan.contains_key("sources") && plan.contains_key("sinks") {
                whole = plan;
                all.push((name.clone(), whole.clone()));
            } else {
                all.push((name.clone(), completed(plan, whole.clone())));
            }
        }
    }
    all
}

/// Leaves out the settings, networks and scenarios.
fn plans_on(page: &Page) -> Vec<Table> {
    let blocks = page.blocks().filter(|block| block.language == "toml" && !is_excerpt(block.text));
    let tables = blocks.map(|it| it.text.parse().unwrap_or_else(|error| panic!("{:?}: {error}", page.path)));
    let is_plan = |table: &Table| {
        SECTIONS.iter().any(|section| table.contains_key(*section))
            || table.keys().all(|key| garua_plan::PLAN_KEYS.iter().any(|known| known.name == key))
    };
    tables.filter(is_plan).collect()
}

/// Each operator of the part also gets a sink.
fn completed(mut part: Table, mut whole: Table) -> Table {
    for section in SECTIONS {
        for (name, keys) in part.remove(section).iter().flat_map(|stages| stages.as_table().unwrap().clone())
        {
            let stages = whole.entry(section).or_insert(Table::new().into()).as_table_mut().unwrap();
            let stage = stages.entry(&name).or_insert(Table::new().into());
            stage.as_table_mut().unwrap().extend(keys.as_table().unwrap().clone());
            if section == "operators" {
                let sink = toml! { type = "stdout" inputs = [(name.as_str())] };
                whole["sinks"].as_table_mut().unwrap().insert(format!("after-{name}"), sink.into());
            }
        }
    }
    whole.extend(part);
    whole
}

fn stages<'a>(plan: &'a Table, section: &str) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
    plan.get(section).into_iter().flat_map(|stages| stages.as_table().unwrap())
}

fn uses_a_stream(plan: &Table) -> bool {
    SECTIONS.iter().flat_map(|it| stages(plan, it)).any(|(_, stage)| stage["type"].as_str() == Some("stream"))
}

/// Gives each sink a twin that writes a file, which shows when a plan without an end has done enough.
fn add_twins(plan: &mut Table) -> Vec<String> {
    let twin = |(name, sink): (&String, &Value)| {
        let name = format!("twin-of-{name}");
        let keys = toml! { type = "file" path = (name.as_str()) inputs = (sink["inputs"].clone()) };
        (name, keys.into())
    };
    let twins = Table::from_iter(stages(plan, "sinks").map(twin));
    plan["sinks"].as_table_mut().unwrap().extend(twins.clone());
    twins.keys().cloned().collect()
}

#[test]
fn those_for_one_process_run() {
    let (stand_ins, mut plans) = (StandIns::default(), plans());
    plans.retain(|(_, plan)| !uses_a_stream(plan));
    assert!(plans.len() >= 30);
    for (page, mut plan) in plans {
        println!("{page}: {}", plan["name"]);
        let mut scratch = folder();
        let Some(feeds) = stand_ins.connect(&mut plan, &mut scratch) else { continue };
        let twins = add_twins(&mut plan);
        let mut command = scratch.write("plan.toml", plan.to_string()).command("run plan.toml");
        command.stdin(File::open(scratch.path("stdin")).unwrap());
        let (mut process, mut rounds) = (Process::start(command), 0..);
        let finished = match feeds.is_empty() {
            true => process.wait(),
            false => {
                wait_until("every sink to get a record", || {
                    assert!(!process.has_ended());
                    rounds.next().inspect(|round| feeds.iter().for_each(|feed| feed(*round)));
                    twins.iter().all(|file| !scratch.read(file).is_empty())
                });
                process.interrupt()
            }
        };
        let summary = &finished.expect(0, &[]).stderr;
        for (sink, _) in stages(&plan, "sinks") {
            let mut rows = summary.lines().map(|line| Vec::from_iter(line.split_whitespace()));
            let has_written =
                |row: Vec<&str>| matches!(row[..], [name, _, out, "0"] if name == sink && out != "0");
            assert!(rows.any(has_written), "`{sink}` has not written all: {summary}");
        }
    }
}

#[test]
fn those_with_named_streams_run_on_a_cluster() {
    let (stand_ins, mut cluster) = (StandIns::default(), Cluster::start(&["a"]));
    let (mut feeds, mut sinks) = (Vec::new(), Vec::new());
    for (_, mut plan) in plans().into_iter().filter(|(_, plan)| uses_a_stream(plan)) {
        feeds.extend(stand_ins.connect(&mut plan, &mut cluster.scratch).unwrap());
        let name = plan["name"].as_str().unwrap();
        cluster.apply(name, &plan.to_string());
        sinks.extend(stages(&plan, "sinks").map(|(sink, _)| (name.to_owned(), sink.clone())));
    }
    assert!(sinks.len() >= 2);
    let mut rounds = 0..;
    wait_until("every sink to write", || {
        rounds.next().inspect(|round| feeds.iter().for_each(|feed| feed(*round)));
        sinks.iter().all(|(plan, sink)| cluster.instance(plan, sink, 0)["records_out"].as_u64() > Some(0))
    });
}
