//! Writing for people. Text from plans, records and peers cannot drive the terminal, and a closed pipe is no panic.

use std::io::{ErrorKind, Write};

use garua_record::suggest::printable;

use crate::failure::Failure;

/// Writes a result, and a line end, to standard output.
pub(crate) fn print(text: &str) -> Result<(), Failure> {
    std::io::stdout().lock().write_all(inert_lines(text).as_bytes()).map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => Failure::output_closed(),
        _ => Failure::running(format!("cannot write to standard output: {error}")),
    })
}

/// Writes a remark, and a line end, to standard error.
pub(crate) fn note(text: &str) {
    let _ = std::io::stderr().lock().write_all(inert_lines(text).as_bytes());
}

fn inert_lines(text: &str) -> String {
    text.strip_suffix('\n').unwrap_or(text).split('\n').map(|line| printable(line) + "\n").collect()
}

/// Aligned columns under a header.
pub(crate) fn table(header: &[&str], rows: &[Vec<String>]) -> String {
    let header: Vec<String> = header.iter().map(|title| title.to_uppercase()).collect();
    let rows: Vec<Vec<String>> = [header]
        .into_iter()
        .chain(rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()))
        .collect();
    let width =
        |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| cell.clone() + &" ".repeat(width + 2 - cell.chars().count()));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// `1234567` as `1,234,567`.
pub(crate) fn grouped(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}
