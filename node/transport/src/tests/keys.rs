use std::{fs, os::unix::fs::PermissionsExt};

use rustls::{
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    pki_types::{CertificateDer, UnixTime, pem::PemObject},
};

use super::cluster::Cluster;
use crate::{
    name::{dns_name, name_in},
    *,
};

#[test]
fn every_valid_name_is_certified_from_1970_on_and_for_itself_alone() {
    let cluster = Cluster::new();
    // A restarted authority must still sign as the CA that nodes have pinned.
    let restarted = Authority::load_or_create(&cluster.dir).unwrap();
    let roots = tls::roots(&cluster.authority.join_token().ca).unwrap();
    let verifier = WebPkiServerVerifier::builder_with_provider(roots, tls::provider()).build().unwrap();
    let longest = "Z".repeat(63);
    let names =
        ["a", "A", "-", "..", "_a-.1", "1.2.3.4", "coordinator", &longest, &longest[..30], COORDINATOR];
    for name in names {
        let identity = restarted.identity(name, &authority::new_key().unwrap()).unwrap();
        let certificate = CertificateDer::from(identity.certificate);
        assert_eq!(name_in(&certificate).as_deref(), Some(name));
        for (other, year) in names.iter().flat_map(|&other| [(other, 1970), (other, 2020)]) {
            let now = UnixTime::since_unix_epoch(std::time::Duration::from_secs((year - 1970) * 31_557_600));
            let host = dns_name(other).try_into().unwrap();
            assert_eq!(
                verifier.verify_server_cert(&certificate, &[], &host, &[], now).is_ok(),
                other == name
            );
        }
    }
}

#[test]
fn bad_names_are_explained() {
    for (name, cause) in [("", "has 0"), (&"a".repeat(64), "has 64"), ("a b", "' '"), (COORDINATOR, "'@'")] {
        assert!(validate_name(name).unwrap_err().contains(cause), "{name:?}");
    }
}

#[test]
fn the_token_survives_a_restart_and_an_editor_but_not_a_cut() {
    let cluster = Cluster::new();
    let token = cluster.authority.join_token();
    assert_eq!(Authority::load_or_create(&cluster.dir).unwrap().join_token(), token);
    let line = token.to_string();
    let edited = format!("\u{feff} {}\r\n{}\r\n", &line[..80], &line[80..]);
    assert_eq!(edited.parse::<JoinToken>().unwrap(), token);
    assert!(!format!("{token:?}").contains(&token.secret));
    for length in 0..line.len() {
        assert!(line[..length].parse::<JoinToken>().unwrap_err().is_permanent());
    }
}

#[test]
fn the_key_file_is_private_and_is_never_replaced_when_unreadable() {
    let cluster = Cluster::new();
    let path = cluster.dir.path().join("authority.keys");
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(fs::read_dir(&cluster.dir).unwrap().count(), 1);
    let whole = fs::read(&path).unwrap();
    let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 2], &whole[at + 1..]].concat();
    for (bytes, cause) in [(vec![], "damaged"), (flipped(100), "damaged"), (flipped(10), "format 3")] {
        fs::write(&path, &bytes).unwrap();
        let error = Authority::load_or_create(&cluster.dir).unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains("authority.keys"), "{error}");
        assert_eq!(fs::read(&path).unwrap(), bytes);
    }
}

#[test]
fn secrets_match_only_themselves() {
    let secret = random_secret();
    assert!(secrets_match(&secret, &secret));
    assert!(!secrets_match(&secret, random_secret()) && !secrets_match(&secret, &secret[..63]));
}

#[test]
fn the_api_is_trusted_under_the_ca_for_its_hosts_only() {
    let authority = Cluster::new().authority;
    let server =
        std::sync::Arc::new(authority.api_server_config(&["api.test".into(), "10.0.0.1".into()]).unwrap());
    let roots = tls::roots(&CertificateDer::from_pem_slice(authority.ca_pem().as_bytes()).unwrap()).unwrap();
    for (host, trusted) in [("api.test", true), ("10.0.0.1", true), ("other.test", false)] {
        let config = rustls::ClientConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots.clone())
            .with_no_client_auth();
        let mut client = rustls::ClientConnection::new(config.into(), host.try_into().unwrap()).unwrap();
        let mut server = rustls::ServerConnection::new(server.clone()).unwrap();
        let (mut hello, mut reply) = (Vec::new(), Vec::new());
        client.write_tls(&mut hello).unwrap();
        server.read_tls(&mut hello.as_slice()).unwrap();
        server.process_new_packets().unwrap();
        server.write_tls(&mut reply).unwrap();
        client.read_tls(&mut reply.as_slice()).unwrap();
        assert_eq!(client.process_new_packets().is_ok() && !client.is_handshaking(), trusted, "{host}");
    }
}
