//! `garua demo`.

use std::fs;

use serde_json::{Value, json};

use super::processes;
use crate::harness::{Process, Scratch, http_client, wait_for, wait_until};

#[test]
fn the_demo_signs_in_tells_its_story_loses_nothing_and_cleans_up() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("tmp")).unwrap();
    let mut command = scratch.command("demo --watch 0s --keep");
    command.env("TMPDIR", scratch.path("tmp"));
    let demo = Process::start(command);
    let printed = |start: &str| {
        wait_for(start, || {
            assert!(!demo.stderr().contains("error:"), "{}", demo.stderr());
            Some(demo.stdout().split_once(start)?.1.split_once('\n')?.0.to_owned())
        })
    };
    let link = printed("http://");
    let (address, code) = link.split_once("/#/link/").unwrap();
    let agent = http_client();
    for _ in 0..2 {
        let request = agent.post(format!("http://{address}/auth/link")).content_type("application/json");
        assert!(
            request.send(json!({ "code": code }).to_string()).unwrap().headers().contains_key("set-cookie")
        );
    }

    printed("3. A site is cut off");
    let folder = printed("garua status --dir ");
    let plans = scratch.garua(&format!("status --json --dir {folder}")).stdout;
    assert!(plans.contains("factories") && !plans.contains("stopped"), "{plans}");
    wait_until("a boat to be counted", || {
        let results = fs::read_to_string(format!("{folder}/work/boats.jsonl")).unwrap_or_default();
        let mut rows = results.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        rows.any(|row| row["inbound"].as_u64() > Some(0) && row["outbound"].as_u64() > Some(0))
    });
    let finished = demo.interrupt();
    for words in [
        "of state along",
        "by itself, since",
        "catches up",
        "from its checkpoint",
        "missing: 0",
        "Nothing was lost",
    ] {
        assert!(finished.expect(0, &[]).stdout.contains(words), "no {words:?} in: {}", finished.stdout);
    }
    assert_eq!(fs::read_dir(scratch.path("tmp")).unwrap().count(), 0);
    assert_eq!(processes(&scratch), []);
}
