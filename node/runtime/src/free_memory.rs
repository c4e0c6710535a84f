//! How much more memory this process could take.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::lock;
use crate::member::Member;

const INTERVAL: Duration = Duration::from_secs(1);

/// Where a version of cgroups has its hierarchy, and a group's limit, its use, and the cache that it would give up.
struct Cgroups {
    controller: &'static str,
    mount: &'static str,
    limit: &'static str,
    used: &'static str,
    reclaimable: &'static str,
}

const VERSIONS: [Cgroups; 2] = [
    Cgroups {
        controller: "",
        mount: "sys/fs/cgroup",
        limit: "memory.max",
        used: "memory.current",
        reclaimable: "inactive_file",
    },
    Cgroups {
        controller: "memory",
        mount: "sys/fs/cgroup/memory",
        limit: "memory.limit_in_bytes",
        used: "memory.usage_in_bytes",
        reclaimable: "total_inactive_file",
    },
];

pub(crate) async fn keep_measuring(member: Arc<Member>) {
    loop {
        let measured = member.blocking(|_| available_bytes(Path::new("/"))).await;
        *lock(&member.free_memory_bytes) = measured.ok().flatten();
        tokio::time::sleep(INTERVAL).await;
    }
}

/// The least that the machine, the process's cgroup and those above it have left. `None` if none of them tells.
fn available_bytes(root: &Path) -> Option<u64> {
    let machine = entry(&root.join("proc/meminfo"), "MemAvailable:").map(|kib| kib.saturating_mul(1024));
    let memberships = fs::read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let groups = memberships.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let version = VERSIONS.iter().find(|it| controllers.split(',').any(|name| name == it.controller))?;
        let folders = Path::new(group.trim_start_matches('/')).ancestors();
        folders.filter_map(|group| version.left_in(&root.join(version.mount).join(group))).min()
    });
    groups.chain(machine).min()
}

impl Cgroups {
    /// `None` for a group with no limit.
    fn left_in(&self, folder: &Path) -> Option<u64> {
        let number = |name| fs::read_to_string(folder.join(name)).ok()?.trim().parse::<u64>().ok();
        let (limit, used) = (number(self.limit)?, number(self.used)?);
        let reclaimable = entry(&folder.join("memory.stat"), self.reclaimable).unwrap_or(0);
        Some(limit.saturating_sub(used.saturating_sub(reclaimable)))
    }
}

/// The number on the line that begins with `name`.
fn entry(file: &Path, name: &str) -> Option<u64> {
    fs::read_to_string(file).ok()?.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|first| *first == name).and(words.next())?.parse().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_of_the_machine_and_the_cgroups_counts() {
        let root = tempfile::tempdir().unwrap();
        let after = |files: &[(&str, &str)]| {
            for (name, text) in files {
                let path = root.path().join(name);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, text).unwrap();
            }
            available_bytes(root.path())
        };
        assert_eq!(after(&[("proc/self/cgroup", "4:memory:/old\n0::/slice/unit\nnonsense")]), None);
        assert_eq!(after(&[("proc/meminfo", "MemTotal: 90 kB\nMemAvailable:  8 kB\n")]), Some(8192));
        let unified = [
            ("sys/fs/cgroup/slice/unit/memory.max", "max\n"),
            ("sys/fs/cgroup/slice/unit/memory.current", "100\n"),
            ("sys/fs/cgroup/slice/memory.max", "5000\n"),
            ("sys/fs/cgroup/slice/memory.current", "3000\n"),
            ("sys/fs/cgroup/slice/memory.stat", "anon 7\ninactive_file 500\n"),
        ];
        assert_eq!(after(&unified), Some(2500));
        let old = [
            ("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "1000\n"),
            ("sys/fs/cgroup/memory/old/memory.usage_in_bytes", "1200\n"),
        ];
        assert_eq!(after(&old), Some(0));
    }
}
