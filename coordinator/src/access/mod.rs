//! Who may use the cluster: accounts, and the *passes* that stand for them or admit newcomers.
//!
//! A pass is a random secret of which only the digest is kept: an API token, a session, a sign-in link, an
//! invitation or a join token. Nothing here waits; the hashing of `passwords` is done outside the state's lock.

mod accounts;
mod attempts;
mod audit;
mod joining;
mod passes;
pub(crate) mod passwords;

use std::collections::BTreeMap;

use garua_transport::secret_digest;

pub(crate) use attempts::Attempts;
pub(crate) use audit::Audit;
pub(crate) use passes::{Kind, Pass, Request};

use crate::api::{Me, UserRole, Via};
use crate::store::{Shelf, Store, StoreError};
use accounts::Account;

/// The name of whoever has the admin token. No account can have it.
pub(crate) const ADMIN_TOKEN_USER: &str = "admin.token";
const ADMIN_TOKEN_MARK: &str = "admin-token-mark";

pub(crate) struct Access {
    store: Store,
    accounts: BTreeMap<String, Account>,
    /// By digest.
    passes: BTreeMap<String, Pass>,
    is_first_join_token_revoked: bool,
    /// Enough of the admin token's digest to tell it from its successor.
    admin_token_mark: Option<u64>,
    pub(crate) attempts: Attempts,
}

/// Who has made a request.
#[derive(Clone, Debug)]
pub(crate) struct Caller {
    pub(crate) name: String,
    pub(crate) role: UserRole,
    pub(crate) via: Via,
    /// Of its session or token.
    pub(crate) digest: Option<String>,
    /// The digest of the API token that it has, or that its session came from.
    through: Option<String>,
    pub(crate) token_name: Option<String>,
    pub(crate) csrf_token: Option<String>,
}

impl Access {
    pub(crate) fn load(store: &Store, counters: &BTreeMap<String, u64>) -> Result<Self, StoreError> {
        Ok(Self {
            store: store.clone(),
            accounts: store.load(Shelf::Accounts)?.into_iter().collect(),
            passes: store.load(Shelf::Passes)?.into_iter().collect(),
            is_first_join_token_revoked: counters.contains_key(joining::FIRST_REVOKED),
            admin_token_mark: counters.get(ADMIN_TOKEN_MARK).copied(),
            attempts: Attempts::default(),
        })
    }

    /// If the admin token has been replaced, what was made with the old one ends.
    pub(crate) fn follow_admin_token(&mut self, token: &str) {
        let mark = u64::from_str_radix(&secret_digest(token)[..8], 16).unwrap_or_default();
        if self.admin_token_mark.replace(mark) != Some(mark) {
            self.revoke_where(|_, pass| pass.owner == ADMIN_TOKEN_USER);
            self.store.put(Shelf::Counters, ADMIN_TOKEN_MARK, &mark);
        }
    }

    /// The owner of a token or a session, unless it has ended.
    pub(crate) fn caller(&self, kind: Kind, secret: &str, now: i64) -> Option<Caller> {
        let (digest, pass) = self.find(kind, secret, now)?;
        let is_token = kind == Kind::Token;
        Some(Caller {
            name: pass.owner.clone(),
            role: pass.role.min(self.role_of(&pass.owner)?),
            via: if is_token { Via::Token } else { Via::Session },
            through: if is_token { Some(digest.clone()) } else { pass.through.clone() },
            digest: Some(digest),
            token_name: pass.name.clone(),
            csrf_token: (!is_token).then(|| secret_digest(format!("csrf {secret}"))),
        })
    }

    fn role_of(&self, user: &str) -> Option<UserRole> {
        if user == ADMIN_TOKEN_USER { Some(UserRole::Admin) } else { Some(self.accounts.get(user)?.role) }
    }
}

impl Caller {
    pub(crate) fn with_admin_token() -> Self {
        Self { via: Via::AdminToken, ..Self::signing_in(ADMIN_TOKEN_USER) }
    }

    /// One who has yet to be given a session. That has all the rights of the account, whatever they come to be.
    pub(crate) fn signing_in(name: &str) -> Self {
        let (digest, through, token_name, csrf_token) = Default::default();
        Self {
            name: name.into(),
            role: UserRole::Admin,
            via: Via::Session,
            digest,
            through,
            token_name,
            csrf_token,
        }
    }

    pub(crate) fn is_admin(&self) -> bool {
        self.role == UserRole::Admin
    }

    pub(crate) fn view(&self) -> Me {
        Me {
            name: self.name.clone(),
            role: self.role,
            via: self.via,
            has_account: self.name != ADMIN_TOKEN_USER,
            csrf_token: self.csrf_token.clone(),
        }
    }
}
