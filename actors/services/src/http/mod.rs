//! HTTP/1.1, as a server that takes records and as a client that posts them.

pub(crate) mod sink;
pub(crate) mod source;

/// The same on every try of one request.
const IDEMPOTENCY_KEY: &str = "idempotency-key";
