//! `garua testbed` and `garua demo`.

mod clusters;
mod demo;
mod networks;
mod scenarios;
mod soak;

use std::fs;

use rustix::process::Pid;

use crate::harness::{Process, Scratch, wait_until};

const MATRIX: &str = "site,a,b,c\na,0,4,6\nb,4,0,\nc,6,8,0\n";

const NETWORK: &str = r#"
default_link = { delay = "2ms" }
sites = { a = {}, b = {}, c = { nat = true }, d = {} }
links = [{ from = "c", to = "d", bandwidth = "100Mbit/s" }]
nodes = { a = {}, b = { cpu = 1, memory = "1GiB", disk = "2GiB" }, c = { labels = ["edge"] }, spare = { site = "a" } }
"#;

pub(crate) fn up(scratch: &Scratch, arguments: &str) -> Process {
    let mut command = scratch.command(&format!("testbed up {arguments} --dir cluster"));
    // A node that inherited this would not start.
    command.env("GARUA_WORKERS", "many");
    let testbed = Process::start(command);
    wait_until("the cluster", || {
        assert!(!testbed.stderr().contains("error:"));
        testbed.stdout().contains("Ctrl-C")
    });
    testbed
}

/// The live processes that were started in the scratch folder, with their command lines.
fn processes(scratch: &Scratch) -> Vec<(Pid, String)> {
    let folder = scratch.path("").canonicalize().unwrap();
    let all = fs::read_dir("/proc").unwrap().flatten();
    let ours = all.filter(|entry| fs::read_link(entry.path().join("cwd")).is_ok_and(|cwd| cwd == folder));
    let named = ours.filter_map(|entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        Some((pid, fs::read_to_string(entry.path().join("cmdline")).ok()?))
    });
    named.collect()
}
