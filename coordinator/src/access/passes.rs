//! Issuing, finding and revoking passes.

use axum::http::StatusCode;
use garua_record::suggest::quote;
use garua_record::time::{HOUR, format_rfc3339};
use garua_transport::{random_secret, secret_digest};
use serde::{Deserialize, Serialize};

use super::{Access, Caller};
use crate::api::{self, UserRole};
use crate::refusal::Refusal;
use crate::store::Shelf;

const SESSION_LIFETIME: i64 = 12 * HOUR;
/// Of one kind, for each user. Beyond it a session or link ends the oldest, and the others are refused.
const MAX_PASSES: usize = 100;
const MAX_JOIN_TOKENS: usize = 1024;
const ID_CHARS: usize = 16;
/// Lets scanners of repositories and logs know one.
const TOKEN_PREFIX: &str = "garua_";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    Token,
    Session,
    Link,
    Invitation,
    Join,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Pass {
    pub(crate) kind: Kind,
    pub(crate) id: String,
    /// Who made it.
    pub(crate) owner: String,
    /// A token's own, or that of the account or node that it admits.
    pub(crate) name: Option<String>,
    pub(crate) role: UserRole,
    created_at: i64,
    pub(crate) expires_at: Option<i64>,
    /// How often a link can still be used.
    uses: u32,
    /// The digest of the API token with which it was made. It ends with that, so that a stolen one leaves nothing behind.
    pub(super) through: Option<String>,
}

/// What a pass is to be.
pub(crate) struct Request {
    pub(crate) kind: Kind,
    pub(crate) name: Option<String>,
    pub(crate) role: UserRole,
    /// In microseconds.
    pub(crate) lifetime: Option<i64>,
    pub(crate) uses: u32,
}

impl Access {
    /// Gives its secret too, which is not kept.
    pub(crate) fn issue(
        &mut self,
        by: &Caller,
        request: Request,
        now: i64,
    ) -> Result<(String, Pass), Refusal> {
        let Request { kind, name, role, lifetime, uses } = request;
        if role > by.role {
            return Err(Refusal::forbidden(format!("a {} cannot hand out the role of {role}", by.role)));
        }
        self.revoke_where(|_, pass| pass.has_expired(now));
        let ended = || Refusal::new(StatusCode::UNAUTHORIZED, "the caller's token or account has ended");
        let through =
            by.through.as_ref().map(|digest| self.passes.get(digest).ok_or_else(ended)).transpose()?;
        let ends = [lifetime.map(|lifetime| now + lifetime), through.and_then(|token| token.expires_at)];
        self.role_of(&by.name).ok_or_else(ended)?;
        self.make_room(&by.name, kind)?;

        let secret = format!("{}{}", if kind == Kind::Token { TOKEN_PREFIX } else { "" }, random_secret());
        let digest = secret_digest(&secret);
        let pass = Pass {
            kind,
            id: digest[..ID_CHARS].to_owned(),
            owner: by.name.clone(),
            name,
            role,
            created_at: now,
            expires_at: ends.into_iter().flatten().min(),
            uses,
            through: by.through.clone(),
        };
        self.store.put(Shelf::Passes, &digest, &pass);
        self.passes.insert(digest, pass.clone());
        Ok((secret, pass))
    }

    fn make_room(&mut self, owner: &str, kind: Kind) -> Result<(), Refusal> {
        let limit = if kind == Kind::Join { MAX_JOIN_TOKENS } else { MAX_PASSES };
        let owned = self.passes.values().filter(|pass| pass.kind == kind && pass.owner == owner);
        match (owned.clone().count() < limit, kind) {
            (true, _) => {}
            (false, Kind::Session | Kind::Link) => {
                let oldest = owned.min_by_key(|pass| pass.created_at).map(|pass| pass.id.clone());
                self.revoke_where(|_, pass| Some(&pass.id) == oldest.as_ref());
            }
            (false, _) => {
                return Err(Refusal::conflict(format!(
                    "`{owner}` has the limit of {limit} {}s; revoke one",
                    kind.noun()
                )));
            }
        }
        Ok(())
    }

    /// Gives its secret, and its owner.
    pub(crate) fn open_session(&mut self, of: &Caller, now: i64) -> Result<(String, Caller), Refusal> {
        let request = Request {
            kind: Kind::Session,
            name: None,
            role: of.role,
            lifetime: Some(SESSION_LIFETIME),
            uses: 0,
        };
        let (secret, _) = self.issue(of, request, now)?;
        self.note_sign_in(&of.name, now);
        let caller = self
            .caller(Kind::Session, &secret, now)
            .ok_or_else(|| Refusal::internal("no session was made"))?;
        Ok((secret, caller))
    }

    /// Whom the link signs in.
    pub(crate) fn use_link(&mut self, code: &str, now: i64) -> Option<Caller> {
        let (digest, _) = self.find(Kind::Link, code, now)?;
        let link = self.passes.get_mut(&digest)?;
        link.uses = link.uses.saturating_sub(1);
        let caller =
            Caller { role: link.role, through: link.through.clone(), ..Caller::signing_in(&link.owner) };
        match link.uses {
            0 => self.revoke_where(|other, _| other == digest),
            _ => self.store.put(Shelf::Passes, &digest, link),
        }
        Some(caller)
    }

    /// With its digest.
    pub(crate) fn find(&self, kind: Kind, secret: impl AsRef<[u8]>, now: i64) -> Option<(String, &Pass)> {
        let digest = secret_digest(secret);
        let pass = self.passes.get(&digest).filter(|pass| pass.kind == kind && !pass.has_expired(now))?;
        Some((digest, pass))
    }

    /// Those that the caller may see and revoke, in the order of their ids.
    pub(crate) fn list<'a>(&'a self, kind: Kind, by: &'a Caller, now: i64) -> impl Iterator<Item = &'a Pass> {
        let is_own = |pass: &Pass| pass.owner == by.name && self.effective_role(pass) <= by.role;
        self.passes.values().filter(move |pass| {
            pass.kind == kind && !pass.has_expired(now) && (by.is_admin() || is_own(pass))
        })
    }

    fn effective_role(&self, pass: &Pass) -> UserRole {
        self.role_of(&pass.owner).map_or(pass.role, |role| role.min(pass.role))
    }

    pub(crate) fn revoke(&mut self, kind: Kind, id: &str, by: &Caller, now: i64) -> Result<Pass, Refusal> {
        let found = self.list(kind, by, now).find(|pass| pass.id == id).cloned();
        let pass = found.ok_or_else(|| {
            Refusal::not_found(format!("there is no {} with the id {}", kind.noun(), quote(id)))
        })?;
        self.revoke_where(|_, other| other.id == id);
        Ok(pass)
    }

    /// And all that were made with those.
    pub(crate) fn revoke_where(&mut self, is_over: impl Fn(&str, &Pass) -> bool) {
        let chosen = self.passes.iter().filter(|(digest, pass)| is_over(digest, pass));
        let mut over = Vec::from_iter(chosen.map(|(digest, _)| digest.clone()));
        let mut next = 0;
        while let Some(parent) = over.get(next).cloned() {
            let made = self.passes.iter().filter(|(_, pass)| pass.through.as_ref() == Some(&parent));
            let made = Vec::from_iter(made.map(|(digest, _)| digest.clone()).filter(|it| !over.contains(it)));
            over.extend(made);
            next += 1;
        }
        for digest in over.iter().rev() {
            self.passes.remove(digest);
            self.store.remove(Shelf::Passes, digest);
        }
    }
}

impl Kind {
    fn noun(self) -> &'static str {
        match self {
            Self::Token => "token",
            Self::Session => "session",
            Self::Link => "sign-in link",
            Self::Invitation => "invitation",
            Self::Join => "join token",
        }
    }
}

impl Pass {
    pub(super) fn has_expired(&self, now: i64) -> bool {
        self.expires_at.is_some_and(|end| end <= now)
    }

    pub(crate) fn as_token(&self, token: Option<String>) -> api::Token {
        api::Token {
            id: self.id.clone(),
            name: self.name.clone().unwrap_or_default(),
            owner: self.owner.clone(),
            role: self.role,
            created_at: format_rfc3339(self.created_at),
            expires_at: self.expires_at.map(format_rfc3339),
            token,
        }
    }

    pub(crate) fn as_invitation(&self, code: Option<String>) -> api::Invitation {
        let api::Token { id, name, owner, role, created_at, expires_at, .. } = self.as_token(None);
        api::Invitation { id, name, role, created_by: owner, created_at, expires_at, code }
    }

    pub(crate) fn as_join_token(&self, token: Option<String>) -> api::JoinToken {
        let api::Token { id, owner, created_at, expires_at, .. } = self.as_token(None);
        api::JoinToken {
            id,
            node: self.name.clone(),
            created_by: owner,
            created_at: Some(created_at),
            expires_at,
            token,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Store;

    #[test]
    fn nothing_that_a_token_has_made_outranks_it_or_outlives_it() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        let mut access = Access::load(&store, &Default::default()).unwrap();
        let request = |kind, role, lifetime| Request { kind, name: None, role, lifetime, uses: 1 };
        let admin = Caller::with_admin_token();
        let (first, pass) =
            access.issue(&admin, request(Kind::Token, UserRole::Operator, Some(100)), 0).unwrap();
        let holder = access.caller(Kind::Token, &first, 0).unwrap();
        assert!(access.issue(&holder, request(Kind::Token, UserRole::Admin, None), 0).is_err());

        let (link, _) = access.issue(&holder, request(Kind::Link, holder.role, None), 0).unwrap();
        let visitor = access.use_link(&link, 0).unwrap();
        assert!(access.use_link(&link, 0).is_none());
        let (session, visitor) = access.open_session(&visitor, 0).unwrap();
        let (last, _) = access.issue(&visitor, request(Kind::Token, visitor.role, None), 0).unwrap();
        assert_eq!(access.caller(Kind::Token, &last, 99).unwrap().role, UserRole::Operator);
        assert!(access.caller(Kind::Token, &last, 100).is_none());
        assert!(access.caller(Kind::Token, &session, 0).is_none());

        access.revoke(Kind::Token, &pass.id, &admin, 0).unwrap();
        assert!(Access::load(&store, &Default::default()).unwrap().passes.is_empty());
    }
}
