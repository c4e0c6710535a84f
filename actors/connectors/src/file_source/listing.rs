//! Finding the files that a `path` names, and naming them for users.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use garua_record::suggest::quote;
use garua_stage::Host;
use glob::{MatchOptions, Pattern};

const MAX_FILES: usize = 10_000;

/// The most folder entries that one search looks at.
const MAX_ENTRIES: usize = 1_000_000;

/// As in a shell, a wildcard passes over hidden files.
const MATCHING: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

pub(crate) const FIX_BACKSLASHES: &str = "write paths with `/`: a backslash does not separate folders here";

/// The cause and the fix.
pub(super) type Problem = (String, &'static str);

/// One part of a path that is searched for.
enum Step<'a> {
    Name(&'a OsStr),
    Matching(Pattern),
    /// `**`
    AnyFolders,
}

/// The real paths of the files, each once, in reading order.
pub(super) fn list(path: &str, host: &Host) -> Result<Vec<String>, Problem> {
    let (files, none) = look_up(path, host)?;
    if files.is_empty() {
        let path = &*as_meant(path, host);
        let fix = match path.contains(|sign: char| sign == '\\' || sign.is_control()) {
            true => FIX_BACKSLASHES,
            false => "check the path, and the folder that a relative one starts at",
        };
        return Err((format!("{} {none}", resolve(host, Path::new(path))?.display()), fix));
    }
    Ok(files)
}

/// The same, though there may be none yet.
pub(super) fn list_present(path: &str, host: &Host) -> Result<Vec<String>, Problem> {
    look_up(path, host).map(|(files, _)| files)
}

/// The real path of the folder in or under which all that `path` may ever name lies.
pub(super) fn home_of(path: &str, host: &Host) -> Result<PathBuf, Problem> {
    let path = &*as_meant(path, host);
    let literal = resolve(host, Path::new(path))?;
    let home = match Path::new(path).parent() {
        _ if literal.is_dir() => literal,
        parent => resolve(host, fixed_start(parent.unwrap_or(Path::new("")), host))?,
    };
    let fix = if path.contains('\\') { FIX_BACKSLASHES } else { "make the folder, or check the path" };
    if home.is_dir() { Ok(home) } else { Err((format!("the folder {} does not exist", home.display()), fix)) }
}

/// A relative path that was written on Windows, with `/` between its folders. Any other path is left as it is.
pub(crate) fn with_slashes(path: &str) -> String {
    let is_relative = !path.starts_with(['\\', '/']) && path.as_bytes().get(1) != Some(&b':');
    if is_relative && !path.contains(char::is_control) { path.replace('\\', "/") } else { path.to_owned() }
}

/// A backslash separates folders unless a file has that very name.
fn as_meant(path: &str, host: &Host) -> String {
    let is_literal = !path.contains('\\') || host.resolve(path).is_ok_and(|real| real.exists());
    if is_literal { path.to_owned() } else { with_slashes(path) }
}

fn has_wildcard(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

/// A pattern starts after the last folder that exists under its very name.
fn fixed_start<'a>(path: &'a Path, host: &Host) -> &'a Path {
    let is_plain = |folder: &&Path| {
        !has_wildcard(&folder.to_string_lossy()) || host.resolve(folder).is_ok_and(|real| real.is_dir())
    };
    path.ancestors().find(is_plain).unwrap_or(Path::new(""))
}

/// With the words for having found none.
fn look_up(path: &str, host: &Host) -> Result<(Vec<String>, &'static str), Problem> {
    let path = &*as_meant(path, host);
    let literal = resolve(host, Path::new(path))?;
    let (mut found, none) = match fs::metadata(&literal) {
        Ok(file) if file.is_file() => (vec![literal.clone()], "is missing"),
        Ok(folder) if folder.is_dir() => {
            (search(host, &literal, &steps(Path::new("*"))?)?, "has no file in it")
        }
        Ok(_) => return Err(not_regular(&literal)),
        Err(_) if has_wildcard(path) => {
            let start = fixed_start(Path::new(path), host);
            let pattern = Path::new(path).strip_prefix(start).unwrap_or(Path::new(path));
            (search(host, &resolve(host, start)?, &steps(pattern)?)?, "matches no file")
        }
        Err(error) if error.kind() == ErrorKind::NotFound => (Vec::new(), "does not exist"),
        Err(error) => return Err(unreadable(&literal, &error)),
    };
    found.sort_by(|a, b| natural_order(a.as_os_str().as_encoded_bytes(), b.as_os_str().as_encoded_bytes()));
    let (mut files, mut seen) = (Vec::new(), HashSet::new());
    for file in found {
        let real = resolve(host, &file)?.into_os_string().into_string();
        let real = real.map_err(|name| {
            (format!("the name {} is not UTF-8", quote(name.as_encoded_bytes())), "rename the file")
        })?;
        if seen.insert(real.clone()) {
            files.push(real);
        }
    }
    Ok((files, none))
}

pub(super) fn not_regular(path: &Path) -> Problem {
    let cause = format!("{} is not a regular file, so it cannot be read again after a move", path.display());
    (cause, "save what a pipe or a device gives to a file, or send it to a `stdin` or `tcp` source")
}

pub(super) fn unreadable(path: &Path, error: &std::io::Error) -> Problem {
    let fix = match error.kind() {
        ErrorKind::InvalidData => "get a whole copy of the file",
        _ => "check the path and its permissions",
    };
    (format!("cannot read {}: {error}", path.display()), fix)
}

fn resolve(host: &Host, path: &Path) -> Result<PathBuf, Problem> {
    host.resolve(path).map_err(|cause| (cause, "allow its folder, or move it"))
}

fn steps(pattern: &Path) -> Result<Vec<Step<'_>>, Problem> {
    let mut steps = Vec::new();
    for part in pattern.components() {
        let text = part.as_os_str().to_string_lossy();
        steps.push(match part {
            Component::Normal(_) if text == "**" => Step::AnyFolders,
            Component::Normal(_) => Step::Matching(Pattern::new(&text).map_err(|error| {
                let cause = format!("{} is neither a file nor a valid pattern: {}", quote(&*text), error.msg);
                (cause, "write a pattern like \"part-*.csv\"")
            })?),
            _ => Step::Name(part.as_os_str()),
        });
    }
    if matches!(steps.last(), Some(Step::AnyFolders)) {
        steps.extend(Pattern::new("*").map(Step::Matching));
    }
    Ok(steps)
}

/// The regular files that `steps` lead to from `start`. No folder is looked into unless `host` allows it.
fn search(host: &Host, start: &Path, steps: &[Step<'_>]) -> Result<Vec<PathBuf>, Problem> {
    let too_many = |what| (format!("{} has {what}", start.display()), "name fewer with a narrower pattern");
    let (mut files, mut entries) = (Vec::new(), 0);
    let mut waiting = vec![(start.to_owned(), steps)];
    while let Some((path, steps)) = waiting.pop() {
        let Some((step, rest)) = steps.split_first() else {
            files.extend(path.is_file().then_some(path));
            if files.len() > MAX_FILES {
                return Err(too_many(format!("more than the limit of {MAX_FILES} files to read")));
            }
            continue;
        };
        match step {
            _ if !path.is_dir() => continue,
            Step::Name(name) => {
                waiting.push((path.join(name), rest));
                continue;
            }
            Step::AnyFolders => waiting.push((path.clone(), rest)),
            Step::Matching(_) => {}
        }
        for entry in fs::read_dir(resolve(host, &path)?).map_err(|error| unreadable(&path, &error))? {
            let entry = entry.map_err(|error| unreadable(&path, &error))?;
            entries += 1;
            if entries > MAX_ENTRIES {
                return Err(too_many(format!("more than the limit of {MAX_ENTRIES} entries to search")));
            }
            let name = entry.file_name();
            match step {
                Step::Matching(pattern) if pattern.matches_with(&name.to_string_lossy(), MATCHING) => {
                    waiting.push((path.join(name), rest));
                }
                // Links are not followed here, as they may form a loop.
                Step::AnyFolders
                    if !name.as_encoded_bytes().starts_with(b".")
                        && entry.file_type().is_ok_and(|kind| kind.is_dir()) =>
                {
                    waiting.push((path.join(name), steps));
                }
                _ => {}
            }
        }
    }
    Ok(files)
}

/// By bytes, except that runs of digits go by their value.
fn natural_order(a: &[u8], b: &[u8]) -> Ordering {
    fn keys(name: &[u8]) -> impl Iterator<Item = (u8, usize, &[u8])> {
        name.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(|run| {
            let digits = &run[run.iter().take_while(|byte| **byte == b'0').count()..];
            if run[0].is_ascii_digit() { (b'0', digits.len(), digits) } else { (run[0], 0, &[][..]) }
        })
    }
    keys(a).cmp(keys(b)).then_with(|| a.cmp(b))
}

/// For each file, the shortest end of its path that no other file's path ends in.
pub(super) fn short_names(files: &[String]) -> Vec<Arc<str>> {
    let parts = |at: usize| files[at].rsplit('/');
    let mut order: Vec<usize> = (0..files.len()).collect();
    order.sort_by(|a, b| parts(*a).cmp(parts(*b)));
    // In that order, a path shares its longest end with a neighbour.
    let mut shared = vec![0; files.len()];
    for pair in order.windows(2) {
        let length = parts(pair[0]).zip(parts(pair[1])).take_while(|(a, b)| a == b).count();
        pair.iter().for_each(|at| shared[*at] = shared[*at].max(length));
    }
    let name = |(file, shared): (&String, usize)| {
        file.rmatch_indices('/').nth(shared).map_or(&file[..], |(slash, _)| &file[slash + 1..]).into()
    };
    files.iter().zip(shared).map(name).collect()
}
