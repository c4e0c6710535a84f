//! Which kind of process a data folder belongs to.

use std::fs::File;
use std::io::Read;
use std::path::Path;

/// A node keeps its store in this folder of its own. That of `garua run` is a store itself.
pub(crate) const NODE_STORE: &str = "store";

/// A coordinator's folder and a store each have this file: a prefix, and then their version.
pub(crate) const FORMAT_FILE: &str = "format";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FolderOwner {
    Coordinator,
    Node,
    Run,
}

impl FolderOwner {
    pub const fn format_prefix(self) -> &'static str {
        match self {
            Self::Coordinator => "garua coordinator ",
            Self::Node | Self::Run => "garua store ",
        }
    }

    /// Refuses the folder of another kind of process. It writes nothing.
    pub fn may_use(self, folder: &Path) -> Result<(), String> {
        let whose = match Self::of(folder).filter(|owner| *owner != self) {
            None => return Ok(()),
            Some(Self::Coordinator) => "a coordinator's",
            Some(Self::Node) => "a node's",
            Some(Self::Run) => "that of `garua run`",
        };
        Err(format!("it is {whose}; name another folder"))
    }

    fn of(folder: &Path) -> Option<Self> {
        if folder.join(NODE_STORE).join(FORMAT_FILE).exists() {
            return Some(Self::Node);
        }
        [Self::Coordinator, Self::Run].into_iter().find(|owner| {
            let prefix = owner.format_prefix().as_bytes();
            let mut head = vec![0; prefix.len()];
            let read = File::open(folder.join(FORMAT_FILE)).and_then(|mut file| file.read_exact(&mut head));
            read.is_ok() && head == prefix
        })
    }
}
