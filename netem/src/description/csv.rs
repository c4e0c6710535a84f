//! Reads a round-trip matrix from CSV.

use super::source::Source;
use crate::{
    error::{Result, quoted, unknown},
    link::MAX_DELAY,
    matrix::RttMatrix,
    name,
    network::MAX_SITES,
};

struct Cell<'a> {
    offset: usize,
    text: &'a str,
}

/// Splits a line that starts at `offset`. A delimiter between quotes belongs to its cell.
fn cells(line: &str, mut offset: usize, delimiter: char) -> impl Iterator<Item = Cell<'_>> {
    let mut in_quotes = false;
    let ends_cell = move |c| {
        in_quotes ^= c == '"';
        c == delimiter && !in_quotes
    };
    line.split(ends_cell).map(move |raw| {
        let cell = Cell { offset, text: raw.trim().trim_matches('"').trim() };
        offset += raw.len() + 1;
        cell
    })
}

pub(crate) fn parse_matrix(source: Source) -> Result<RttMatrix> {
    let mut next_offset = 0;
    let mut lines = source.text.split('\n').filter_map(|line| {
        let offset = next_offset;
        next_offset += line.len() + 1;
        // Spreadsheets save an empty row as a run of delimiters.
        line.contains(|c: char| !c.is_whitespace() && !",;".contains(c)).then_some((offset, line))
    });
    let (header_offset, header) = lines.next().unwrap_or_default();
    let delimiter = ['\t', ';', ','].into_iter().max_by_key(|c| cells(header, 0, *c).count()).unwrap_or(',');
    let sites = parse_header(source, cells(header, header_offset, delimiter))?;

    let mut rows: Vec<Option<Vec<Option<f64>>>> = vec![None; sites.len()];
    for (offset, line) in lines {
        let mut row = cells(line, offset, delimiter);
        let from = name::tidy(row.next().map_or("", |cell| cell.text));
        let Some(index) = sites.iter().position(|site| *site == from) else {
            return Err(source.error(offset, unknown("site", &from, sites.iter().map(String::as_str))));
        };
        if rows[index].is_some() {
            return Err(source.error(offset, format!("site {from:?} has a second row; remove one")));
        }
        let values: Vec<Cell> = row.by_ref().take(sites.len()).collect();
        let count = values.len() + row.count();
        if count != sites.len() {
            let message = format!(
                "row {from:?} has {count} values, but the first row names {} sites; \
                 give one value a site, and leave a cell empty where nothing was measured",
                sites.len()
            );
            return Err(source.error(offset, message));
        }
        let parsed = values.iter().zip(&sites).map(|(cell, to)| {
            parse_round_trip_ms(cell.text).map_err(|problem| {
                source.error(cell.offset, format!("row {from:?}, column {to:?}: {problem}"))
            })
        });
        rows[index] = Some(parsed.collect::<Result<_>>()?);
    }

    let mut cells_ms = Vec::with_capacity(sites.len() * sites.len());
    for (row, site) in rows.into_iter().zip(&sites) {
        let missing =
            || source.error(header_offset, format!("site {site:?} has a column but no row; add its row"));
        cells_ms.extend(row.ok_or_else(missing)?);
    }
    let spellings = cells(header, header_offset, delimiter).skip(1).map(|cell| cell.text.to_owned());
    Ok(RttMatrix::with_gaps_filled(spellings.collect(), cells_ms))
}

fn parse_header<'a>(source: Source, cells: impl Iterator<Item = Cell<'a>>) -> Result<Vec<String>> {
    let mut sites = Vec::new();
    for cell in cells.skip(1) {
        let site = name::tidy(cell.text);
        let problem = if site.is_empty() {
            format!("{} cannot name a site; use some letters or digits", quoted(cell.text))
        } else if sites.contains(&site) {
            format!("two columns would both be the site {site:?}; rename one")
        } else if sites.len() == MAX_SITES {
            format!("a matrix has at most {MAX_SITES} sites")
        } else {
            sites.push(site);
            continue;
        };
        return Err(source.error(cell.offset, problem));
    }
    if sites.is_empty() {
        return Err(source.error(0, "the matrix names no site; its first row is like site,milan,virginia"));
    }
    Ok(sites)
}

fn parse_round_trip_ms(text: &str) -> Result<Option<f64>, String> {
    if text.is_empty() {
        return Ok(None);
    }
    let problem = match text.replace(',', ".").parse::<f64>() {
        Ok(ms) if ms < 0.0 => "is negative; leave the cell empty if nothing was measured",
        Ok(ms) if ms <= MAX_DELAY.as_millis() as f64 => return Ok(Some(ms.abs())),
        Ok(ms) if ms.is_finite() => "is more than a minute; round trips are in milliseconds",
        _ => "is not a number; write milliseconds without a unit, or leave the cell empty",
    };
    Err(format!("{} {problem}", quoted(text)))
}
