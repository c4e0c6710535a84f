//! Peer names, and their form in a certificate.

use std::sync::Arc;

use rustls::pki_types::CertificateDer;

use crate::secret::hex;

pub type PeerName = Arc<str>;

/// The coordinator's name. It is not a valid node name, so no node can take it.
pub const COORDINATOR: &str = "@coordinator";

const MAX_NAME_CHARS: usize = 63;
const DNS_SUFFIX: &str = "peer.garua.invalid";
const NAME_BYTES_PER_LABEL: usize = 30;

/// Checks a node's name.
pub fn validate_name(name: &str) -> Result<(), String> {
    let chars = name.chars().count();
    if !(1..=MAX_NAME_CHARS).contains(&chars) {
        return Err(format!("a node's name has 1 to {MAX_NAME_CHARS} characters, and this one has {chars}"));
    }
    match name.chars().find(|c| !c.is_ascii_alphanumeric() && !matches!(c, '-' | '_' | '.')) {
        Some(bad) => Err(format!(
            "the node name {name:?} contains {bad:?}; use only ASCII letters, digits, '-', '_' and '.'"
        )),
        None => Ok(()),
    }
}

/// Hexadecimal, because DNS names ignore case and forbid names such as `-a` and `a..b`.
pub(crate) fn dns_name(name: &str) -> String {
    let labels = name.as_bytes().chunks(NAME_BYTES_PER_LABEL).map(|label| hex(label) + ".");
    labels.collect::<String>() + DNS_SUFFIX
}

/// The peer that a certificate names. This does not verify the certificate.
pub(crate) fn name_in(certificate: &CertificateDer<'_>) -> Option<PeerName> {
    let certificate = webpki::EndEntityCert::try_from(certificate).ok()?;
    let digits = certificate.valid_dns_names().next()?.strip_suffix(DNS_SUFFIX)?.replace('.', "");
    let byte = |pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
    let name = String::from_utf8(digits.as_bytes().chunks(2).map(byte).collect::<Option<_>>()?).ok()?;
    (name == COORDINATOR || validate_name(&name).is_ok()).then(|| name.into())
}
