//! Users' names, roles and passwords.

use garua_record::suggest::quote;
use garua_record::time::format_rfc3339;
use serde::{Deserialize, Serialize};

use super::{ADMIN_TOKEN_USER, Access, Caller, Kind};
use crate::api::{self, UserRole};
use crate::refusal::Refusal;
use crate::store::Shelf;

const MAX_ACCOUNTS: usize = 1000;
const MAX_NAME_BYTES: usize = 64;

#[derive(Serialize, Deserialize)]
pub(super) struct Account {
    pub(super) role: UserRole,
    /// A PHC string, which names its algorithm and costs.
    password_hash: String,
    created_at: i64,
    created_by: String,
    last_sign_in_at: Option<i64>,
}

impl Access {
    pub(crate) fn accounts(&self) -> Vec<api::Account> {
        self.accounts.iter().map(|(name, account)| account.view(name)).collect()
    }

    /// The account's own spelling of its name, and its hash. Case does not matter, as keyboards of phones change it.
    pub(crate) fn credentials(&self, name: &str) -> Option<(String, String)> {
        let (name, account) = self.accounts.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))?;
        Some((name.clone(), account.password_hash.clone()))
    }

    pub(crate) fn check_new_name(&self, name: &str) -> Result<(), Refusal> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._@+-".contains(&byte);
        let begins_well = name.starts_with(|first: char| first.is_ascii_alphanumeric());
        if !begins_well || name.len() > MAX_NAME_BYTES || !name.bytes().all(is_allowed) {
            return Err(Refusal::invalid(format!(
                "the name {} is not a letter or digit and then up to {} of those or `.`, `_`, `@`, `+` and `-`",
                quote(name),
                MAX_NAME_BYTES - 1
            )));
        }
        if self.credentials(name).is_some() || name.eq_ignore_ascii_case(ADMIN_TOKEN_USER) {
            return Err(Refusal::conflict(format!("the name `{name}` is taken")));
        }
        if self.accounts.len() >= MAX_ACCOUNTS {
            return Err(Refusal::conflict(format!("the cluster has its limit of {MAX_ACCOUNTS} accounts")));
        }
        Ok(())
    }

    /// Invitations to that name end.
    pub(crate) fn create_account(
        &mut self,
        name: &str,
        role: UserRole,
        password_hash: String,
        created_by: &str,
        now: i64,
    ) -> Result<api::Account, Refusal> {
        self.check_new_name(name)?;
        let is_invited = |invited: &String| invited.eq_ignore_ascii_case(name);
        self.revoke_where(|_, pass| {
            pass.kind == Kind::Invitation && pass.name.as_ref().is_some_and(is_invited)
        });
        let created_by = created_by.to_owned();
        let account = Account { role, password_hash, created_at: now, created_by, last_sign_in_at: None };
        self.accounts.insert(name.to_owned(), account);
        self.change(name, |_| {})
    }

    /// What an admin has handed out ends with that role.
    pub(crate) fn set_role(&mut self, name: &str, role: UserRole) -> Result<api::Account, Refusal> {
        let changed = self.change(name, |account| account.role = role)?;
        if role < UserRole::Admin {
            self.revoke_where(|_, pass| {
                pass.owner == name && matches!(pass.kind, Kind::Invitation | Kind::Join)
            });
        }
        Ok(changed)
    }

    /// It signs the account out everywhere but in the caller's own session.
    pub(crate) fn set_password(
        &mut self,
        name: &str,
        hash: String,
        by: &Caller,
    ) -> Result<api::Account, Refusal> {
        let changed = self.change(name, |account| account.password_hash = hash)?;
        self.revoke_where(|digest, pass| {
            pass.owner == name
                && matches!(pass.kind, Kind::Session | Kind::Link)
                && by.digest.as_deref() != Some(digest)
        });
        Ok(changed)
    }

    pub(crate) fn account(&self, name: &str) -> Result<api::Account, Refusal> {
        self.accounts.get(name).map(|account| account.view(name)).ok_or_else(|| missing(name))
    }

    pub(crate) fn delete_account(&mut self, name: &str) -> Result<(), Refusal> {
        self.account(name)?;
        // First, so that no crash leaves passes for a later account of that name.
        self.revoke_where(|_, pass| pass.owner == name);
        self.accounts.remove(name);
        self.store.remove(Shelf::Accounts, name);
        Ok(())
    }

    pub(super) fn note_sign_in(&mut self, name: &str, now: i64) {
        let _ = self.change(name, |account| account.last_sign_in_at = Some(now));
    }

    fn change(&mut self, name: &str, change: impl FnOnce(&mut Account)) -> Result<api::Account, Refusal> {
        let account = self.accounts.get_mut(name).ok_or_else(|| missing(name))?;
        change(account);
        self.store.put(Shelf::Accounts, name, account);
        Ok(account.view(name))
    }
}

impl Account {
    fn view(&self, name: &str) -> api::Account {
        api::Account {
            name: name.to_owned(),
            role: self.role,
            created_at: format_rfc3339(self.created_at),
            created_by: self.created_by.clone(),
            last_sign_in_at: self.last_sign_in_at.map(format_rfc3339),
        }
    }
}

fn missing(name: &str) -> Refusal {
    Refusal::not_found(format!("there is no account {}", quote(name)))
}
