//! Holding nodes to their `cpu`, `memory` and `disk_speed`, in cgroups below the testbed's own.

use std::fs;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use garua_netem::Node;

/// Shorter than the kernel's 100 ms, so that a throttled node is slow rather than jerky.
const CPU_PERIOD_US: f64 = 20_000.0;
const MIN_CPU_QUOTA_US: f64 = 1000.0;

/// Reads folders until its input closes, which it does however the testbed ends, and then removes them. The
/// kernel refuses that while their processes are still dying.
const SWEEPER_SCRIPT: &str = r#"trap '' HUP INT TERM
while IFS= read -r folder; do set -- "$@" "$folder"; done
for folder; do
    tries=100
    while [ -d "$folder" ] && ! rmdir "$folder" && [ $((tries -= 1)) -gt 0 ]; do sleep 0.1; done
done"#;

#[derive(Default)]
pub(super) struct Cgroups {
    sweeper: Option<Child>,
    /// Once found: the testbed's own cgroup for each kind of limit.
    parents: [Option<Parent>; 3],
    has_warned: bool,
}

#[derive(Clone, Debug, PartialEq)]
struct Parent {
    folder: PathBuf,
    is_version_2: bool,
}

#[derive(Clone, Copy)]
enum Limit {
    Cpu { cores: f64 },
    Memory { bytes: u64 },
    DiskSpeed { bytes_per_s: u64 },
}

impl Cgroups {
    /// The cgroups that the node's processes must join. The first that cannot be made brings a warning.
    /// Its data will be on the disk that has `data`.
    pub(super) fn confine(&mut self, node: &Node, data: &Path) -> Vec<PathBuf> {
        let available = std::thread::available_parallelism().map_or(1, usize::from) as f64;
        let cpu = node.cpu_cores.filter(|cores| *cores < available).map(|cores| Limit::Cpu { cores });
        let mut folders = Vec::new();
        let memory = node.memory_bytes.map(|bytes| Limit::Memory { bytes });
        let disk = node.disk_bits_per_s.map(|bits| Limit::DiskSpeed { bytes_per_s: bits.div_ceil(8) });
        for limit in [cpu, memory, disk].into_iter().flatten() {
            match self.impose(&node.name, limit, data) {
                Ok(folder) => folders.push(folder),
                Err(_) if std::mem::replace(&mut self.has_warned, true) => {}
                Err(cause) => tracing::warn!(
                    "the nodes' capacities are not enforced, for want of a writable cgroup: {cause}"
                ),
            }
        }
        folders.dedup();
        folders
    }

    fn impose(&mut self, node: &str, limit: Limit, data: &Path) -> io::Result<PathBuf> {
        let (slot, controller) = match limit {
            Limit::Cpu { .. } => (0, "cpu"),
            Limit::Memory { .. } => (1, "memory"),
            Limit::DiskSpeed { .. } => (2, "blkio"),
        };
        let parent = match self.parents[slot].clone() {
            Some(parent) => parent,
            None => self.open_parent(controller)?,
        };
        self.parents[slot] = Some(parent.clone());
        let folder = parent.folder.join(format!("garua-{}-{node}", std::process::id()));
        self.sweep_later(&folder)?;
        fs::create_dir_all(&folder).map_err(about(&folder))?;
        let quota_us = |cores: f64| (cores * CPU_PERIOD_US).max(MIN_CPU_QUOTA_US).round();
        let settings = match (limit, parent.is_version_2) {
            (Limit::Cpu { cores }, true) => vec![("cpu.max", format!("{} {CPU_PERIOD_US}", quota_us(cores)))],
            (Limit::Cpu { cores }, false) => {
                vec![
                    ("cpu.cfs_period_us", CPU_PERIOD_US.to_string()),
                    ("cpu.cfs_quota_us", quota_us(cores).to_string()),
                ]
            }
            (Limit::Memory { bytes }, true) => vec![("memory.max", bytes.to_string())],
            (Limit::Memory { bytes }, false) => vec![("memory.limit_in_bytes", bytes.to_string())],
            (Limit::DiskSpeed { bytes_per_s }, true) => {
                vec![("io.max", format!("{} wbps={bytes_per_s}", disk_of(data)?))]
            }
            (Limit::DiskSpeed { bytes_per_s }, false) => {
                vec![("blkio.throttle.write_bps_device", format!("{} {bytes_per_s}", disk_of(data)?))]
            }
        };
        settings.iter().try_for_each(|(file, value)| set(&folder.join(file), value))?;
        Ok(folder)
    }

    fn open_parent(&self, controller: &str) -> io::Result<Parent> {
        let (cgroups, mounts) =
            (fs::read_to_string("/proc/self/cgroup")?, fs::read_to_string("/proc/self/mountinfo")?);
        let own = own_cgroup(controller, &cgroups, &mounts);
        let mut parent =
            own.ok_or_else(|| io::Error::other(format!("no cgroup has the {controller} controller")))?;
        if !parent.is_version_2 {
            return Ok(parent);
        }
        // In version 2 a cgroup cannot both hold processes and share out resources. One that holds only this
        // process was made for it, as by `systemd-run --scope`, so the process steps down into a leaf.
        let (pid, leaf) = (std::process::id().to_string(), format!("garua-{}", std::process::id()));
        if parent.folder.ends_with(&leaf) {
            parent.folder.pop();
        } else if fs::read_to_string(parent.folder.join("cgroup.procs"))?.trim() == pid {
            let leaf = parent.folder.join(leaf);
            fs::create_dir_all(&leaf).map_err(about(&leaf))?;
            set(&leaf.join("cgroup.procs"), &pid)?;
        }
        let controller = if controller == "blkio" { "io" } else { controller };
        set(&parent.folder.join("cgroup.subtree_control"), &format!("+{controller}"))?;
        Ok(parent)
    }

    fn sweep_later(&mut self, folder: &Path) -> io::Result<()> {
        if self.sweeper.is_none() {
            let mut command = Command::new("sh");
            command.args(["-c", SWEEPER_SCRIPT, "garua-cgroups"]).process_group(0);
            self.sweeper =
                Some(command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
        }
        let input = self.sweeper.as_mut().and_then(|sweeper| sweeper.stdin.as_mut());
        input.ok_or(io::ErrorKind::BrokenPipe)?.write_all(format!("{}\n", folder.display()).as_bytes())
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        // `wait` closes its input first.
        let _ = self.sweeper.as_mut().map(Child::wait);
    }
}

/// Whether one of these cgroups has the memory controller.
pub(super) fn limit_memory(folders: &[PathBuf]) -> bool {
    folders
        .iter()
        .any(|folder| ["memory.max", "memory.limit_in_bytes"].iter().any(|file| folder.join(file).exists()))
}

/// As `MAJOR:MINOR`. The kernel throttles whole disks, and not partitions.
fn disk_of(folder: &Path) -> io::Result<String> {
    let device = rustix::fs::stat(folder)?.st_dev;
    let entry =
        PathBuf::from(format!("/sys/dev/block/{}:{}", rustix::fs::major(device), rustix::fs::minor(device)));
    let file = entry.join(if entry.join("partition").exists() { "../dev" } else { "dev" });
    Ok(fs::read_to_string(&file).map_err(about(&file))?.trim().to_owned())
}

fn set(file: &Path, value: &str) -> io::Result<()> {
    fs::OpenOptions::new()
        .write(true)
        .open(file)
        .and_then(|mut file| file.write_all(value.as_bytes()))
        .map_err(about(file))
}

fn about(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), format!("{}: {cause}", path.display()))
}

/// From the texts of `/proc/self/cgroup` and `/proc/self/mountinfo`. A controller that version 1 has is not in 2.
fn own_cgroup(controller: &str, cgroups: &str, mounts: &str) -> Option<Parent> {
    let lists = |list: &str| list.split(',').any(|name| name == controller);
    let mut memberships = cgroups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let (controllers, path) = memberships
        .clone()
        .find(|(list, _)| lists(list))
        .or_else(|| memberships.find(|(list, _)| list.is_empty()))?;
    let is_version_2 = controllers.is_empty();
    mounts.lines().find_map(|line| {
        let (place, system) = line.split_once(" - ")?;
        let (place, system): (Vec<_>, Vec<_>) = (place.split(' ').collect(), system.split(' ').collect());
        let fits = match system[..] {
            ["cgroup2", ..] => is_version_2,
            ["cgroup", _, options] => lists(options),
            _ => false,
        };
        let inside = Path::new(path).strip_prefix(place.get(3)?).ok().filter(|_| fits)?;
        Some(Parent { folder: Path::new(place.get(4)?).join(inside), is_version_2 })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_its_own_cgroup_in_either_version() {
        let mounts = "30 25 0:26 / /cg/unified rw shared:4 - cgroup2 cgroup2 rw\n\
                      31 25 0:27 /box /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n";
        let found =
            |controller| own_cgroup(controller, "3:cpuset:/\n2:cpu,cpuacct:/box/a\n0::/user/b\n", mounts);
        assert_eq!(found("cpu"), Some(Parent { folder: "/cg/cpu,cpuacct/a".into(), is_version_2: false }));
        assert_eq!(found("memory"), Some(Parent { folder: "/cg/unified/user/b".into(), is_version_2: true }));
        assert_eq!(found("cpuset"), None);
    }
}
