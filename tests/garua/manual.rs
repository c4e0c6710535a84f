//! The plans in `examples/` run, and those in the manual are valid.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::Scratch;

fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
    entries
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|found| found == extension))
        .collect()
}

#[test]
fn every_example_gives_its_expected_output() {
    let plans = files("examples", "toml");
    assert!(plans.len() >= 2);
    for plan in plans {
        let finished = Scratch::new().garua(&format!("run {}", plan.display()));
        assert_eq!(
            finished.expect(0, &[]).stdout,
            fs::read_to_string(plan.with_extension("expected")).unwrap(),
            "{plan:?}"
        );
    }
}

#[test]
fn every_whole_plan_in_the_manual_is_valid() {
    let mut plans = 0;
    for page in files("docs", "md").into_iter().chain(files("", "md")) {
        let text = fs::read_to_string(&page).unwrap();
        let blocks = text.split("```toml\n").skip(1).filter_map(|rest| rest.split("```").next());
        for plan in blocks.filter(|block| block.starts_with("name =") && block.contains("[sinks.")) {
            let finished = Scratch::new().write("plan.toml", plan).garua("check plan.toml");
            assert_eq!(finished.status, Some(0), "{page:?}: {}", finished.stderr);
            plans += 1;
        }
    }
    assert!(plans >= 5);
}
