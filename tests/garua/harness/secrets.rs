//! The certificates and the password that all the tests' servers use.

use std::sync::LazyLock;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::Scratch;

pub(crate) const PASSWORD: &str = "s3c 'r\"t@/";

/// The names and contents of their files.
pub(crate) static SECRETS: LazyLock<[(&str, String); 5]> = LazyLock::new(|| {
    let authority = |name: &str| {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    };
    let (ca, key) = (authority("ours"), KeyPair::generate().unwrap());
    let cert = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &ca).unwrap();
    [
        ("ca.pem", ca.pem()),
        ("cert.pem", cert.pem()),
        ("key.pem", key.serialize_pem()),
        ("other-ca.pem", authority("theirs").pem()),
        ("password", format!("{PASSWORD}\n")),
    ]
});

/// A folder that has them.
pub(crate) fn secured() -> Scratch {
    let scratch = Scratch::new();
    SECRETS.iter().for_each(|(name, content)| _ = scratch.write(name, content));
    scratch
}
