//! A `garua` process that cannot outlive the testbed.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::marker::PhantomData;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use garua_netem::Host;
use garua_units::show;
use rustix::process::{Pid, Signal, kill_process};

use crate::error::{Error, Result};

const LOG_END_BYTES: u64 = 4096;
const LOG_END_LINES: usize = 10;

/// The arguments of a `garua` command.
pub(crate) struct Arguments(Vec<OsString>);

/// Dropping it kills it.
pub(crate) struct Process {
    child: Child,
    log: PathBuf,
    /// What earlier processes wrote to the log.
    log_start: u64,
    /// Beyond it the kernel sends SIGKILL.
    pub(super) memory_limit_bytes: Option<u64>,
    /// The kernel kills the child when the thread that started it ends, so it must stay with that thread.
    on_its_thread: PhantomData<*const ()>,
}

impl Arguments {
    pub(crate) fn new(words: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self(words.into_iter().map(Into::into).collect())
    }

    /// Adds `--flag=VALUE` for each value. In that form a value may begin with a dash.
    pub(crate) fn with(mut self, flag: &str, values: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        for value in values {
            let mut word = OsString::from(format!("--{flag}="));
            word.push(value.into());
            self.0.push(word);
        }
        self
    }
}

impl Process {
    /// Starts it on `host`, or else outside the emulated network. Its output is appended to `log`.
    pub(crate) fn start(
        host: Option<&Host>,
        cgroups: &[PathBuf],
        arguments: Arguments,
        log: &Path,
    ) -> Result<Self> {
        let output =
            File::options().append(true).create(true).open(log).map_err(Error::file("write", log))?;
        let start = || {
            let log_start = output.metadata()?.len();
            let program = std::env::current_exe()?;
            let mut command = host.map_or_else(|| Command::new(&program), |host| host.command(&program));
            let tie = Arguments::new(["testbed", "child"]).with("parent", [std::process::id().to_string()]);
            command.args(tie.with("cgroup", cgroups).0).arg("--").args(arguments.0);
            for (name, _) in std::env::vars_os() {
                let is_grant = name == "GARUA_ALLOW_COMMAND" || name == "GARUA_ALLOW_ENV";
                if name.as_encoded_bytes().to_ascii_uppercase().starts_with(b"GARUA_") && !is_grant {
                    command.env_remove(name);
                }
            }
            // In a group of its own, it does not get the terminal's Ctrl-C.
            command.process_group(0).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
            io::Result::Ok(Self {
                child: command.spawn()?,
                log: log.to_owned(),
                log_start,
                memory_limit_bytes: None,
                on_its_thread: PhantomData,
            })
        };
        start().map_err(|cause| Error::Failed(format!("cannot start a process: {cause}")))
    }

    pub(crate) fn signal(&mut self, signal: Signal) {
        // Once it has been waited for, its id may be another's.
        if self.exit_status().is_none() {
            let _ = kill_process(Pid::from_child(&self.child), signal);
        }
    }

    pub(crate) fn resident_bytes(&self) -> Option<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).ok()?;
        let kibibytes =
            status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB"))?;
        Some(kibibytes.parse::<u64>().ok()? << 10)
    }

    pub(crate) fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// If it has ended: how, and its last words.
    pub(crate) fn ending(&mut self) -> Option<String> {
        let status = self.exit_status()?;
        let limit = self.memory_limit_bytes.filter(|_| status.signal() == Some(Signal::KILL.as_raw()));
        let cause = limit.map(|limit| {
            format!(
                ", probably at its memory limit of {}; raise its `memory` in the network",
                show::bytes(limit as f64)
            )
        });
        Some(format!("ended with {status}{}; {}", cause.unwrap_or_default(), self.log_end()))
    }

    pub(crate) fn log_end(&self) -> String {
        let mut bytes = Vec::new();
        let read = File::open(&self.log).and_then(|mut file| {
            let start = file.metadata()?.len().saturating_sub(LOG_END_BYTES).max(self.log_start);
            file.seek(SeekFrom::Start(start))?;
            file.take(LOG_END_BYTES).read_to_end(&mut bytes)
        });
        if read.unwrap_or(0) == 0 {
            return format!("it wrote nothing to {}", self.log.display());
        }
        let text = String::from_utf8_lossy(&bytes);
        let lines: Vec<&str> = text.lines().collect();
        let last = &lines[lines.len().saturating_sub(LOG_END_LINES)..];
        format!("{} ends:\n  {}", self.log.display(), last.join("\n  "))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
