//! Finding followed files again after they were renamed, copied or compressed, and finding new ones.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use garua_stage::{Host, PartitionId, StageError};

use super::followed::{Followed, Sighting, Stamp, Trail, file_name};
use crate::dialect::Dialect;
use crate::file_source::content::Content;
use crate::file_source::{listing, stage_error};

const MAX_FOLLOWED_FILES: usize = 1000;
/// Rotated files that `path` does not name are remembered too, so that none is read twice.
const MAX_REMEMBERED_FILES: usize = 64;
const MAX_NEIGHBOURS: usize = 100_000;
/// A search may overlook a file that is renamed meanwhile.
const MAX_MISSES: u32 = 3;
const COMPARED_BYTES: usize = 4 << 10;

struct Search<'a> {
    host: &'a Host,
    dialect: &'a Dialect,
    /// The files that `path` names.
    named: Vec<Sighting>,
    /// By folder, all the files in it.
    neighbours: HashMap<String, Vec<Sighting>>,
    /// The inodes of the files that are accounted for.
    claimed: HashSet<u64>,
}

/// Brings `files` up to date. Gives the partitions of those that are gone.
pub(super) fn find_again(
    path: &str,
    host: &Host,
    dialect: &Dialect,
    files: &mut Vec<Followed>,
    next_id: &mut PartitionId,
) -> Result<Vec<PartitionId>, StageError> {
    listing::home_of(path, host).map_err(stage_error)?;
    let named = listing::list_present(path, host).map_err(stage_error)?;
    if named.len() > MAX_FOLLOWED_FILES {
        return Err(StageError(format!(
            "{path} names more than the limit of {MAX_FOLLOWED_FILES} files to follow; move old ones away"
        )));
    }
    let named = named.into_iter().filter_map(sight).collect();
    let mut search = Search { host, dialect, named, neighbours: HashMap::new(), claimed: HashSet::new() };
    let before: Vec<(Stamp, bool)> = files.iter().map(|it| (it.trail.stamp, it.trail.is_rotated)).collect();

    // An inode is better evidence than bytes, which another file may share.
    let mut unfound: Vec<usize> = (0..files.len()).collect();
    for way in [Search::find_in_place, Search::find_renamed, Search::find_copied] {
        for number in std::mem::take(&mut unfound) {
            if !way(&mut search, &mut files[number])? {
                unfound.push(number);
            }
        }
    }
    unfound.into_iter().for_each(|number| files[number].miss());
    let named: HashSet<u64> = search.named.iter().map(|found| found.stamp.inode).collect();
    for Followed { trail, .. } in files.iter_mut().filter(|file| file.misses == 0) {
        // Where `path` is a link, a file keeps its own name when the link turns to the next.
        trail.is_rotated = trail.path != trail.origin || !named.contains(&trail.stamp.inode);
    }

    let mut news = Vec::new();
    for (file, (stamp, was_rotated)) in files.iter().zip(before) {
        let may_have_turned = file.trail.is_rotated
            || file.misses > 0
            || !file.has_given_records() && stamp != file.trail.stamp;
        if may_have_turned && !was_rotated {
            news.extend(
                search.rotated_since(file, stamp).into_iter().map(|it| (file.trail.origin.clone(), it)),
            );
        }
    }
    news.extend(search.named.iter().map(|found| (found.path.clone(), found.clone())));
    // Until its original has been read, nothing tells that a packed file is a copy.
    let is_new = |found: &&Sighting| !search.claimed.contains(&found.stamp.inode) && found.stamp.size > 0;
    let packed: HashSet<String> =
        search.named.iter().filter(is_new).map(|it| format!("{}.gz", it.path)).collect();
    news.retain(|(_, found)| !packed.contains(&found.path));
    news.retain(|(_, found)| search.claimed.insert(found.stamp.inode) && !search.is_a_copy(found, files));
    news.sort_by_key(|(_, found)| found.stamp.modified);
    for (origin, found) in news {
        let is_rewritten = |file: &Followed| {
            file.misses > 0 && file.has_given_records() && file.trail.path == found.path && !file.is_open()
        };
        if files.iter().any(is_rewritten) {
            tracing::warn!(
                "{} was written anew, so it is read from its start and records may repeat",
                found.path
            );
        }
        files.push(Followed::new(Trail::new(*next_id, origin, found)));
        *next_id += 1;
    }
    Ok(forget_old(files, &named))
}

fn forget_old(files: &mut Vec<Followed>, named: &HashSet<u64>) -> Vec<PartitionId> {
    let is_memory = |file: &Followed| file.is_drained() && !named.contains(&file.trail.stamp.inode);
    let mut excess = files.iter().filter(|file| is_memory(file)).count().saturating_sub(MAX_REMEMBERED_FILES);
    let gone = files.extract_if(.., |file| {
        let is_excess = excess > 0 && file.trail.is_rotated && is_memory(file);
        excess -= usize::from(is_excess);
        is_excess || file.misses >= MAX_MISSES && (file.is_drained() || !file.is_open())
    });
    let report = |file: Followed| {
        if !file.is_drained() && file.trail.stamp.size > file.trail.bookmark.offset {
            tracing::warn!("{} was removed or emptied before all of it was read", file.trail.path);
        }
        file.trail.id
    };
    gone.map(report).collect()
}

fn sight(path: String) -> Option<Sighting> {
    let found = fs::metadata(&path).ok().filter(fs::Metadata::is_file)?;
    Some(Sighting { path, stamp: Stamp::of(&found) })
}

impl Search<'_> {
    fn find_in_place(&mut self, file: &mut Followed) -> Result<bool, StageError> {
        let found = self.sight_allowed(Path::new(&file.trail.path));
        let found = found.filter(|found| found.stamp.inode == file.trail.stamp.inode);
        self.try_each(file, found)
    }

    fn find_renamed(&mut self, file: &mut Followed) -> Result<bool, StageError> {
        let mut found = self.near(file);
        found.retain(|found| found.stamp.inode == file.trail.stamp.inode && found.path != file.trail.path);
        self.try_each(file, found)
    }

    /// As by `copytruncate`, by compression, or on another machine.
    fn find_copied(&mut self, file: &mut Followed) -> Result<bool, StageError> {
        if !file.has_given_records() {
            return Ok(false);
        }
        let stem =
            Path::new(&file.trail.origin).file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let mut found = self.near(file);
        found.retain(|found| {
            file_name(&found.path).starts_with(&stem) && found.stamp.inode != file.trail.stamp.inode
        });
        found.sort_by_key(|found| found.path != file.trail.path);
        if self.try_each(file, found.iter().cloned())? {
            return Ok(true);
        }
        let is_shorter_copy = |found: &&Sighting| {
            !self.claimed.contains(&found.stamp.inode)
                && is_named_after(&found.path, &file.trail.origin)
                && self.shares_start(found, file) == Some(true)
        };
        let Some(copy) = found.iter().find(is_shorter_copy) else { return Ok(false) };
        file.end_in(copy);
        Ok(self.claimed.insert(copy.stamp.inode))
    }

    fn try_each(
        &mut self,
        file: &mut Followed,
        candidates: impl IntoIterator<Item = Sighting>,
    ) -> Result<bool, StageError> {
        for found in candidates {
            if self.claimed.contains(&found.stamp.inode) {
                continue;
            }
            let is_its_inode = found.stamp.inode == file.trail.stamp.inode;
            match file.go_on_in(&found, self.dialect) {
                Ok(true) => return Ok(self.claimed.insert(found.stamp.inode)),
                Ok(false) => {}
                Err(error) => match error.kind() {
                    ErrorKind::NotFound => {}
                    ErrorKind::InvalidData | ErrorKind::PermissionDenied if !is_its_inode => {}
                    // To take it for another file would be to read it twice.
                    _ => return Err(StageError(format!("cannot read {}: {error}", found.path))),
                },
            }
        }
        Ok(false)
    }

    /// The files that had `file`'s name after it last had `stamp`, and lost it before they were seen.
    fn rotated_since(&mut self, file: &Followed, stamp: Stamp) -> Vec<Sighting> {
        let Trail { origin, path, is_rotated, .. } = &file.trail;
        let mut found = self.near(file);
        found.retain(|found| {
            let is_named_alike =
                *is_rotated && path != origin && without_numbers(&found.path) == without_numbers(path);
            found.stamp.modified > stamp.modified
                && (is_named_alike || is_numbered_after(&found.path, origin))
        });
        found
    }

    /// Whether `found` is a copy that is made while the original still has its records.
    fn is_a_copy(&self, found: &Sighting, files: &[Followed]) -> bool {
        let mut originals = files.iter().filter(|file| is_named_after(&found.path, &file.trail.origin));
        originals.any(|file| {
            self.shares_start(found, file).unwrap_or(!found.stamp.is_quiet())
                && self.parts_from(found, file) != Some(true)
        })
    }

    /// Whether `found` ends in bytes that `file` does not have there, as no copy does. Packed files are not compared.
    fn parts_from(&self, found: &Sighting, file: &Followed) -> Option<bool> {
        let open = |path: &str| {
            Content::open(Path::new(path), self.dialect.encoding, true).ok().filter(|it| !it.is_packed())
        };
        let (mut copy, mut original) = (open(&found.path)?, open(&file.trail.path)?);
        let start = found.stamp.size.saturating_sub(COMPARED_BYTES as u64);
        let end = copy.read(start, COMPARED_BYTES).ok()?;
        let differs = original.read(start, end.len()).ok()? != end;
        // Checked last, since the original may be truncated at any moment.
        Some(differs && file.trail.bookmark.difference(&mut original).ok()?.is_none())
    }

    fn shares_start(&self, found: &Sighting, file: &Followed) -> Option<bool> {
        let mut content = Content::open(Path::new(&found.path), self.dialect.encoding, true).ok()?;
        file.trail.bookmark.shares_start(&mut content).ok()?
    }

    /// The files in `file`'s folder, and those that `path` names.
    fn near(&mut self, file: &Followed) -> Vec<Sighting> {
        let folder = file.trail.path.rsplit_once('/').map_or("", |(folder, _)| folder);
        if !self.neighbours.contains_key(folder) {
            let entries =
                self.host.resolve(format!("{folder}/")).ok().and_then(|real| fs::read_dir(real).ok());
            let entries = entries.into_iter().flatten().flatten().take(MAX_NEIGHBOURS);
            let found = entries.filter_map(|entry| self.sight_allowed(&entry.path())).collect();
            self.neighbours.insert(folder.to_owned(), found);
        }
        let unclaimed = |found: &&Sighting| !self.claimed.contains(&found.stamp.inode);
        self.neighbours[folder].iter().chain(&self.named).filter(unclaimed).cloned().collect()
    }

    fn sight_allowed(&self, path: &Path) -> Option<Sighting> {
        sight(self.host.resolve(path).ok()?.into_os_string().into_string().ok()?)
    }
}

/// Whether `path` is like `app.log.1` or `app.log-20240301.gz`, where `origin` is `app.log`.
fn is_numbered_after(path: &str, origin: &str) -> bool {
    matches!(path.strip_prefix(origin).map(str::as_bytes), Some([b'.' | b'-' | b'_', b'0'..=b'9', ..]))
}

/// Whether a copy of `origin` may have the name `path`: as above, or like `app.log.gz` or `app.1.log`.
fn is_named_after(path: &str, origin: &str) -> bool {
    let unpacked = path.strip_suffix(".gz").unwrap_or(path);
    let has_inner_number = origin.rsplit_once('.').is_some_and(|(stem, extension)| {
        unpacked
            .strip_suffix(extension)
            .is_some_and(|start| start.ends_with('.') && is_numbered_after(start, stem))
    });
    is_numbered_after(path, origin) || path != origin && (unpacked == origin || has_inner_number)
}

fn without_numbers(path: &str) -> String {
    path.trim_end_matches(".gz").replace(|sign: char| sign.is_ascii_digit(), "")
}
