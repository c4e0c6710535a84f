//! The line of text that admits a node to a cluster.

use std::{fmt, str::FromStr};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use crate::{TransportError, secret::SECRET_CHARS, tls};

const PREFIX: &str = "garua1.";

/// The join secret, and the CA certificate by which a node knows whom to tell it to.
#[derive(Clone, PartialEq, Eq)]
pub struct JoinToken {
    pub(crate) secret: String,
    pub(crate) ca: Vec<u8>,
}

impl fmt::Display for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}.{}", self.secret, BASE64_URL_SAFE_NO_PAD.encode(&self.ca))
    }
}

impl fmt::Debug for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinToken").finish_non_exhaustive()
    }
}

impl FromStr for JoinToken {
    type Err = TransportError;

    fn from_str(text: &str) -> Result<Self, TransportError> {
        let text: String = text.chars().filter(|&c| !c.is_whitespace() && c != '\u{feff}').collect();
        if text.is_empty() {
            return Err(TransportError::Token("it is empty"));
        }
        let version = text.strip_prefix("garua").and_then(|rest| rest.split_once('.')?.0.parse().ok());
        if let Some(newer @ 2..) = version {
            return Err(TransportError::TokenVersion(newer));
        }
        let rest =
            text.strip_prefix(PREFIX).ok_or(TransportError::Token("it does not begin with 'garua1.'"))?;
        let damaged = || TransportError::Token("it is cut short or damaged");
        let (secret, ca) =
            rest.split_once('.').filter(|(s, _)| s.len() == SECRET_CHARS).ok_or_else(damaged)?;
        let ca = BASE64_URL_SAFE_NO_PAD.decode(ca).map_err(|_| damaged())?;
        tls::roots(&ca).map_err(|_| damaged())?;
        Ok(Self { secret: secret.into(), ca })
    }
}
