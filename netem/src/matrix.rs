//! Round trips between sites, with the gaps filled.

use std::{path::Path, time::Duration};

use crate::{
    description::{Source, parse_matrix, read_text},
    error::{Error, Result, unknown},
    name,
};

/// How an empty cell got its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Filling {
    Reverse,
    ShortestPath,
    Unreachable,
}

/// A cell that was empty, by the indices of its sites.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Gap {
    pub(crate) from: usize,
    pub(crate) to: usize,
    pub(crate) filling: Filling,
}

/// Round trips between sites, which are numbered in the order of [`RttMatrix::sites`].
#[derive(Clone, Debug, PartialEq)]
pub struct RttMatrix {
    sites: Vec<String>,
    spellings: Vec<String>,
    /// Row by row; infinite where there is no way.
    cells_ms: Vec<f64>,
    gaps: Vec<Gap>,
}

impl RttMatrix {
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_csv(&read_text(path.as_ref())?, path)
    }

    /// `origin` is the file that errors name.
    pub fn from_csv(text: &str, origin: impl AsRef<Path>) -> Result<Self> {
        parse_matrix(Source::new(origin.as_ref(), text))
    }

    pub(crate) fn with_gaps_filled(spellings: Vec<String>, measured_ms: Vec<Option<f64>>) -> Self {
        let sites: Vec<String> = spellings.iter().map(|spelling| name::tidy(spelling)).collect();
        let count = sites.len();
        let mut gaps = Vec::new();
        let mut direct_ms = vec![0.0; count * count];
        for from in 0..count {
            for to in (0..count).filter(|to| *to != from) {
                let (forward, reverse) = (measured_ms[from * count + to], measured_ms[to * count + from]);
                direct_ms[from * count + to] = forward.or(reverse).unwrap_or(f64::INFINITY);
                if forward.is_none() {
                    let filling = if reverse.is_some() { Filling::Reverse } else { Filling::Unreachable };
                    gaps.push(Gap { from, to, filling });
                }
            }
        }
        let mut cells_ms = direct_ms.clone();
        for row in gaps.chunk_by_mut(|a, b| a.from == b.from) {
            let mut shortest_ms = None;
            for gap in row.iter_mut().filter(|gap| gap.filling == Filling::Unreachable) {
                let ms =
                    shortest_ms.get_or_insert_with(|| shortest_paths_ms(&direct_ms, count, gap.from))[gap.to];
                if ms.is_finite() {
                    cells_ms[gap.from * count + gap.to] = ms;
                    gap.filling = Filling::ShortestPath;
                }
            }
        }
        Self { sites, spellings, cells_ms, gaps }
    }

    /// Only the sites with these names; with no name, all of them.
    pub fn with_sites(&self, names: &[String]) -> Result<Self> {
        let mut kept = Vec::new();
        for name in names {
            let index = self.index_of(name)?;
            if kept.contains(&index) {
                return Err(Error::Invalid(format!("the site {name:?} is listed twice; remove one")));
            }
            kept.push(index);
        }
        Ok(if kept.is_empty() { self.clone() } else { self.select(&kept) })
    }

    /// The sites' names, made valid: `East US 2` becomes `East-US-2`.
    pub fn sites(&self) -> &[String] {
        &self.sites
    }

    /// The sites' names as the file's first row spells them.
    pub fn spellings(&self) -> &[String] {
        &self.spellings
    }

    /// Finds a site by its name, as the file spells it or made valid.
    pub fn index_of(&self, site: &str) -> Result<usize> {
        let tidied = name::tidy(site);
        let index = self.sites.iter().position(|name| *name == tidied);
        index.ok_or_else(|| Error::Invalid(unknown("site", site, self.sites.iter().map(String::as_str))))
    }

    /// Half the round trip that `from` measured; `None` if there is no way or no such site.
    pub fn delay(&self, from: usize, to: usize) -> Option<Duration> {
        let ms = self.cells_ms.chunks(self.sites.len().max(1)).nth(from)?.get(to)?;
        ms.is_finite().then(|| Duration::from_nanos((ms * 0.5e6).round() as u64))
    }

    /// The mean of the matrix's two directions.
    pub fn round_trip(&self, a: usize, b: usize) -> Option<Duration> {
        Some(self.delay(a, b)? + self.delay(b, a)?)
    }

    pub(crate) fn gaps(&self) -> &[Gap] {
        &self.gaps
    }

    /// One line that says how the gaps were filled, if there were any.
    pub fn gap_report(&self) -> Option<String> {
        let kinds = [
            (Filling::Reverse, "taken from the reverse direction"),
            (Filling::ShortestPath, "taken from the shortest path"),
            (Filling::Unreachable, "left unreachable"),
        ];
        let parts = kinds.iter().filter_map(|(filling, words)| {
            let mut gaps = self.gaps.iter().filter(|gap| gap.filling == *filling);
            let first = gaps.next()?;
            let (from, to) = (&self.sites[first.from], &self.sites[first.to]);
            Some(format!("{} {words} (the first is {from} to {to})", 1 + gaps.count()))
        });
        let parts: Vec<String> = parts.collect();
        (!parts.is_empty()).then(|| format!("empty cells in the matrix: {}", parts.join(", ")))
    }

    /// Only the sites with these distinct indices, in this order.
    pub(crate) fn select(&self, kept: &[usize]) -> Self {
        let mut renumbered = vec![None; self.sites.len()];
        kept.iter().enumerate().for_each(|(new, old)| renumbered[*old] = Some(new));
        let row = |from: usize| kept.iter().map(move |to| self.cells_ms[from * self.sites.len() + to]);
        let kept_gap = |gap: &Gap| Some(Gap { from: renumbered[gap.from]?, to: renumbered[gap.to]?, ..*gap });
        Self {
            sites: kept.iter().map(|site| self.sites[*site].clone()).collect(),
            spellings: kept.iter().map(|site| self.spellings[*site].clone()).collect(),
            cells_ms: kept.iter().copied().flat_map(row).collect(),
            gaps: self.gaps.iter().filter_map(kept_gap).collect(),
        }
    }
}

/// Dijkstra's algorithm on a dense matrix.
fn shortest_paths_ms(direct_ms: &[f64], count: usize, from: usize) -> Vec<f64> {
    let mut best_ms = direct_ms[from * count..][..count].to_vec();
    let mut open: Vec<usize> = (0..count).filter(|site| *site != from).collect();
    while let Some(nearest) = (0..open.len()).min_by(|a, b| best_ms[open[*a]].total_cmp(&best_ms[open[*b]])) {
        let via = open.swap_remove(nearest);
        if best_ms[via].is_infinite() {
            break;
        }
        for &to in &open {
            best_ms[to] = best_ms[to].min(best_ms[via] + direct_ms[via * count + to]);
        }
    }
    best_ms
}
