//! What a stage shows to a server.

use garua_plan::form::{Key, Kind, optional};
use garua_plan::{PlanError, Settings};
use garua_stage::{Facts, Host, Secret};

use crate::{Fault, Tls};

/// Of every stage that is a client.
pub const LOGIN_KEYS: &[Key] = &[
    optional("user", Kind::Text, "\"garua\"", "The name to log in with."),
    optional("password", Kind::Secret, "{ env = \"PASSWORD\" }", "The user's password."),
    crate::tls::TLS,
];

/// The keys `user`, `password` and `tls`.
#[derive(Clone)]
pub struct Credentials {
    pub user: Option<String>,
    pub password: Option<Secret>,
    pub tls: Option<Tls>,
}

impl Credentials {
    pub fn read(settings: &Settings) -> Result<Self, PlanError> {
        Ok(Self {
            user: settings.get("user")?,
            password: settings.get("password")?,
            tls: Tls::read(settings)?,
        })
    }

    pub fn password(&self, host: &Host) -> Result<Option<String>, Fault> {
        self.password.as_ref().map(|secret| secret.resolve(host).map_err(Fault::refusal)).transpose()
    }
}

/// Refuses a machine that lacks one of the stage's secrets or certificates.
pub fn inspect_credentials(settings: &Settings, host: &Host) -> Result<Facts, PlanError> {
    for key in ["password", "token"] {
        let secret = settings.get::<Secret>(key)?.map(|secret| secret.resolve(host));
        secret.transpose().map_err(|cause| settings.error_at(key, cause))?;
    }
    let usable = Tls::read(settings)?.map(|tls| match settings.has("listen") {
        true => tls.server(host).map(drop),
        false => tls.client(host).map(drop),
    });
    usable.transpose().map_err(|cause| settings.error_at("tls", cause))?;
    Ok(Facts::default())
}
