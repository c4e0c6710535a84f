//! Making, comparing and storing secrets.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use garua_record::encoding;
use ring::{digest, hmac, rand};
use serde::{Serialize, de::DeserializeOwned};

use crate::TransportError;

pub(crate) const SECRET_CHARS: usize = 64;
const FILE_MAGIC: &[u8] = b"garua-keys";
const FILE_VERSION: u8 = 1;
const MAX_FILE_BYTES: u64 = 64 << 10;

/// 256 random bits in hexadecimal.
pub fn random_secret() -> String {
    hex(&random_bytes::<{ SECRET_CHARS / 2 }>())
}

/// What to keep of a random secret, to know it again: its SHA-256 in hexadecimal.
pub fn secret_digest(secret: impl AsRef<[u8]>) -> String {
    hex(&sha256(secret.as_ref()))
}

/// Compares in a time that says nothing about where the two differ.
pub fn secrets_match(a: impl AsRef<[u8]>, b: impl AsRef<[u8]>) -> bool {
    let key = hmac::Key::new(hmac::HMAC_SHA256, b"");
    hmac::verify(&key, a.as_ref(), hmac::sign(&key, b.as_ref()).as_ref()).is_ok()
}

/// Replaces the file atomically and durably, with mode 0600. Creates its folder if need be.
pub fn write_private(path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> io::Result<()> {
    let path = path.as_ref();
    let dir = path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(dir)?;
    let draft = dir.join(format!(".{}.tmp", hex(&random_bytes::<8>())));
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
    file.write_all(bytes.as_ref())
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::rename(&draft, path))
        .inspect_err(|_| drop(fs::remove_file(&draft)))?;
    File::open(dir)?.sync_all()
}

pub(crate) fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    rand::SecureRandom::fill(&rand::SystemRandom::new(), &mut bytes).expect("the kernel gives random bytes");
    bytes
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(crate) fn sha256(bytes: &[u8]) -> [u8; 32] {
    let mut hash = [0; 32];
    hash.copy_from_slice(digest::digest(&digest::SHA256, bytes).as_ref());
    hash
}

/// Tells values apart, and protects nothing.
pub(crate) fn fingerprint(bytes: &[u8]) -> u64 {
    sha256(bytes).first_chunk().map_or(0, |first| u64::from_le_bytes(*first))
}

/// Stores a value behind a format version and a checksum.
pub(crate) fn save(path: &Path, value: &impl Serialize) -> Result<(), TransportError> {
    let body = encoding::encode(value);
    write_private(path, [FILE_MAGIC, &[FILE_VERSION], &sha256(&body), &body].concat())
        .map_err(|error| TransportError::file(path, error))
}

/// Reads what [`save`] stored, if the file exists.
pub(crate) fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, TransportError> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read.map_err(|error| TransportError::file(path, error))?,
    };
    let damaged = || TransportError::file(path, "the file is damaged; restore it from a backup");
    let (&version, rest) =
        bytes.strip_prefix(FILE_MAGIC).and_then(<[u8]>::split_first).ok_or_else(damaged)?;
    if version != FILE_VERSION {
        let cause = format!("it has format {version}, and this Garua reads {FILE_VERSION}; upgrade Garua");
        return Err(TransportError::file(path, cause));
    }
    match rest.split_first_chunk() {
        Some((sum, body)) if *sum == sha256(body) => encoding::decode(body).map(Some).map_err(|_| damaged()),
        _ => Err(damaged()),
    }
}
