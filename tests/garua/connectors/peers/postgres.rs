//! A database server of its own for each test.

use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::RwLock;

use super::LOGIN;
use crate::connectors::conformance::Peer;
use crate::harness::secrets::{PASSWORD, SECRETS, secured};
use crate::harness::{Process, Scratch, lasting_port, server, wait_until};

/// The server refuses to run as root.
const NOBODY: u32 = 65534;

pub(crate) struct Postgres {
    programs: PathBuf,
    /// Written while it restarts, so that no client of the test is cut off.
    process: RwLock<Option<Process>>,
    pub(crate) port: u16,
    scratch: Scratch,
}

impl Postgres {
    pub(crate) fn start() -> Option<Self> {
        let programs = server("initdb")?.canonicalize().unwrap().parent().unwrap().to_owned();
        let database =
            Self { programs, process: RwLock::default(), port: lasting_port(), scratch: secured() };
        for name in SECRETS.iter().map(|(name, _)| *name).chain([""]) {
            let path = database.scratch.path(name);
            std::fs::set_permissions(&path, PermissionsExt::from_mode(0o700)).unwrap();
            chown(path, is_root().then_some(NOBODY), None).unwrap();
        }
        let initdb = "-D data -U garua --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync";
        Process::start(database.command("initdb", initdb)).wait().expect(0, &[]);
        *database.process.write().unwrap() = Some(database.launch());
        Some(database)
    }

    fn command(&self, program: &str, arguments: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.args(arguments.split(' ')).current_dir(self.scratch.path("")).env("PGPASSWORD", PASSWORD);
        if is_root() {
            command.uid(NOBODY).gid(NOBODY).env("HOME", self.scratch.path(""));
        }
        command
    }

    fn launch(&self) -> Process {
        let settings = "--ssl=on --ssl_cert_file=../cert.pem --ssl_key_file=../key.pem --unix_socket_directories= --timezone=Asia/Tokyo";
        let mut process = Process::start(
            self.command("postgres", &format!("-D data -F -h 127.0.0.1 -p {} {settings}", self.port)),
        );
        wait_until("PostgreSQL", || {
            assert!(!process.has_ended());
            process.stderr().contains("ready to accept connections")
        });
        process
    }

    pub(crate) fn keys(&self) -> String {
        format!(r#"type = "postgres", url = "postgres://127.0.0.1:{}/postgres", {LOGIN}"#, self.port)
    }

    pub(crate) fn client(&self) -> Command {
        self.command(
            "psql",
            &format!("-X -q -A -t -v ON_ERROR_STOP=1 -h 127.0.0.1 -p {} -U garua postgres", self.port),
        )
    }

    /// The rows, with `|` between their values.
    #[track_caller]
    pub(crate) fn sql(&self, statements: &str) -> Vec<String> {
        let (_up, mut command) = (self.process.read().unwrap(), self.client());
        command.args(["-c", statements]).env("PGTZ", "UTC").env("PGCLIENTENCODING", "UTF8");
        Process::start(command).wait().expect(0, &[]).stdout.lines().map(str::to_owned).collect()
    }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

impl Peer for Postgres {
    fn restart(&self, meanwhile: &dyn Fn()) {
        let mut process = self.process.write().unwrap();
        process.take().unwrap().interrupt().expect(0, &[]);
        meanwhile();
        *process = Some(self.launch());
    }
}

impl Drop for Postgres {
    /// Killing it would leave its shared memory behind.
    fn drop(&mut self) {
        let process = self.process.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner());
        process.take().map(Process::interrupt);
    }
}
