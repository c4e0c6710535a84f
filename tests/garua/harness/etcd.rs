//! A real etcd of one member, on loopback ports of its own.

use std::net::TcpListener;
use std::process::{Command, Stdio};

use serde_json::Value;

use super::secrets::secured;
use super::{Process, Scratch, http_client, server, wait_for};

pub(crate) struct Etcd {
    pub(crate) process: Process,
    pub(crate) url: String,
    /// What makes a coordinator use it.
    pub(crate) flags: String,
    _folder: Scratch,
}

impl Etcd {
    /// `None` if this machine has no etcd. Under `https` it asks for a client certificate.
    pub(crate) fn start(scheme: &str) -> Option<Self> {
        let binary = server("etcd")?;
        // Another test may take a port before etcd does.
        Some(wait_for("etcd to get its ports", || {
            let folder = secured();
            let ports = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
            let [client, peer] = ports.map(|listener| listener.local_addr().unwrap());
            let url = format!("{scheme}://{client}");
            let mut flags = format!("--etcd {url}");
            let mut arguments = format!(
                "--name only --data-dir data --listen-client-urls {url} --advertise-client-urls {url} \
                 --listen-peer-urls http://{peer} --initial-advertise-peer-urls http://{peer} \
                 --initial-cluster only=http://{peer}"
            );
            if scheme == "https" {
                arguments +=
                    " --trusted-ca-file ca.pem --cert-file cert.pem --key-file key.pem --client-cert-auth";
                for name in ["ca", "cert", "key"] {
                    flags +=
                        &format!(" --etcd-{name}-file {}", folder.path(&format!("{name}.pem")).display());
                }
            }
            let mut command = Command::new(&binary);
            command.args(arguments.split_whitespace()).current_dir(folder.path("")).stdin(Stdio::null());
            command.env_clear().env("ETCD_UNSUPPORTED_ARCH", "arm64");
            let mut process = Process::start(command);
            let is_ready = wait_for("etcd to start", || match process.has_ended() {
                true => Some(false),
                false => process.stderr().contains("ready to serve client requests").then_some(true),
            });
            assert!(is_ready || process.stderr().contains("already in use"), "etcd has ended");
            is_ready.then_some(Self { process, url, flags, _folder: folder })
        }))
    }

    /// A method of its key-value API, in which keys and values are base64.
    pub(crate) fn ask(&self, method: &str, request: &Value) -> Value {
        let answer = http_client().post(format!("{}/v3/kv/{method}", self.url)).send(request.to_string());
        serde_json::from_str(&answer.unwrap().body_mut().read_to_string().unwrap()).unwrap()
    }
}
