//! A network namespace that cannot outlive this process.
//!
//! It has no name and no mount. A shell holds it, and waits on a pipe from here. However this process
//! ends, the pipe closes; the shell then kills what is left in the namespace and exits, and the kernel
//! removes the namespace with its devices, queues and rules.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::{
        fd::AsFd,
        unix::{fs::MetadataExt, process::CommandExt},
    },
    process::{Child, Command, Stdio},
    thread,
};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::error::{Error, Result};

/// It kills only after hearing `owned`, which it is told once its namespace is known to be a new one.
const HOLDER_SCRIPT: &str = r#"trap '' HUP INT TERM
echo
read -r word && [ "$word" = owned ] || exit
read -r word
for process in /proc/[0-9]*; do
    [ "$process" != /proc/$$ ] && [ "$process/ns/net" -ef /proc/$$/ns/net ] && kill -KILL "${process#/proc/}"
done"#;

struct Holder(Child);

impl Drop for Holder {
    fn drop(&mut self) {
        // `wait` closes the pipe first.
        _ = self.0.wait();
    }
}

pub(super) struct Namespace {
    handle: File,
    holder: Holder,
}

impl Namespace {
    /// A namespace that forwards IPv4, with its loopback up.
    pub(super) fn new() -> Result<Self> {
        let namespace = Self::spawn_holder().map_err(Error::system("make a network namespace"))?;
        for (key, value) in [("ip_forward", 1), ("conf/all/rp_filter", 0), ("conf/default/rp_filter", 0)] {
            namespace.set_sysctl(&format!("ipv4/{key}"), value)?;
        }
        // Router solicitations would show in the counters. This fails only if the kernel has no IPv6.
        _ = namespace.set_sysctl("ipv6/conf/default/disable_ipv6", 1);
        namespace.ip("link set lo up\n")?;
        Ok(namespace)
    }

    fn spawn_holder() -> io::Result<Self> {
        let mut command = Command::new("unshare");
        command.args(["--net", "sh", "-c", HOLDER_SCRIPT, "garua-netem"]);
        // In a group of its own, Ctrl-C leaves the network up while the owner stops its nodes.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut holder = Holder(command.spawn()?);
        let (pid, child) = (holder.0.id(), &mut holder.0);
        let (Some(stdin), Some(mut stdout), Some(mut stderr)) =
            (child.stdin.as_mut(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        if stdout.read_exact(&mut [0]).is_err() {
            let mut complaint = String::new();
            stderr.read_to_string(&mut complaint)?;
            return Err(io::Error::other(complaint.trim().to_owned()));
        }
        let handle = File::open(format!("/proc/{pid}/ns/net"))?;
        if handle.metadata()?.ino() == fs::metadata("/proc/self/ns/net")?.ino() {
            return Err(io::Error::other("unshare stayed in this machine's namespace"));
        }
        stdin.write_all(b"owned\n")?;
        Ok(Self { handle, holder })
    }

    /// The holder's process id, by which `ip` and `nsenter` find the namespace.
    pub(super) fn pid(&self) -> u32 {
        self.holder.0.id()
    }

    /// Runs `work` on a thread inside the namespace, where its sockets, devices and children then belong.
    pub(super) fn enter<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        thread::scope(|scope| {
            let inside = thread::Builder::new().spawn_scoped(scope, || {
                move_into_link_name_space(self.handle.as_fd(), Some(LinkNameSpaceType::Network))?;
                work()
            })?;
            inside.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// `key` lies under `/proc/sys/net`, of which each namespace has its own.
    pub(super) fn set_sysctl(&self, key: &str, value: u64) -> Result<()> {
        self.enter(|| fs::write(format!("/proc/sys/net/{key}"), value.to_string()))
            .map_err(Error::system(&format!("set net/{key} in a namespace")))
    }

    /// Runs `ip` commands, one a line.
    pub(super) fn ip(&self, commands: &str) -> Result<()> {
        self.run("ip", &["-batch", "-"], commands).map(drop)
    }

    /// Runs a program inside, and returns what it printed.
    pub(super) fn run(&self, program: &str, arguments: &[&str], input: &str) -> Result<Vec<u8>> {
        let run = || {
            let mut command = Command::new(program);
            command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
            let mut child = command.process_group(0).spawn()?;
            // A program that stops reading has failed, and says why below.
            _ = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
            let output = child.wait_with_output()?;
            if !output.status.success() {
                let complaint = String::from_utf8_lossy(&output.stderr);
                return Err(io::Error::other(complaint.split_whitespace().collect::<Vec<_>>().join(" ")));
            }
            Ok(output.stdout)
        };
        self.enter(run).map_err(Error::system(&format!("run {program} in a namespace")))
    }
}
