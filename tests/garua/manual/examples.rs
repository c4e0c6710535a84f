//! The plans in `examples/`, and what the manual quotes of that folder.

use std::fs;

use super::{Page, files, read};
use crate::harness::Scratch;

/// Whether it is a part of an example that the tests in `own_code` run.
pub(super) fn is_excerpt(text: &str) -> bool {
    let examples = ["own_stages.rs", "own-stages/plan.toml", "word-count/plan.toml"];
    examples.iter().any(|name| read(&format!("examples/{name}")).contains(text))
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
fn the_rust_in_the_manual_is_that_of_an_example() {
    let pages = Page::all();
    let blocks = Vec::from_iter(pages.iter().flat_map(Page::blocks).filter(|it| it.language == "rust"));
    assert!(!blocks.is_empty());
    blocks.iter().for_each(|block| assert!(is_excerpt(block.text), "{}", block.text));
}
