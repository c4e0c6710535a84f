//! A real etcd of one member, on loopback ports of its own.

use std::net::TcpListener;
use std::process::{Command, Stdio};

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

use super::{Process, Scratch, server, wait_for};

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
            let folder = Scratch::new();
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
                write_certificates(&folder);
                arguments += " --trusted-ca-file ca --cert-file cert --key-file key --client-cert-auth";
                for name in ["ca", "cert", "key"] {
                    flags += &format!(" --etcd-{name}-file {}", folder.path(name).display());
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
}

/// A CA, and one certificate for both ends.
fn write_certificates(folder: &Scratch) {
    let (ca_key, key) = (KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
    let mut ca = CertificateParams::default();
    ca.distinguished_name.push(DnType::CommonName, "etcd's CA");
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    folder.write("ca", ca.self_signed(&ca_key).unwrap().pem()).write("key", key.serialize_pem());
    let both_ends = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    folder.write("cert", both_ends.signed_by(&key, &Issuer::new(ca, ca_key)).unwrap().pem());
}
