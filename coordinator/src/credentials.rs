//! The secrets that make a cluster the one that it is.

use std::sync::Arc;

use garua_record::encoding::{decode, encode};
use garua_transport::Authority;

#[derive(Clone)]
pub(crate) struct Credentials {
    pub(crate) authority: Arc<Authority>,
    pub(crate) admin_token: String,
}

impl Credentials {
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        encode(&(self.authority.to_bytes(), &self.admin_token))
    }

    /// `None` if they are damaged.
    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (authority, admin_token): (Vec<u8>, String) = decode(bytes).ok()?;
        Some(Self { authority: Arc::new(Authority::from_bytes(&authority).ok()?), admin_token })
    }
}
