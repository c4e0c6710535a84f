//! Child processes that do not outlive their node.

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Signal, set_parent_process_death_signal};

/// Otherwise one that hangs, or waits for a silent peer, would outlive a node that was killed.
#[expect(unsafe_code)]
pub fn tied_to_this_thread(command: &mut Command) -> &mut Command {
    // SAFETY: between fork and exec it makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) }
}
