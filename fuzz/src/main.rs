//! Gives libFuzzer's inputs to one of the checks that the property tests use. `GARUA_FUZZ_TARGET` says which.

#![no_main]

// The tests need more of it.
#[allow(dead_code)]
#[path = "../../actors/formats/tests/formats/reading.rs"]
mod reading;
#[path = "../../actors/formats/tests/formats/references.rs"]
mod references;

use std::sync::LazyLock;

use garua_formats::{Decoder, Format, ReadOptions};

static TARGET: LazyLock<fn(&[u8])> =
    LazyLock::new(|| match std::env::var("GARUA_FUZZ_TARGET").unwrap_or_default().as_str() {
        "json" => references::json,
        "csv" => references::csv,
        "time" => |input| references::time(&String::from_utf8_lossy(input)),
        "number" => |input| references::number(&String::from_utf8_lossy(input)),
        "senml" => senml,
        other => panic!("there is no target {other:?}"),
    });

/// As one message, and as a file of packs.
fn senml(input: &[u8]) {
    references::senml(input);
    let mut decoder =
        Decoder::new(&ReadOptions::new(Format::Senml), &reading::schema("ts:timestamp a:float *"));
    if let Ok(decoded) = decoder.decode(input, true, usize::MAX) {
        assert_eq!(decoded.consumed, input.len());
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
