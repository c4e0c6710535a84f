//! What earlier releases stored is opened, and what later ones store is refused untouched.
//!
//! Each folder in `samples/` is one throwaway cluster in every stored form. To write that of the present formats:
//! `cargo test --test garua write_the_samples -- --ignored`. Those of a release are never written again.

mod checkpoints;
mod folders;
mod ownership;
mod streams;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::Scratch;

const PRESENT: &str = "version-1";

pub(crate) fn samples_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/garua/samples")
}

fn samples() -> Vec<PathBuf> {
    let entries = fs::read_dir(samples_folder()).unwrap().map(|entry| entry.unwrap().path());
    let samples: Vec<_> = entries.filter(|path| path.join("folders.tar.gz").exists()).collect();
    assert!(samples.contains(&samples_folder().join(PRESENT)));
    samples
}

fn tar(scratch: &Scratch, flags: &str, archive: &Path, names: &str) {
    let mut command = Command::new("tar");
    command.args(flags.split_whitespace()).arg(archive).args(names.split_whitespace());
    assert!(command.current_dir(scratch.path("")).status().unwrap().success());
}

fn files_under(path: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => [(path.to_owned(), fs::read(path).unwrap())].into(),
    }
}
