//! What the testbed's children run. The binary offers these as `testbed child` and `testbed load`.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Signal, getppid, set_parent_process_death_signal};

/// Each block is synced. Behind fewer or smaller ones, a node's own writes hardly wait.
const LOAD_WRITERS: usize = 4;
const LOAD_BLOCK_BYTES: usize = 4 << 20;
const LOAD_FILE_BLOCKS: usize = 8;

/// Ties this process's life to `parent`, joins the `cgroups`, and becomes `garua ARGUMENTS`. It returns only
/// if that fails. Doing this in a program of its own, and not between fork and exec, needs no unsafe code.
pub fn become_garua(parent: i32, cgroups: &[PathBuf], arguments: &[OsString]) -> io::Error {
    let prepare = || {
        // SIGKILL ends a frozen process too.
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if Pid::as_raw(getppid()) != parent {
            return Err(io::Error::other("the testbed has ended"));
        }
        for cgroup in cgroups {
            fs::write(cgroup.join("cgroup.procs"), std::process::id().to_string())?;
        }
        std::env::current_exe()
    };
    prepare().map_or_else(|error| error, |program| Command::new(program).args(arguments).exec())
}

/// Keeps threads busy, and writes to the disk that holds `disk_folder`. It returns only if that fails.
pub fn load(cpu_threads: usize, disk_folder: Option<&Path>) -> io::Result<()> {
    for _ in 0..cpu_threads {
        std::thread::Builder::new().spawn(|| {
            loop {
                std::hint::black_box(0);
            }
        })?;
    }
    let Some(folder) = disk_folder else {
        loop {
            std::thread::park();
        }
    };
    let (failures, failure) = std::sync::mpsc::sync_channel(LOAD_WRITERS);
    for _ in 0..LOAD_WRITERS {
        let (folder, failures) = (folder.to_owned(), failures.clone());
        std::thread::Builder::new().spawn(move || failures.send(write_for_ever(&folder)))?;
    }
    failure.recv().map_err(io::Error::other)?
}

fn write_for_ever(folder: &Path) -> io::Result<()> {
    // The file has no name, so it goes with the process. Some file systems would not store a block of zeros.
    let mut file = tempfile::tempfile_in(folder)?;
    let hashes = (0..LOAD_BLOCK_BYTES / 8).map(|word| xxhash_rust::xxh3::xxh3_64(&word.to_le_bytes()));
    let block: Vec<u8> = hashes.flat_map(u64::to_le_bytes).collect();
    loop {
        file.rewind()?;
        for _ in 0..LOAD_FILE_BLOCKS {
            file.write_all(&block)?;
            file.sync_data()?;
        }
    }
}
