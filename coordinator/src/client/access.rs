//! The calls for accounts, tokens and the audit log.

use serde::Serialize;
use ureq::http::{HeaderName, HeaderValue, Method, header};

use super::{Client, ClientError, escape, log_query};
use crate::api::{
    AcceptInvitation, Account, AccountChange, AuditEntry, ChangePassword, Invitation, JoinToken, LogQuery,
    Me, NewAccount, NewInvitation, NewJoinToken, NewSignInLink, NewToken, SignIn, SignInLink, Token,
};

impl Client {
    /// A client that has a session, in place of this one's token.
    pub fn sign_in(&self, request: &SignIn) -> Result<Self, ClientError> {
        self.open_session("/auth/sign-in", request)
    }

    /// Likewise.
    pub fn accept_invitation(&self, request: &AcceptInvitation) -> Result<Self, ClientError> {
        self.open_session("/auth/invitation", request)
    }

    fn open_session(&self, path: &str, request: &impl Serialize) -> Result<Self, ClientError> {
        let answer = self.send_json(Method::POST, path, request)?;
        let me: Me = self.parse(answer.body())?;
        let cookie =
            answer.headers().get(header::SET_COOKIE).and_then(|it| it.to_str().ok()?.split(';').next());
        let mut session = Self { headers: Default::default(), ..self.clone() };
        let csrf = (HeaderName::from_static("x-csrf-token"), me.csrf_token.as_deref());
        for (name, value) in [(header::COOKIE, cookie), csrf] {
            session
                .headers
                .extend(value.and_then(|it| HeaderValue::from_str(it).ok()).map(|value| (name, value)));
        }
        Ok(session)
    }

    pub fn sign_out(&self) -> Result<(), ClientError> {
        self.remove("/v1/me/session")
    }

    pub fn me(&self) -> Result<Me, ClientError> {
        self.get("/v1/me")
    }

    pub fn change_password(&self, request: &ChangePassword) -> Result<(), ClientError> {
        self.send_json(Method::PUT, "/v1/me/password", request).map(drop)
    }

    /// The URL at which the console opens signed in as the caller.
    pub fn sign_in_link(&self, request: &NewSignInLink) -> Result<String, ClientError> {
        let link: SignInLink = self.post("/v1/sign-in-links", request)?;
        Ok(format!("{}/#/link/{}", self.url(), link.code))
    }

    pub fn accounts(&self) -> Result<Vec<Account>, ClientError> {
        self.get_all("/v1/accounts")
    }

    pub fn create_account(&self, request: &NewAccount) -> Result<Account, ClientError> {
        self.post("/v1/accounts", request)
    }

    pub fn change_account(&self, name: &str, change: &AccountChange) -> Result<Account, ClientError> {
        self.parse(self.send_json(Method::PATCH, &format!("/v1/accounts/{}", escape(name)), change)?.body())
    }

    pub fn delete_account(&self, name: &str) -> Result<(), ClientError> {
        self.remove(&format!("/v1/accounts/{}", escape(name)))
    }

    pub fn invitations(&self) -> Result<Vec<Invitation>, ClientError> {
        self.get_all("/v1/invitations")
    }

    pub fn invite(&self, request: &NewInvitation) -> Result<Invitation, ClientError> {
        self.post("/v1/invitations", request)
    }

    pub fn revoke_invitation(&self, id: &str) -> Result<(), ClientError> {
        self.remove(&format!("/v1/invitations/{}", escape(id)))
    }

    pub fn tokens(&self) -> Result<Vec<Token>, ClientError> {
        self.get_all("/v1/tokens")
    }

    pub fn create_token(&self, request: &NewToken) -> Result<Token, ClientError> {
        self.post("/v1/tokens", request)
    }

    pub fn revoke_token(&self, id: &str) -> Result<(), ClientError> {
        self.remove(&format!("/v1/tokens/{}", escape(id)))
    }

    pub fn join_tokens(&self) -> Result<Vec<JoinToken>, ClientError> {
        self.get_all("/v1/join-tokens")
    }

    pub fn create_join_token(&self, request: &NewJoinToken) -> Result<JoinToken, ClientError> {
        self.post("/v1/join-tokens", request)
    }

    pub fn revoke_join_token(&self, id: &str) -> Result<(), ClientError> {
        self.remove(&format!("/v1/join-tokens/{}", escape(id)))
    }

    /// Oldest first.
    pub fn audit(&self, user: Option<&str>, page: LogQuery) -> Result<Vec<AuditEntry>, ClientError> {
        self.get(&format!("/v1/audit?{}", log_query(("user", user), page)))
    }
}
