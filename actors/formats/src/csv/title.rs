//! Finding a title above the header. In doubt there is none, and reading then fails with a word on `skip_lines`.

use garua_record::Schema;

use super::framer::{DELIMITERS, MAX_COLUMNS, wanted_names};
use super::header::Header;
use super::split::{Split, split};
use crate::CsvOptions;

const MAX_TITLE_LINES: usize = 32;
/// Most of this many rows must be as wide as the header above them.
const CHECKED_ROWS: usize = 5;

/// How many lines of title an input that starts with `head` has. `schema` may be empty.
pub fn title_lines(options: &CsvOptions, schema: &Schema, head: &[u8]) -> usize {
    let text = String::from_utf8_lossy(head);
    let text = text.trim_start_matches('\u{feff}');
    if options.header == Some(false) || text.trim_start_matches('"').starts_with("sep=") {
        return 0;
    }
    let lines: Vec<&str> = text
        .split_terminator('\n')
        .flat_map(|line| line.strip_suffix('\r').unwrap_or(line).split('\r'))
        .take(MAX_TITLE_LINES + 2 * CHECKED_ROWS)
        .collect();
    let fields = wanted_names(options, schema);
    let delimiters = options.delimiter.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
    let is_blank = |line: &str| delimiters.iter().any(|sign| filled(&cells_of(line, *sign)) == 0);
    let Some(first) = lines.iter().position(|line| !is_blank(line)) else { return 0 };
    let first_fit =
        delimiters.iter().map(|sign| fit(&cells_of(lines[first], *sign), &fields)).max().unwrap_or(0);
    // A title may have a word that is also a field's name, but hardly two.
    if !fields.is_empty() && first_fit >= fields.len().min(2) {
        return 0;
    }
    let tables: Vec<Vec<Vec<String>>> =
        delimiters.iter().map(|sign| lines.iter().map(|line| cells_of(line, *sign)).collect()).collect();
    // A quoted cell that goes on in the next line cannot be judged by lines.
    let is_open = |line: &str| line.matches('"').count() % 2 == 1;
    let is_header = |rows: &[Vec<String>], at: usize| {
        let (above, row) = (&rows[first..at], &rows[at]);
        let is_data = |other: &Vec<String>| {
            filled(other) > 1 && other.len() == row.len() && !other.iter().any(|it| is_name(it))
        };
        // A value may well equal a field's name.
        let is_no_data = |fit| fit > 1 && is_all_names(row) || names_columns(row, &rows[at + 1..]);
        match fit(row, &fields) {
            _ if fields.is_empty() => names_columns(row, &rows[at + 1..]) && is_title(above, row),
            // The schema shows where the header is, whatever the title looks like.
            fit if fit >= fields.len().min(2) && is_no_data(fit) => !above.iter().skip(1).any(is_data),
            fit => fit > first_fit && is_title(above, row),
        }
    };
    (first + 1..lines.len().min(MAX_TITLE_LINES + 1))
        .take_while(|at| !is_open(lines[at - 1]))
        .find(|at| tables.iter().any(|rows| is_header(rows, *at)))
        .unwrap_or(0)
}

fn cells_of(line: &str, delimiter: u8) -> Vec<String> {
    let (mut cells, mut scratch) = (Vec::new(), String::new());
    match split(line.as_bytes(), true, delimiter, MAX_COLUMNS, &mut cells) {
        Split::Row(_) => cells.iter().map(|cell| cell.text(line, &mut scratch).trim().to_owned()).collect(),
        _ => vec![line.to_owned()],
    }
}

fn filled(row: &[String]) -> usize {
    row.iter().filter(|cell| !cell.is_empty()).count()
}

/// How many of `fields` the row would fill, as a header.
fn fit(row: &[String], fields: &[String]) -> usize {
    let header = Header { delimiter: b',', titles: row.to_vec(), least_cells: 0, line: String::new() };
    header.match_fields(fields).iter().flatten().count()
}

pub(crate) fn is_name(cell: &str) -> bool {
    cell.chars().find(|sign| sign.is_alphanumeric()).is_some_and(char::is_alphabetic)
}

fn is_all_names(row: &[String]) -> bool {
    row.iter().all(|cell| cell.is_empty() || is_name(cell))
}

/// Whether `row` is all names, above rows of its width that are not.
fn names_columns(row: &[String], below: &[Vec<String>]) -> bool {
    let below: Vec<_> = below.iter().filter(|row| filled(row) > 0).take(CHECKED_ROWS).collect();
    let as_wide = below
        .iter()
        .filter(|other| {
            (filled(row)..=row.len() + usize::from(other.last().is_some_and(String::is_empty)))
                .contains(&other.len())
        })
        .count();
    filled(row) > 1
        && is_all_names(row)
        && 2 * as_wide > below.len()
        && below.first().is_some_and(|next| !is_all_names(next))
}

/// Whether `lines` are words that could be neither the header nor rows of the table that `header` begins.
fn is_title(lines: &[Vec<String>], header: &[String]) -> bool {
    let is_words = |row: &[String]| {
        let text = row.concat();
        text.chars().any(char::is_alphabetic) || !text.chars().any(char::is_numeric)
    };
    let is_narrow = |row: &[String]| filled(row) <= 1 || filled(row) < filled(header);
    let is_comment = |row: &[String]| row.first().is_some_and(|cell| cell.starts_with('#'));
    let could_be_header = |row: &[String]| {
        filled(row) > 1
            && row.len() == header.len()
            && row.iter().all(|it| it.is_empty() || is_name(it) || is_comment(row))
    };
    let fits = |row: &[String]| is_comment(row) || is_words(row) && is_narrow(row);
    // A first line of one cell may be a date.
    lines.split_first().is_none_or(|(first, rest)| {
        (filled(first) == 1 || fits(first)) && !could_be_header(first) && rest.iter().all(|row| fits(row))
    })
}
