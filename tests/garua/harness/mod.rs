//! What the tests share: a scratch folder to run `garua` in, a cluster, and waiting.

mod cluster;
mod etcd;
pub(crate) mod plans;
mod process;
pub(crate) mod secrets;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use serde_json::Value;

pub(crate) use cluster::{Cluster, LISTENING};
pub(crate) use etcd::Etcd;
pub(crate) use process::Process;

/// Only a broken test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) struct Scratch {
    folder: tempfile::TempDir,
    /// The binary that it runs.
    pub(crate) program: PathBuf,
    pub(crate) variables: Vec<(&'static str, String)>,
}

pub(crate) struct Finished {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Scratch {
    pub(crate) fn new() -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            program: env!("CARGO_BIN_EXE_garua").into(),
            variables: Vec::new(),
        }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self
    }

    /// Empty if the file is not there yet.
    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub(crate) fn rows(&self, name: &str) -> Vec<Value> {
        rows(&self.read(name))
    }

    /// `garua` with these space-separated arguments, in this folder and with none of the caller's settings.
    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.args(arguments.split_whitespace()).current_dir(self.folder.path()).stdin(Stdio::null());
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("GARUA_")) {
            command.env_remove(name);
        }
        command.envs(self.variables.clone());
        command
    }

    pub(crate) fn garua(&self, arguments: &str) -> Finished {
        Process::start(self.command(arguments)).wait()
    }

    /// What it prints with `--json`, provided that it succeeds.
    #[track_caller]
    pub(crate) fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.garua(&format!("{arguments} --json")).expect(0, &[]).stdout).unwrap()
    }

    pub(crate) fn run(&self, plan: &str) -> Finished {
        self.write("plan.toml", plan).garua("run plan.toml")
    }

    pub(crate) fn start(&self, plan: &str) -> Process {
        Process::start(self.write("plan.toml", plan).command("run plan.toml"))
    }
}

impl Finished {
    /// The records on standard output, provided that it succeeded.
    #[track_caller]
    pub(crate) fn rows(&self) -> Vec<Value> {
        self.expect(0, &[]);
        rows(&self.stdout)
    }

    /// For a program that tells on standard output what it has missed.
    #[track_caller]
    pub(crate) fn assert_passed(&self) {
        assert_eq!(self.status, Some(0), "{}{}", self.stdout, self.stderr);
    }

    /// Checks the exit status, and that standard error has each of `words`.
    #[track_caller]
    pub(crate) fn expect(&self, status: i32, words: &[&str]) -> &Self {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        for word in words {
            assert!(self.stderr.contains(word), "no {word:?} in: {}", self.stderr);
        }
        self
    }
}

/// The whole lines of `text`, as JSON.
pub(crate) fn rows(text: &str) -> Vec<Value> {
    let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole.map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"))).collect()
}

/// One field of each row.
pub(crate) fn field(rows: &[Value], name: &str) -> Value {
    rows.iter().map(|row| row[name].clone()).collect()
}

pub(crate) fn sorted(mut rows: Vec<Value>) -> Vec<Value> {
    rows.iter_mut().for_each(Value::sort_all_objects);
    rows.sort_by_cached_key(Value::to_string);
    rows
}

#[track_caller]
pub(crate) fn wait_for<T>(what: &str, mut condition: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = condition() {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub(crate) fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// It uses no proxy, whatever the environment says.
pub(crate) fn http_client() -> ureq::Agent {
    ureq::Agent::config_builder().proxy(None).build().new_agent()
}

/// One that stays free while its server restarts: the kernel picks its own from 32768 on.
pub(crate) fn lasting_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next = || {
        Some(
            10_000
                + ((std::process::id() % 200 * 100 + TAKEN.fetch_add(1, Ordering::Relaxed)) % 20_000) as u16,
        )
    };
    std::iter::from_fn(next).find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// The public data set, if this machine has it.
pub(crate) fn public_data() -> Option<PathBuf> {
    let folder = std::env::var_os("GARUA_TEST_DATA").filter(|folder| !folder.is_empty());
    if folder.is_none() {
        say_skipped("GARUA_TEST_DATA is not set");
    }
    folder.map(|folder| Path::new(&folder).canonicalize().unwrap())
}

/// The program of a server, if this machine has it.
pub(crate) fn server(name: &str) -> Option<PathBuf> {
    let variable = format!("GARUA_TEST_{}", name.to_uppercase());
    let named = std::env::var_os(&variable).filter(|path| !path.is_empty());
    let found = named.map(|path| std::path::absolute(path).unwrap()).or_else(|| {
        let path = std::env::var_os("PATH")?;
        std::env::split_paths(&path).map(|folder| folder.join(name)).find(|file| file.is_file())
    });
    if found.is_none() {
        say_skipped(&format!("there is no {name} in {variable} or the PATH; see scripts/test"));
    }
    found
}

/// Past the test runner's capture, so that it shows for a test that passes.
pub(crate) fn say_skipped(reason: &str) {
    let line = format!("skipped {}: {reason}\n", std::thread::current().name().unwrap_or_default());
    std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
}
