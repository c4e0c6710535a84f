//! Reading Linux's counters of processors and memory, for the machine and for this process's cgroups.

use std::fs;
use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::Duration;

use xxhash_rust::xxh3::Xxh3;

/// The unit of `/proc/stat`.
const TICK: Duration = Duration::from_millis(10);

/// What the system does not tell is `None`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gauges {
    pub(crate) machine: Option<Processors>,
    pub(crate) quota: Option<Processors>,
    pub(crate) own_cpu: Duration,
    pub(crate) cpu_waits: Option<Duration>,
    pub(crate) memory_waits: Option<Duration>,
    /// All and free bytes, of whichever has the least free: the machine, or a cgroup that the process is under.
    pub(crate) memory: Option<(u64, u64)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Processors {
    pub(crate) id: u64,
    pub(crate) cores: f64,
    /// A cgroup of version 1 may not tell.
    pub(crate) used: Option<Duration>,
    /// The periods in which a cgroup has spent all its quota.
    pub(crate) throttled: Duration,
}

impl Gauges {
    /// `root` is `/`, except in tests. It may wait for the kernel.
    pub fn read(root: &Path) -> Self {
        let text = |name: &str| read(&root.join(name));
        let (boot, memberships) = (text("proc/sys/kernel/random/boot_id"), text("proc/self/cgroup"));
        let groups = |controller| cgroups(root, &memberships, controller);
        let waits = |name| {
            let micros = text(name).lines().next()?.split_once("total=")?.1.trim().parse().ok();
            micros.map(Duration::from_micros)
        };
        let meminfo = text("proc/meminfo");
        let kibibytes = |name| entry(&meminfo, name).map(|count| count.saturating_mul(1024));
        let machine_memory = kibibytes("MemTotal:").zip(kibibytes("MemAvailable:"));
        let quotas = groups("cpu").into_iter().filter_map(|folder| quota(&folder, &boot));
        let memories = groups("memory").into_iter().filter_map(|folder| memory(&folder));
        Self {
            machine: machine(&text("proc/stat"), &text("proc/self/status"), &boot),
            quota: quotas.min_by(|a, b| a.cores.total_cmp(&b.cores)),
            own_cpu: own_cpu(&text("proc/self/stat")).unwrap_or_default(),
            cpu_waits: waits("proc/pressure/cpu"),
            memory_waits: waits("proc/pressure/memory"),
            memory: memories.chain(machine_memory).min_by_key(|(_, free)| *free),
        }
    }
}

fn read(file: &Path) -> String {
    fs::read_to_string(file).unwrap_or_default()
}

fn number(file: &Path) -> Option<u64> {
    read(file).trim().parse().ok()
}

/// The number on the line that begins with `name`.
fn entry(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|first| *first == name).and(words.next())?.parse().ok()
    })
}

fn ticks(count: u64) -> Duration {
    Duration::from_millis(count.saturating_mul(TICK.as_millis() as u64))
}

fn id_of(parts: impl Hash) -> u64 {
    // Nodes of two releases must agree, so it cannot be the standard library's.
    let mut hasher = Xxh3::new();
    parts.hash(&mut hasher);
    hasher.finish()
}

/// The folders of the process's cgroups and of those above them, in either version.
fn cgroups(root: &Path, memberships: &str, controller: &str) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for (controllers, group) in memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'))
    {
        if controllers.is_empty() || controllers.split(',').any(|name| name == controller) {
            let mount = root.join("sys/fs/cgroup").join(controllers);
            folders
                .extend(Path::new(group.trim_start_matches('/')).ancestors().map(|group| mount.join(group)));
        }
    }
    folders
}

/// The processors that the process may run on.
fn machine(stat: &str, status: &str, boot: &str) -> Option<Processors> {
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).map(str::trim);
    let is_in = |number: u32, range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        first.parse().is_ok_and(|first| number >= first) && last.parse().is_ok_and(|last| number <= last)
    };
    let (mut cores, mut used) = (0_u32, 0_u64);
    for (name, counts) in stat.lines().filter_map(|line| line.strip_prefix("cpu")?.split_once(' ')) {
        if name
            .parse()
            .is_ok_and(|number| allowed.is_none_or(|list| list.split(',').any(|it| is_in(number, it))))
        {
            let counts: Vec<u64> = counts.split_whitespace().filter_map(|word| word.parse().ok()).collect();
            // User, system, both kinds of interrupt, and what the hypervisor took. Niced work would give way.
            used = [0, 2, 5, 6, 7]
                .iter()
                .filter_map(|at| counts.get(*at))
                .fold(used, |sum, it| sum.saturating_add(*it));
            cores += 1;
        }
    }
    let id = id_of((boot, allowed));
    (cores > 0).then(|| Processors {
        id,
        cores: cores.into(),
        used: Some(ticks(used)),
        ..Processors::default()
    })
}

fn own_cpu(stat: &str) -> Option<Duration> {
    let mut times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).map(str::parse::<u64>);
    Some(ticks(times.next()?.ok()?.saturating_add(times.next()?.ok()?)))
}

fn quota(folder: &Path, boot: &str) -> Option<Processors> {
    let (quota_us, period_us) = match read(&folder.join("cpu.max")).trim().split_once(' ') {
        Some((quota, period)) => (quota.parse().ok()?, period.parse().ok()?),
        None => (number(&folder.join("cpu.cfs_quota_us"))?, number(&folder.join("cpu.cfs_period_us"))?),
    };
    let stat = read(&folder.join("cpu.stat"));
    let used = entry(&stat, "usage_usec").map(Duration::from_micros);
    // Inside a container every cgroup has the same path, but not the same inode.
    let inode = fs::metadata(folder).ok().map(|found| std::os::unix::fs::MetadataExt::ino(&found));
    (quota_us > 0 && period_us > 0).then(|| Processors {
        id: id_of((boot, inode)),
        cores: quota_us as f64 / period_us as f64,
        used: used.or_else(|| number(&folder.join("cpuacct.usage")).map(Duration::from_nanos)),
        throttled: Duration::from_micros(entry(&stat, "nr_throttled").unwrap_or(0).saturating_mul(period_us)),
    })
}

fn memory(folder: &Path) -> Option<(u64, u64)> {
    const VERSIONS: [[&str; 3]; 2] = [
        ["memory.max", "memory.current", "inactive_file"],
        ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"],
    ];
    VERSIONS.into_iter().find_map(|[limit, used, reclaimable]| {
        let (limit, used) = (number(&folder.join(limit))?, number(&folder.join(used))?);
        let reclaimable = entry(&read(&folder.join("memory.stat")), reclaimable).unwrap_or(0);
        Some((limit, limit.saturating_sub(used.saturating_sub(reclaimable))))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(root: &Path, files: &[(&str, &str)]) -> Gauges {
        for (name, text) in files {
            let path = root.join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        Gauges::read(root)
    }

    #[test]
    fn the_tightest_memory_of_the_machine_and_the_cgroups_counts() {
        let root = tempfile::tempdir().unwrap();
        let after = |files: &[(&str, &str)]| after(root.path(), files).memory;
        assert_eq!(after(&[("proc/self/cgroup", "4:memory:/old\n0::/slice/unit\nnonsense")]), None);
        assert_eq!(
            after(&[("proc/meminfo", "MemTotal: 10 kB\nMemAvailable:  8 kB\n")]),
            Some((10_240, 8192))
        );
        let unified = [
            ("sys/fs/cgroup/slice/unit/memory.max", "max\n"),
            ("sys/fs/cgroup/slice/unit/memory.current", "100\n"),
            ("sys/fs/cgroup/slice/memory.max", "5000\n"),
            ("sys/fs/cgroup/slice/memory.current", "3000\n"),
            ("sys/fs/cgroup/slice/memory.stat", "anon 7\ninactive_file 500\n"),
        ];
        assert_eq!(after(&unified), Some((5000, 2500)));
        let old = [
            ("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "1000\n"),
            ("sys/fs/cgroup/memory/old/memory.usage_in_bytes", "1200\n"),
        ];
        assert_eq!(after(&old), Some((1000, 0)));
    }

    #[test]
    fn the_tightest_quota_of_either_version_counts() {
        let root = tempfile::tempdir().unwrap();
        let unified = [
            ("proc/self/cgroup", "3:cpu,cpuacct:/old\n0::/unit\n"),
            ("proc/stat", "cpu 100 7 20 900 0 0 0 0\ncpu0 70 7 0\ncpu1 30 0 20\nintr 5\n"),
            ("proc/self/stat", "1 (a) b) S 0 0 0 0 0 0 0 0 0 0 30 20 9"),
            ("sys/fs/cgroup/cpu.max", "max 100000\n"),
            ("sys/fs/cgroup/unit/cpu.max", "150000 100000\n"),
            ("sys/fs/cgroup/unit/cpu.stat", "usage_usec 2000\nnr_throttled 3\n"),
        ];
        let in_ms =
            |it: Processors| (it.cores, it.used.map(|used| used.as_millis()), it.throttled.as_millis());
        let gauges = after(root.path(), &unified);
        assert_eq!(
            (gauges.machine.map(in_ms), gauges.own_cpu.as_millis()),
            (Some((2.0, Some(1200), 0)), 500)
        );
        assert_eq!(gauges.quota.map(in_ms), Some((1.5, Some(2), 300)));
        let old = [
            ("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n"),
            ("sys/fs/cgroup/cpu,cpuacct/old/cpu.cfs_quota_us", "10000\n"),
            ("sys/fs/cgroup/cpu,cpuacct/old/cpu.cfs_period_us", "20000\n"),
        ];
        assert_eq!(after(root.path(), &old).quota.map(in_ms), Some((0.5, None, 0)));
        let confined = after(root.path(), &[("proc/self/status", "Cpus_allowed_list:\t1,4-5\n")]).machine;
        assert_eq!(confined.map(in_ms), Some((1.0, Some(500), 0)));
        assert_ne!(confined.map(|it| it.id), gauges.machine.map(|it| it.id));
    }
}
