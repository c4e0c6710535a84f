//! Which join tokens admit which nodes.

use garua_record::time::format_rfc3339;
use garua_transport::{Authority, secret_digest};

use super::{ADMIN_TOKEN_USER, Access, Caller, Kind};
use crate::api::JoinToken;
use crate::refusal::Refusal;
use crate::store::Shelf;

/// The id of the token in the coordinator's folder, which never expires.
const FIRST_ID: &str = "join.token";
pub(super) const FIRST_REVOKED: &str = "first-join-token-revoked";

impl Access {
    /// In the order of their ids.
    pub(crate) fn join_tokens(&self, by: &Caller, now: i64) -> Vec<JoinToken> {
        let (node, created_at, expires_at, token) = Default::default();
        let first = JoinToken {
            id: FIRST_ID.into(),
            created_by: ADMIN_TOKEN_USER.into(),
            node,
            created_at,
            expires_at,
            token,
        };
        let issued = self.list(Kind::Join, by, now).map(|pass| pass.as_join_token(None));
        issued.chain((!self.is_first_join_token_revoked).then_some(first)).collect()
    }

    pub(crate) fn revoke_join_token(&mut self, id: &str, by: &Caller, now: i64) -> Result<(), Refusal> {
        if id != FIRST_ID || self.is_first_join_token_revoked {
            return self.revoke(Kind::Join, id, by, now).map(drop);
        }
        self.is_first_join_token_revoked = true;
        self.store.put(Shelf::Counters, FIRST_REVOKED, &1);
        Ok(())
    }

    /// `replaces` says that the name is another node's. Every site may have a copy of a token that names no node,
    /// so with that none may take another's place.
    pub(crate) fn check_join(
        &self,
        authority: &Authority,
        secret: &[u8],
        name: &str,
        replaces: bool,
        now: i64,
    ) -> Result<(), String> {
        const FIX: &str = "get a new one with `garua join-tokens create`";
        if authority.accepts_secret(secret) {
            return match self.is_first_join_token_revoked {
                true => Err(format!("the coordinator's join.token has been revoked; {FIX}")),
                false => Ok(()),
            };
        }
        match self.passes.get(&secret_digest(secret)).filter(|pass| pass.kind == Kind::Join) {
            None => Err(format!("the join token is wrong, revoked or expired; copy it again, or {FIX}")),
            Some(pass) if pass.has_expired(now) => Err(format!(
                "the join token expired at {}; {FIX}",
                format_rfc3339(pass.expires_at.unwrap_or(now))
            )),
            Some(pass) => match &pass.name {
                Some(only) if only != name => Err(format!("the join token admits only the node `{only}`")),
                None if replaces => Err(format!(
                    "the name `{name}` belongs to another node; to replace that, use a token from \
                     `garua join-tokens create --node {name}`"
                )),
                _ => Ok(()),
            },
        }
    }
}
