//! `garua invitations`, `tokens` and `join-tokens`: secrets that are shown once, and can be revoked.

use garua_coordinator::api::{Invitation, JoinToken, NewInvitation, NewJoinToken, NewToken, Token, UserRole};
use garua_coordinator::client::Client;

use super::tables::{NOTHING, listing, time_or, to_the_second};
use super::{Options, Removal, Session};
use crate::failure::Failure;

#[derive(clap::Subcommand)]
pub(crate) enum PassCommand {
    /// Invite somebody to make an account
    #[command(subcommand)]
    Invitations(Invitations),
    /// Manage API tokens
    #[command(subcommand)]
    Tokens(Tokens),
    /// Manage the tokens that admit nodes
    #[command(subcommand)]
    JoinTokens(JoinTokens),
}

#[derive(clap::Subcommand)]
pub(crate) enum Invitations {
    /// Show those that are open
    List {
        #[command(flatten)]
        options: Options,
    },
    /// Print a link at which the account's owner chooses a password
    Create {
        name: String,
        /// viewer, operator or admin
        #[arg(long)]
        role: UserRole,
        /// How long the link lasts [default: 7d]
        #[arg(long, value_name = "DURATION")]
        lifetime: Option<String>,
        #[command(flatten)]
        options: Options,
    },
    /// Withdraw one
    Revoke {
        id: String,
        #[command(flatten)]
        options: Options,
    },
}

#[derive(clap::Subcommand)]
pub(crate) enum Tokens {
    /// Show your own; an admin sees everybody's
    List {
        #[command(flatten)]
        options: Options,
    },
    /// Print a new token that acts as you. It is shown only this once
    Create {
        /// What it is for
        name: String,
        /// viewer, operator or admin [default: your own]
        #[arg(long)]
        role: Option<UserRole>,
        /// How long it lasts [default: until it is revoked]
        #[arg(long, value_name = "DURATION")]
        lifetime: Option<String>,
        #[command(flatten)]
        options: Options,
    },
    /// Revoke one, and all that was handed out with it
    Revoke {
        id: String,
        #[command(flatten)]
        options: Options,
    },
}

#[derive(clap::Subcommand)]
pub(crate) enum JoinTokens {
    /// Show those that are good
    List {
        #[command(flatten)]
        options: Options,
    },
    /// Print a new token, for a node's --token-file. It is shown only this once
    Create {
        /// Admit only a node of this name, which may then replace one that is down
        #[arg(long, value_name = "NAME")]
        node: Option<String>,
        /// How long it lasts [default: 24h]
        #[arg(long, value_name = "DURATION")]
        lifetime: Option<String>,
        #[command(flatten)]
        options: Options,
    },
    /// Revoke one. The nodes that it has admitted stay
    Revoke {
        /// As the list shows it; `join.token` is the one in the coordinator's folder
        id: String,
        #[command(flatten)]
        options: Options,
    },
}

pub(super) fn run(
    command: PassCommand,
    open: impl FnOnce(Options) -> Result<Session, Failure>,
) -> Result<(), Failure> {
    match command {
        PassCommand::Invitations(Invitations::List { options }) => {
            open(options)?.list(Client::invitations, invitations)
        }
        PassCommand::Invitations(Invitations::Create { name, role, lifetime, options }) => {
            let session = open(options)?;
            let made = session.client.invite(&NewInvitation { name, role, lifetime })?;
            session.show(&made, |it| {
                format!("{}/#/invitation/{}", session.client.url(), it.code.as_deref().unwrap_or_default())
            })
        }
        PassCommand::Invitations(Invitations::Revoke { id, options }) => {
            open(options)?.revoke("invitation", &id, Client::revoke_invitation)
        }
        PassCommand::Tokens(Tokens::List { options }) => open(options)?.list(Client::tokens, tokens),
        PassCommand::Tokens(Tokens::Create { name, role, lifetime, options }) => {
            let session = open(options)?;
            let made = session.client.create_token(&NewToken { name, role, lifetime })?;
            session.show(&made, |it| it.token.clone().unwrap_or_default())
        }
        PassCommand::Tokens(Tokens::Revoke { id, options }) => {
            open(options)?.revoke("token", &id, Client::revoke_token)
        }
        PassCommand::JoinTokens(JoinTokens::List { options }) => {
            open(options)?.list(Client::join_tokens, join_tokens)
        }
        PassCommand::JoinTokens(JoinTokens::Create { node, lifetime, options }) => {
            let session = open(options)?;
            let made = session.client.create_join_token(&NewJoinToken { node, lifetime })?;
            session.show(&made, |it| it.token.clone().unwrap_or_default())
        }
        PassCommand::JoinTokens(JoinTokens::Revoke { id, options }) => {
            open(options)?.revoke("join token", &id, Client::revoke_join_token)
        }
    }
}

impl Session {
    fn revoke(&self, what: &str, id: &str, revoke: Removal) -> Result<(), Failure> {
        revoke(&self.client, id)?;
        self.show(&serde_json::json!({ "revoked": id }), |_| format!("{what} `{id}` was revoked"))
    }
}

fn invitations(invitations: &[Invitation]) -> String {
    listing("no invitation is open", &["id", "name", "role", "by", "expires"], invitations, |it| {
        let expires = time_or(&it.expires_at, "never");
        vec![it.id.clone(), it.name.clone(), it.role.to_string(), it.created_by.clone(), expires]
    })
}

fn tokens(tokens: &[Token]) -> String {
    listing("there are no tokens", &["id", "name", "owner", "role", "created", "expires"], tokens, |it| {
        let (created, expires) = (to_the_second(&it.created_at), time_or(&it.expires_at, "never"));
        vec![it.id.clone(), it.name.clone(), it.owner.clone(), it.role.to_string(), created, expires]
    })
}

fn join_tokens(tokens: &[JoinToken]) -> String {
    listing("no token admits nodes", &["id", "node", "by", "created", "expires"], tokens, |it| {
        let (created, expires) = (time_or(&it.created_at, NOTHING), time_or(&it.expires_at, "never"));
        vec![it.id.clone(), it.node.clone().unwrap_or("any".into()), it.created_by.clone(), created, expires]
    })
}
