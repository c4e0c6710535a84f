//! Hashing passwords with Argon2id, at the library's default costs: 19 MiB and two passes.

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use tokio::sync::Semaphore;

use crate::refusal::Refusal;

const CHARS: std::ops::RangeInclusive<usize> = 10..=256;

/// One at a time, which bounds the memory and leaves the other cores alone.
static TURN: Semaphore = Semaphore::const_new(1);

pub(crate) fn check(password: &str) -> Result<(), Refusal> {
    match password.chars().count() {
        chars if CHARS.contains(&chars) => Ok(()),
        chars => Err(Refusal::invalid(format!(
            "a password has {} to {} characters, and this one has {chars}",
            CHARS.start(),
            CHARS.end()
        ))),
    }
}

pub(crate) async fn hash(password: String) -> Result<String, Refusal> {
    check(&password)?;
    let hashed =
        in_turn(move || Argon2::default().hash_password(password.as_bytes()).map(|it| it.to_string()));
    hashed.await?.map_err(|error| Refusal::internal(format!("cannot hash the password: {error}")))
}

/// It takes as long without a `hash`, so that its time does not tell which accounts there are.
pub(crate) async fn verify(password: String, hash: Option<String>) -> Result<bool, Refusal> {
    in_turn(move || match hash.and_then(|hash| PasswordHash::new(&hash).ok()) {
        Some(hash) => Argon2::default().verify_password(password.as_bytes(), &hash).is_ok(),
        None => {
            std::hint::black_box(Argon2::default().hash_password(password.as_bytes()).is_ok());
            false
        }
    })
    .await
}

async fn in_turn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Refusal> {
    let turn = TURN.acquire().await;
    let done = tokio::task::spawn_blocking(move || (work(), drop(turn)).0).await;
    done.map_err(|error| Refusal::internal(error.to_string()))
}
