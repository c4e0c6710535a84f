//! A broker that keeps its sessions on disk. Stages use its TLS port, and the tests its open one.

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, RwLock};

use super::LOGIN;
use crate::connectors::conformance::Peer;
use crate::harness::secrets::{PASSWORD, secured};
use crate::harness::{Process, Scratch, lasting_port, server, wait_until};

pub(crate) struct Mosquitto {
    program: PathBuf,
    /// Written while it restarts, so that no client of the test is cut off.
    process: RwLock<Option<Process>>,
    pub(crate) tls_port: u16,
    pub(crate) open_port: u16,
    received: Mutex<Vec<String>>,
    scratch: Scratch,
}

impl Mosquitto {
    pub(crate) fn start(settings: &str) -> Option<Self> {
        let (program, scratch, tls_port, open_port) =
            (server("mosquitto")?, secured(), lasting_port(), lasting_port());
        let mut command = Command::new("mosquitto_passwd");
        command.args(["-c", "-b", "passwords", "garua", PASSWORD]).current_dir(scratch.path(""));
        Process::start(command).wait().expect(0, &[]);
        let settings = format!(
            "user root\npersistence true\nmax_queued_messages 1000000\nset_tcp_nodelay true\n\
             allow_anonymous true\npassword_file passwords\n{settings}\n\
             listener {open_port} 127.0.0.1\nlistener {tls_port} 127.0.0.1\ncertfile cert.pem\nkeyfile key.pem\n"
        );
        scratch.write("mosquitto.conf", settings);
        let broker = Self {
            program,
            process: RwLock::default(),
            tls_port,
            open_port,
            received: Mutex::default(),
            scratch,
        };
        *broker.process.write().unwrap() = Some(broker.launch());
        Some(broker)
    }

    fn launch(&self) -> Process {
        let mut command = Command::new(&self.program);
        command.args(["-c", "mosquitto.conf"]).current_dir(self.scratch.path(""));
        let mut process = Process::start(command);
        wait_until("mosquitto", || {
            assert!(!process.has_ended());
            process.stderr().contains(" running")
        });
        process
    }

    pub(crate) fn keys(&self) -> String {
        format!(r#"type = "mqtt", url = "mqtts://127.0.0.1:{}", {LOGIN}"#, self.tls_port)
    }

    fn client(&self, program: &str, arguments: &[&str], input: &[u8]) -> String {
        let _up = self.process.read().unwrap();
        let mut command = Command::new(program);
        command.args(["-h", "127.0.0.1", "-p", &self.open_port.to_string(), "-q", "1"]).args(arguments);
        command.stdin(File::open(self.scratch.write("input", input).path("input")).unwrap());
        Process::start(command).wait().expect(0, &[]).stdout.clone()
    }

    /// A message a line.
    pub(crate) fn publish_lines(&self, topic: &str, lines: &str) {
        self.client("mosquitto_pub", &["-t", topic, "-l"], lines.as_bytes());
    }

    pub(crate) fn publish(&self, topic: &str, payload: &[u8], flags: &[&str]) {
        self.client("mosquitto_pub", &[&["-t", topic, "-s"], flags].concat(), payload);
    }

    /// From now on it keeps the messages of these topics.
    pub(crate) fn subscribe(&self, filter: &str) {
        self.client("mosquitto_sub", &["-c", "-i", "test", "-t", filter, "-t", "end", "-E"], b"");
    }

    /// All so far, each as its topic and its payload.
    pub(crate) fn received(&self) -> Vec<String> {
        let mut all = self.received.lock().unwrap();
        let end = format!("{}-{:?}", all.len(), std::time::Instant::now());
        self.publish("end", end.as_bytes(), &[]);
        let mut command = Command::new("mosquitto_sub");
        command.args([
            "-h",
            "127.0.0.1",
            "-p",
            &self.open_port.to_string(),
            "-q",
            "1",
            "-c",
            "-i",
            "test",
            "-t",
            "end",
            "-v",
        ]);
        let subscriber = Process::start(command);
        wait_until("the messages", || subscriber.stdout().contains(&end));
        let printed = subscriber.interrupt().stdout;
        all.extend(printed.lines().filter(|line| !line.starts_with("end ")).map(str::to_owned));
        all.clone()
    }
}

impl Peer for Mosquitto {
    fn restart(&self, meanwhile: &dyn Fn()) {
        let mut process = self.process.write().unwrap();
        process.take().unwrap().interrupt().expect(0, &["Saving in-memory database"]);
        meanwhile();
        *process = Some(self.launch());
    }
}
