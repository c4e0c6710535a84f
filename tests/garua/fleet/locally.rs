//! `garua check`, `run` and `test` with a plan that has `each`.

use serde_json::json;

use crate::harness::Scratch;

const PLAN: &str = r#"name = "p"
    sources.in = { type = "file", each.label = "shop", path = "${site.name}.jsonl", rate = "${site.rate}" }
    operators.own = { type = "filter", each.label = "shop", inputs = ["in"], where = "who = '${site.who}' OR who = ${site.who}" }
    sinks.out = { type = "stdout", inputs = ["own"] }"#;

#[test]
fn one_process_is_one_site_and_its_variables_stay_text() {
    let scratch = Scratch::new();
    let hostile = "x'OR'1'='1";
    scratch
        .write("p.toml", PLAN)
        .write("milan.jsonl", format!("{{\"who\":\"ann\"}}\n{{\"who\":\"{hostile}\"}}\n"));
    let flags = format!("--site milan --var rate=1000 --var who={hostile}");
    assert_eq!(
        scratch.garua(&format!("run p.toml {flags}")).rows(),
        [json!({ "who": hostile, "site": "milan" })]
    );
    scratch.garua("run p.toml --var rate=1").expect(2, &["line 3, stage `own`", "no variable `who`"]);
    scratch.garua("run p.toml --var rate=fast --var who=x").expect(2, &["line 2, stage `in`, key `rate`"]);

    scratch.write("expected.jsonl", format!("{{\"who\":\"{hostile}\",\"site\":\"milan\"}}\n"));
    scratch
        .garua(&format!("test p.toml --input in=milan.jsonl --expect out=expected.jsonl {flags}"))
        .expect(0, &[]);
}

#[test]
fn check_lists_the_regions_of_a_share_and_of_the_core_apart() {
    let plan = PLAN.replace("\"stdout\"", "\"stdout\", place.site = 'milan'");
    let checked = Scratch::new().write("p.toml", plan).garua("check p.toml --site milan");
    let words = Vec::from_iter(checked.expect(0, &[]).stdout.split_whitespace()).join(" ");
    let regions = "each site site `milan` in, own, to-core core site `milan` from-sites, out SINK";
    assert!(words.contains(regions), "{words}");
}

#[test]
fn check_needs_no_variables_and_names_what_a_fleet_cannot_do() {
    let check = |plan: &str| Scratch::new().write("p.toml", plan).garua("check p.toml");
    let valid = check(PLAN);
    assert!(
        valid.expect(0, &[]).stdout.contains("all that `own` puts out leaves each site")
            && valid.stderr.is_empty()
    );
    let dialling = "type = 'tcp', each.label = 'shop', connect = '${site.till}' }\n#";
    check(&PLAN.replace("type = \"file\"", dialling)).expect(0, &[]);
    for (from, to, words) in [
        ("who = ${site.who}", "who = = 1", "line 3, stage `own`, key `where`"),
        ("\"stdout\"", "\"stdout\", format = '${site.who}'", "does not run at each site"),
        ("\"filter\"", "\"filter\", place.site = 'x'", "exclude each other"),
        (
            "each.label = \"shop\", path = \"${site.name}.jsonl\", rate = \"${site.rate}\"",
            "path = 'x'",
            "cannot read `in`",
        ),
        ("${site.name}", "${site.name", "key `path`: \"${site.name.jsonl\" is not a site's variable"),
        ("${site.name}", "${ site.name }", "is not a site's variable"),
        ("${site.name}", "${site}", "is not a site's variable"),
        ("\"shop\"", "\"\"", "no site can be chosen by the label"),
        ("sinks.out", "sinks.from-sites", "Garua adds stages of this name"),
        ("\"stdout\"", "\"@outbox\"", "only Garua adds"),
        ("\"filter\"", "\"filter\", stay_on_site = true", "line 4, stage `out`"),
    ] {
        check(&PLAN.replace(from, to)).expect(2, &[words]);
    }
}
