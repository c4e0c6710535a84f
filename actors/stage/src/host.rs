//! The machine that a stage runs on, as far as a plan may see it.

use std::any::Any;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use garua_record::Schema;
use garua_record::suggest::printable;
use serde::{Deserialize, Serialize};

use crate::{Graph, Stage, StreamUse};

/// The files, variables and commands that a plan may use here.
#[derive(Clone, Debug)]
pub struct Host {
    /// Where relative paths start.
    base: Option<PathBuf>,
    /// `None` allows every path.
    allowed: Option<Vec<PathBuf>>,
    /// They count only where `allowed` does.
    pub grants: Grants,
    /// Tells apart the runs of one plan that share a past, as those from one savepoint do.
    pub run: u64,
    /// A node's named streams. Their crate builds on this one, so their type has no name here.
    pub streams: Option<Arc<dyn Any + Send + Sync>>,
}

/// What a node's owner allows beyond files.
#[derive(Clone, Debug, Default)]
pub struct Grants {
    /// The names of environment variables that may serve as secrets.
    pub variables: Vec<String>,
    /// Whole command lines, whose words are separated by spaces.
    pub commands: Vec<String>,
}

/// What inspecting a stage found on its machine. It is kept with the plan, so that all nodes agree on it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Facts {
    /// The files that the stage reads or writes, as absolute paths with no symbolic link, in reading order.
    pub files: Vec<String>,
    /// The fields of a sample of a source's records. `None` if there was no record to look at.
    pub sampled: Option<Schema>,
    /// For a sink: the inode and birth time of the folder that its file is in or under. Two machines that
    /// differ in this do not share the file.
    pub folder: Option<(u64, u64)>,
    /// For a `stream` stage. The coordinator fills it in, and gives the stream's fields as `sampled`.
    pub stream: Option<StreamUse>,
}

/// What an instance is opened with. Opening may happen outside any async runtime.
#[derive(Clone, Copy)]
pub struct Opening<'a> {
    pub host: &'a Host,
    /// The names of its plan and stage.
    pub plan: &'a str,
    pub stage: &'a str,
    /// This instance's number, below `instances`.
    pub index: u32,
    pub instances: u32,
    /// What the instance's `position` gave on the node that it comes from.
    pub position: Option<&'a [u8]>,
}

impl<'a> Opening<'a> {
    /// For the only instance of a stage that is part of no plan.
    pub fn alone(host: &'a Host) -> Self {
        Self { host, plan: "plan", stage: "stage", index: 0, instances: 1, position: None }
    }

    /// For an instance with no position.
    pub fn of(host: &'a Host, graph: &'a Graph, stage: u32, index: u32) -> Self {
        let Stage { name, instances, .. } = &graph.stages[stage as usize];
        Self { host, plan: &graph.name, stage: name, index, instances: *instances, position: None }
    }
}

/// Why an instance cannot go on. The message names the cause, and the file or address if there is one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct StageError(pub String);

/// The source or sink that a definition's `adapt` is given, as its own type.
pub fn running<T: Any>(stage: &mut dyn Any) -> Result<&mut T, StageError> {
    stage.downcast_mut().ok_or_else(|| StageError("the running stage is of another type".to_owned()))
}

impl From<garua_record::encoding::DecodeError> for StageError {
    fn from(error: garua_record::encoding::DecodeError) -> Self {
        Self(format!("saved state cannot be read: {error}"))
    }
}

impl Host {
    /// The machine of the plan's own author: any path goes.
    pub fn unrestricted(base: &Path) -> Self {
        Self { base: Some(base.to_owned()), allowed: None, grants: Grants::default(), run: 0, streams: None }
    }

    /// A node: only paths under these folders go, and relative paths start at the first.
    pub fn restricted(folders: &[PathBuf]) -> Result<Self, String> {
        let real = |folder: &PathBuf| {
            folder.canonicalize().map_err(|error| format!("--allow-path {}: {error}", folder.display()))
        };
        let allowed: Vec<PathBuf> = folders.iter().map(real).collect::<Result<_, _>>()?;
        Ok(Self {
            base: allowed.first().cloned(),
            allowed: Some(allowed),
            grants: Grants::default(),
            run: 0,
            streams: None,
        })
    }

    /// The plan's author runs it by hand, and would rather see it fail than retry what a peer has refused.
    pub fn is_attended(&self) -> bool {
        self.allowed.is_none()
    }

    pub(crate) fn variable(&self, name: &str) -> Result<String, String> {
        if self.allowed.is_some() && !self.grants.variables.iter().any(|granted| granted == name) {
            return Err(format!(
                "the node does not allow the variable {0}; start it with --allow-env {0}",
                printable(name)
            ));
        }
        std::env::var(name).map_err(|_| format!("the variable {} is not set, or not UTF-8", printable(name)))
    }

    /// The command, to be run in the folder where relative paths start, provided that it is allowed.
    pub fn command(&self, words: &[String]) -> Result<Command, String> {
        let is_granted = |line: &String| line.split_whitespace().eq(words);
        let (program, arguments) = words.split_first().ok_or("the command is empty")?;
        if self.allowed.is_some() && !self.grants.commands.iter().any(is_granted) {
            let line = words.join(" ");
            return Err(format!(
                "the node does not allow this command; start it with --allow-command {line:?}"
            ));
        }
        let base = self.base.as_deref().unwrap_or(Path::new("."));
        let mut command =
            Command::new(if program.contains('/') { base.join(program) } else { program.into() });
        command.args(arguments).current_dir(base);
        Ok(command)
    }

    /// The real, absolute form of `path`, whose last parts need not exist yet, provided that it is allowed.
    pub fn resolve(&self, path: impl AsRef<Path>) -> Result<PathBuf, String> {
        let path = path.as_ref();
        let whole = self.base.as_ref().map_or_else(|| path.to_owned(), |base| base.join(path));
        let Some(allowed) = &self.allowed else {
            // Such paths as `/dev/stdout` lead to no real name, yet open well.
            return Ok(follow_links(&whole).or_else(|| follow_dangling_link(&whole)).unwrap_or(whole));
        };
        // What lies outside gets one answer, whether it exists or not.
        let real = follow_links(&whole).filter(|real| allowed.iter().any(|folder| real.starts_with(folder)));
        real.ok_or_else(|| {
            let folders: Vec<String> = allowed.iter().map(|folder| folder.display().to_string()).collect();
            let folders = if folders.is_empty() { "none".to_owned() } else { folders.join(", ") };
            format!(
                "{} is not under a folder that the node allows with --allow-path ({folders})",
                path.display()
            )
        })
    }
}

/// `None` if it cannot be told where the path leads.
fn follow_links(path: &Path) -> Option<PathBuf> {
    for existing in path.ancestors() {
        match existing.canonicalize() {
            Ok(mut real) => {
                for part in path.strip_prefix(existing).ok()?.components() {
                    let Component::Normal(name) = part else { return None };
                    real.push(name);
                }
                return Some(real);
            }
            // A link whose target is missing would still be followed when the file is created.
            Err(_) if existing.is_symlink() => return None,
            Err(error) if error.kind() == ErrorKind::InvalidInput => return None,
            Err(_) => {}
        }
    }
    None
}

/// Where the file would be made. The kernel's links to descriptors are not dangling, though they name no file.
fn follow_dangling_link(path: &Path) -> Option<PathBuf> {
    follow_links(&path.parent()?.join(path.read_link().ok().filter(|_| !path.exists())?))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_path_leads_out_of_the_allowed_folders() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path().canonicalize().unwrap();
        let (inside, outside) = (root.join("data"), root.join("data-private"));
        std::fs::create_dir(&inside).unwrap();
        std::fs::create_dir(&outside).unwrap();
        symlink(&outside, inside.join("link")).unwrap();
        symlink(outside.join("missing"), inside.join("dangling")).unwrap();
        let host = Host::restricted(std::slice::from_ref(&inside)).unwrap();

        assert_eq!(host.resolve("new/out.csv"), Ok(inside.join("new/out.csv")));
        assert_eq!(host.resolve(inside.join("../data/a")), Ok(inside.join("a")));
        for path in ["../data-private/a", "link/a", "dangling", "new/../../a", outside.to_str().unwrap()] {
            assert!(host.resolve(path).unwrap_err().contains("--allow-path"), "{path}");
        }
        assert!(Host::restricted(&[]).unwrap().resolve("a").is_err());
    }
}
