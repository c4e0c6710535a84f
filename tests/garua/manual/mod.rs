//! The manual is true: its plans and its tutorial run, its links lead somewhere, and its index is whole.

mod examples;
mod links;
mod plans;
mod reference;
mod stand_ins;
mod tutorial;

use std::fs;
use std::path::{Path, PathBuf};

struct Page {
    path: PathBuf,
    text: String,
}

/// What stands between two fences.
struct Block<'a> {
    language: &'a str,
    text: &'a str,
}

impl Page {
    fn at(path: impl AsRef<Path>) -> Self {
        let path = in_repository(path);
        Self { text: fs::read_to_string(&path).unwrap(), path }
    }

    fn all() -> Vec<Self> {
        ["", "docs", "coordinator/console"].iter().flat_map(|it| files(it, "md")).map(Self::at).collect()
    }

    fn blocks(&self) -> impl Iterator<Item = Block<'_>> {
        let fenced = self.text.split("\n```").skip(1).step_by(2);
        fenced.map(|it| it.split_once('\n').unwrap()).map(|(language, text)| Block { language, text })
    }

    /// All that is outside the blocks.
    fn prose(&self) -> impl Iterator<Item = &str> {
        self.text.split("\n```").step_by(2).flat_map(str::lines)
    }
}

fn in_repository(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn read(path: &str) -> String {
    fs::read_to_string(in_repository(path)).unwrap()
}

fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(in_repository(folder)).unwrap().map(|entry| entry.unwrap().path());
    let mut found = Vec::from_iter(paths.filter(|path| path.extension().is_some_and(|it| it == extension)));
    found.sort();
    found
}
