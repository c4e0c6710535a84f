//! The index in `docs/reference.md` has just the names that the binary has.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use super::{Page, files, read};
use crate::harness::{Cluster, Scratch};

const INDEX: &str = "docs/reference.md";

type Names = BTreeSet<String>;

/// The two cells of each row under a heading.
fn rows(heading: &str) -> Vec<(String, String)> {
    let (index, heading) = (read(INDEX), format!("# {heading}"));
    let section = index.lines().skip_while(|line| !line.ends_with(&heading)).skip(1);
    let table = section.take_while(|line| !line.starts_with('#')).filter_map(|line| line.strip_prefix("| "));
    let cells = table.skip(2).map(|row| row.split_once(" |").unwrap());
    cells.map(|(subject, names)| (subject.to_owned(), names.to_owned())).collect()
}

fn code_in(text: &str) -> impl Iterator<Item = String> {
    text.split('`').skip(1).step_by(2).map(str::to_owned)
}

/// Those in the second column.
fn listed(heading: &str) -> Names {
    rows(heading).iter().flat_map(|(_, names)| code_in(names)).collect()
}

/// Each name in the first column, alone and with each of its row's names in the second.
fn listed_by_subject(heading: &str) -> Names {
    let mut all = Names::new();
    for (subjects, names) in rows(heading) {
        all.extend(code_in(&subjects).flat_map(|subject| with_subject(&subject, code_in(&names))));
    }
    all
}

fn with_subject(subject: &str, names: impl IntoIterator<Item = String>) -> Names {
    names.into_iter().map(|name| format!("{subject}: {name}")).chain([subject.to_owned()]).collect()
}

#[track_caller]
fn assert_same(heading: &str, listed: &Names, real: &Names) {
    let (lacking, stale) = (Vec::from_iter(real.difference(listed)), Vec::from_iter(listed.difference(real)));
    assert!(
        !real.is_empty() && lacking.is_empty() && stale.is_empty(),
        "under {heading:?}, {INDEX} lacks {lacking:?}, and should not have {stale:?}"
    );
}

/// An index explains nothing, so each must also stand as code on another page.
#[track_caller]
fn assert_explained(names: &Names) {
    let pages = Page::all().into_iter().filter(|page| !page.path.ends_with(INDEX));
    let code = String::from_iter(
        pages.flat_map(|page| Vec::from_iter(page.prose().flat_map(code_in))).map(|it| it + " "),
    );
    let words = BTreeSet::from_iter(code.split(|it: char| !it.is_alphanumeric() && it != '_'));
    let unexplained =
        Vec::from_iter(names.iter().filter(|name| !name.split('.').all(|it| words.contains(it))));
    assert!(unexplained.is_empty(), "no page explains {unexplained:?}");
}

/// With those of their tables, as `time.field`.
fn keys(forms: &Value) -> Names {
    let with_inner = |form: &Value| {
        let name = form["name"].as_str().unwrap();
        Vec::from_iter(
            keys(&form["keys"]).iter().map(|inner| format!("{name}.{inner}")).chain([name.to_owned()]),
        )
    };
    forms.as_array().unwrap().iter().flat_map(with_inner).collect()
}

#[test]
fn it_has_every_type_of_stage_and_every_key() {
    let all = Scratch::new().json("stages");
    for (role, heading) in [("source", "Sources"), ("operator", "Operators"), ("sink", "Sinks")] {
        let (mut listed, mut real) = (listed_by_subject(heading), Names::new());
        listed.retain(|name| cfg!(feature = "kafka") || !name.starts_with("kafka"));
        for known in all["types"].as_array().unwrap().iter().filter(|it| it["role"] == role) {
            real.extend(with_subject(known["name"].as_str().unwrap(), keys(&known["keys"])));
        }
        assert_same(heading, &listed, &real);
        assert_explained(&real.iter().flat_map(|it| it.split(": ")).map(str::to_owned).collect());
    }
    let (of_plans, of_roles) = (keys(&all["plan_keys"]), ["source_keys", "operator_keys", "sink_keys"]);
    let of_stages = Names::from_iter(of_roles.iter().flat_map(|role| keys(&all[role])));
    for (heading, real) in [("Keys of a plan", of_plans), ("Keys of any stage", of_stages)] {
        assert_same(heading, &listed(heading), &real);
        assert_explained(&real);
    }
}

#[test]
fn it_has_every_function_and_aggregate() {
    // The binary lists only some of these, so they are read from their tables.
    let sources =
        files("actors/expr/src/functions", "rs").into_iter().map(|it| fs::read_to_string(it).unwrap());
    let sources = String::from_iter(sources);
    let entries = sources.split(" function(").filter_map(|rest| rest.trim_start().strip_prefix('"'));
    let functions = entries.flat_map(|rest| rest.split('"').next().unwrap().split(' ')).map(str::to_owned);

    let refused = Scratch::new().run(
        r#"sources.in = { type = "generator" }
           operators.it = { type = "running", inputs = ["in"], aggregate = { none = "1" } }
           sinks.out = { type = "stdout", inputs = ["it"] }"#,
    );
    let (_, known) = refused.expect(2, &[]).stderr.split_once("use one of ").unwrap();
    let aggregates = known.trim().split(", ").map(str::to_owned);

    for (heading, real) in [("Functions", functions.collect()), ("Aggregates", aggregates.collect())] {
        assert_same(heading, &listed(heading), &real);
        assert_explained(&real);
    }
}

/// The flags of a command that has no others below it, or else theirs.
fn commands_below(scratch: &Scratch, command: &str) -> Vec<(String, Names)> {
    let help = scratch.garua(&format!("{command} -h")).expect(0, &[]).stdout.clone();
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .map_while(|it| it.split_whitespace().next());
    let below = Vec::from_iter(listed.filter(|name| *name != "help"));
    if !below.is_empty() {
        return below
            .iter()
            .flat_map(|name| commands_below(scratch, format!("{command} {name}").trim()))
            .collect();
    }
    let options = help.lines().map(str::trim_start).filter(|line| line.starts_with('-'));
    let flags = options.filter_map(|line| line.split([' ', '[']).find(|word| word.starts_with("--")));
    vec![(command.to_owned(), flags.map(str::to_owned).collect())]
}

#[test]
fn it_has_every_command_flag_and_setting() {
    let shared =
        Vec::from_iter(rows("Shared flags").iter().map(|(_, flags)| Names::from_iter(code_in(flags))));
    let mut real = Names::new();
    for (command, mut flags) in commands_below(&Scratch::new(), "") {
        for group in &shared {
            flags = if group.is_subset(&flags) { &flags - group } else { flags };
        }
        real.extend(with_subject(&command, flags));
    }
    assert_same("Commands", &listed_by_subject("Commands"), &real);

    let source = read("src/settings.rs");
    let table = source.split_once("const KEYS").and_then(|(_, rest)| rest.split_once("];")).unwrap().0;
    let settings = table.split('"').skip(1).step_by(2).map(str::to_owned).collect();
    assert_same("Settings", &listed("Settings"), &settings);
    assert_explained(&settings);
}

#[test]
fn it_has_every_metric() {
    let page = Cluster::start(&[]).garua("metrics").expect(0, &[]).stdout.clone();
    let families = page.lines().filter_map(|line| line.strip_prefix("# TYPE garua_")?.split(' ').next());
    assert_same("Metrics", &listed("Metrics"), &families.map(str::to_owned).collect());
}
