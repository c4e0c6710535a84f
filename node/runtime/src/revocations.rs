//! Refusing the nodes that were removed or replaced, also while no coordinator is there.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use garua_transport::{Claim, Denial, RevokedKeys, TransportError};
use parking_lot::Mutex;

use crate::member::Member;

const REFUSAL: &str = "its key is revoked, since it has been removed or replaced; to use this machine again, start \
                       it on an empty data folder";

pub(crate) struct Revocations {
    folder: PathBuf,
    keys: Mutex<RevokedKeys>,
    /// Of the coordinator's list that it last saved.
    digest: AtomicU64,
}

impl Revocations {
    pub(crate) fn load(folder: &Path) -> Result<Self, TransportError> {
        let keys = RevokedKeys::load(folder)?;
        Ok(Self { folder: folder.to_owned(), digest: keys.digest().into(), keys: keys.into() })
    }

    pub(crate) fn digest(&self) -> u64 {
        self.digest.load(Relaxed)
    }

    pub(crate) fn vet(&self, claim: &Claim) -> Result<(), Denial> {
        if self.keys.lock().contains(&claim.public_key) { Err(REFUSAL.into()) } else { Ok(()) }
    }
}

impl Member {
    /// Takes the coordinator's list in. Until that is on the disk, the coordinator sends it again.
    pub(crate) async fn revoke(self: &Arc<Self>, told: RevokedKeys) {
        let keys = {
            let mut keys = self.revocations.keys.lock();
            keys.add(&told);
            keys.clone()
        };
        self.transport().expel_revoked(&keys, REFUSAL);
        match self.blocking(move |member| keys.save(&member.revocations.folder)).await {
            Ok(Ok(())) => self.revocations.digest.store(told.digest(), Relaxed),
            Ok(Err(error)) => tracing::warn!("cannot save the revoked keys: {error}"),
            Err(cause) => tracing::warn!("cannot save the revoked keys: {cause}"),
        }
    }
}
