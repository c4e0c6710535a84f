//! Opening the paths that [`Host::resolve`](crate::Host::resolve) gave, however long ago.
//!
//! Such a path had no symbolic link in it. One that is there now has been put there since, and could lead out
//! of the folders that the node allows. So each part is opened within the one before, and none is followed.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, mkdirat, openat, statat};
use rustix::io::Errno;

/// The kernel's own links, such as `/dev/stdout`, which have no real name and which no user can replace.
const DESCRIPTORS: [&str; 5] = ["/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"];

/// A folder that stays the same one, whatever becomes of its name.
pub struct HeldFolder(OwnedFd);

impl HeldFolder {
    pub fn open(path: &Path) -> io::Result<Self> {
        walk(path, false).map(Self)
    }

    /// It leads to the folder for as long as this lives.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}

pub fn read(path: &Path) -> io::Result<File> {
    open(path, OFlags::RDONLY)
}

pub fn open(path: &Path, flags: OFlags) -> io::Result<File> {
    let (flags, mode) = (flags | OFlags::CLOEXEC, Mode::from_raw_mode(0o666));
    let is_descriptor = DESCRIPTORS.iter().any(|known| path.starts_with(known));
    let Some((folder, name)) = path.parent().zip(path.file_name()).filter(|_| !is_descriptor) else {
        return Ok(openat(CWD, path, flags, mode)?.into());
    };
    open_part(walk(folder, false)?, Path::new(name), flags, mode).map(File::from)
}

/// With all that are missing above it.
pub fn make_folder(path: &Path) -> io::Result<()> {
    walk(path, true).map(drop)
}

fn walk(path: &Path, makes: bool) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let mut folder = openat(CWD, if path.has_root() { "/" } else { "." }, flags, Mode::empty())?;
    // The first part keeps its slash, since under `qemu -L` the root alone is another folder.
    let mut root = Path::new(if path.has_root() { "/" } else { "" });
    for part in path.components().filter(|part| *part != Component::RootDir) {
        let part = std::mem::replace(&mut root, Path::new("")).join(part);
        let step = || open_part(&folder, &part, flags, Mode::empty());
        folder = match step() {
            Err(error) if makes && error.kind() == io::ErrorKind::NotFound => {
                match mkdirat(&folder, &part, Mode::from_raw_mode(0o777)) {
                    Ok(()) | Err(Errno::EXIST) => step()?,
                    Err(error) => return Err(error.into()),
                }
            }
            opened => opened?,
        };
    }
    Ok(folder)
}

fn open_part(folder: impl AsFd, name: &Path, flags: OFlags, mode: Mode) -> io::Result<OwnedFd> {
    openat(&folder, name, flags | OFlags::NOFOLLOW, mode).map_err(|error| {
        match statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(found) if FileType::from_raw_mode(found.st_mode) == FileType::Symlink => io::Error::other(
                format!("`{}` has become a symbolic link, which is not followed", name.display()),
            ),
            _ => error.into(),
        }
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_link_that_takes_the_place_of_any_part_is_not_followed() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path().canonicalize().unwrap();
        let (folder, outside) = (root.join("a/b"), root.join("outside"));
        make_folder(&folder).unwrap();
        make_folder(&outside).unwrap();
        std::fs::write(outside.join("secret"), "x").unwrap();
        let held = HeldFolder::open(&folder).unwrap();

        symlink(outside.join("secret"), folder.join("file")).unwrap();
        symlink(&outside, folder.join("folder")).unwrap();
        let attempts = [
            read(&folder.join("file")).map(drop),
            read(&folder.join("folder/secret")).map(drop),
            open(&folder.join("folder/new"), OFlags::WRONLY | OFlags::CREATE).map(drop),
            make_folder(&folder.join("folder/new")),
            HeldFolder::open(&folder.join("folder")).map(drop),
        ];
        for attempt in attempts {
            assert!(attempt.unwrap_err().to_string().contains("has become a symbolic link"));
        }

        std::fs::rename(&folder, root.join("moved")).unwrap();
        symlink(&outside, &folder).unwrap();
        std::fs::write(held.path().join("new"), "").unwrap();
        assert!(root.join("moved/new").exists() && !outside.join("new").exists());
    }
}
