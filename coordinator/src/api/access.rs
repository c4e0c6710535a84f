//! Accounts, the secrets that stand for them, and the audit log.
//!
//! A `lifetime` is a duration such as `10m`, `24h` or `90d`.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

words! {
    /// Each may do all that the one before may.
    UserRole {
        /// Sees the cluster, its plans and their records.
        Viewer = "viewer",
        /// Also runs and changes plans, and drains nodes.
        Operator = "operator",
        /// Also decides who and what belongs to the cluster.
        Admin = "admin",
    }
}

words! {
    /// What a request was made with.
    Via {
        AdminToken = "admin-token",
        Token = "token",
        Session = "session",
    }
}

/// Who is calling.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Me {
    /// An account's, or `admin.token`.
    pub name: String,
    pub role: UserRole,
    pub via: Via,
    pub has_account: bool,
    /// For a session: what to send as `X-CSRF-Token` with each request that is not a `GET`.
    pub csrf_token: Option<String>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SignIn {
    pub name: String,
    pub password: String,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UseLink {
    pub code: String,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AcceptInvitation {
    pub code: String,
    #[schema(min_length = 10, max_length = 256)]
    pub password: String,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ChangePassword {
    pub current: String,
    #[schema(min_length = 10, max_length = 256)]
    pub new: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Account {
    pub name: String,
    pub role: UserRole,
    pub created_at: String,
    pub created_by: String,
    pub last_sign_in_at: Option<String>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewAccount {
    #[schema(pattern = "^[A-Za-z0-9][A-Za-z0-9._@+-]{0,63}$")]
    pub name: String,
    pub role: UserRole,
    #[schema(min_length = 10, max_length = 256)]
    pub password: String,
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AccountChange {
    pub role: Option<UserRole>,
    #[schema(min_length = 10, max_length = 256)]
    pub password: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Invitation {
    pub id: String,
    /// Of the account that it makes.
    pub name: String,
    pub role: UserRole,
    pub created_by: String,
    pub created_at: String,
    pub expires_at: Option<String>,
    /// Only in the answer that makes it. The console takes it at `/#/invitation/CODE`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewInvitation {
    #[schema(pattern = "^[A-Za-z0-9][A-Za-z0-9._@+-]{0,63}$")]
    pub name: String,
    pub role: UserRole,
    /// `7d` by default.
    #[schema(pattern = "^[1-9][0-9]{0,3}[smhd]$")]
    pub lifetime: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub id: String,
    pub name: String,
    pub owner: String,
    /// It never has more than its owner has.
    pub role: UserRole,
    pub created_at: String,
    pub expires_at: Option<String>,
    /// Only in the answer that makes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    /// What it is for.
    #[schema(min_length = 1, max_length = 100)]
    pub name: String,
    /// The caller's by default.
    pub role: Option<UserRole>,
    /// Without one it lasts until it is revoked.
    #[schema(pattern = "^[1-9][0-9]{0,3}[smhd]$")]
    pub lifetime: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct JoinToken {
    /// `join.token` for the one in the coordinator's folder.
    pub id: String,
    /// The only name that it admits.
    pub node: Option<String>,
    pub created_by: String,
    pub created_at: Option<String>,
    pub expires_at: Option<String>,
    /// Only in the answer that makes it. It is what `--token-file` holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewJoinToken {
    /// `24h` by default.
    #[schema(pattern = "^[1-9][0-9]{0,3}[smhd]$")]
    pub lifetime: Option<String>,
    /// The only name that it is to admit. Only such a token can replace a node.
    #[schema(pattern = "^[A-Za-z0-9._-]{1,63}$")]
    pub node: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SignInLink {
    /// The console takes it at `/#/link/CODE`.
    pub code: String,
    pub expires_at: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSignInLink {
    /// `10m` by default.
    #[schema(pattern = "^[1-9][0-9]{0,3}[smhd]$")]
    pub lifetime: Option<String>,
    /// 1 by default.
    #[schema(minimum = 1, maximum = 1000)]
    pub uses: Option<u32>,
}

/// A request that changes something or takes secrets out, whether or not it was granted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    pub id: u64,
    pub time: String,
    /// `?` for a failed sign-in under a name that no account has.
    pub user: String,
    pub via: Via,
    /// The name of the API token.
    pub token: Option<String>,
    /// The caller's IP address.
    pub address: String,
    /// The route's `operationId`, with `-` for `_`.
    pub action: String,
    pub method: String,
    pub path: String,
    /// Null if the caller left before the answer. The request may have taken effect all the same.
    pub status: Option<u16>,
    pub plan: Option<String>,
    pub operation: Option<u64>,
    /// What was made, or why the request was refused.
    pub detail: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    /// Only this user's. All but admins see only their own.
    pub user: Option<String>,
}
