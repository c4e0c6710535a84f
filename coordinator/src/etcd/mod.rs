//! The etcd that several coordinators share. Everything here blocks.
//!
//! | under the prefix | holds |
//! | --- | --- |
//! | `credentials` | the cluster's authority and admin token; written once, when the state is whole |
//! | `leader` | who holds the present [`Term`], and how many commits it has made; it goes with its lease |
//! | `state/KEY` | an entry of the store, or where its parts are |
//! | `parts/ID/N` | a part of an entry that is too large for one request |

mod gateway;
mod mirror;
mod term;

pub(crate) use gateway::Etcd;
pub(crate) use mirror::Mirror;
pub(crate) use term::Term;

pub(crate) const CREDENTIALS: &str = "credentials";

#[derive(Clone)]
pub struct EtcdOptions {
    /// The client URLs of the members of one etcd.
    pub urls: Vec<String>,
    /// What the cluster's keys begin with.
    pub prefix: String,
    /// The certificates to trust, which an `https` URL needs.
    pub ca_pem: Option<String>,
    /// A certificate and its key, if etcd asks for one.
    pub client_pem: Option<String>,
}
