//! `garua tokens` and `garua join-tokens`.

use garua_coordinator::api::{JoinToken, NewJoinToken, NewToken, Token, UserRole};

use super::tables::{time_or, to_the_second};
use super::{Options, Session, failure};
use crate::failure::Failure;
use crate::terminal::table;

#[derive(clap::Subcommand)]
pub(crate) enum TokenCommand {
    /// Manage API tokens
    #[command(subcommand)]
    Tokens(Tokens),
    /// Manage the tokens that admit nodes
    #[command(subcommand)]
    JoinTokens(JoinTokens),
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
    command: TokenCommand,
    open: impl FnOnce(Options) -> Result<Session, Failure>,
) -> Result<(), Failure> {
    match command {
        TokenCommand::Tokens(Tokens::List { options }) => {
            let session = open(options)?;
            session.show(&session.client.tokens().map_err(failure)?[..], tokens)
        }
        TokenCommand::Tokens(Tokens::Create { name, role, lifetime, options }) => {
            let session = open(options)?;
            let made = session.client.create_token(&NewToken { name, role, lifetime }).map_err(failure)?;
            session.show(&made, |it| it.token.clone().unwrap_or_default())
        }
        TokenCommand::Tokens(Tokens::Revoke { id, options }) => {
            let session = open(options)?;
            session.client.revoke_token(&id).map_err(failure)?;
            session.show_revoked("token", &id)
        }
        TokenCommand::JoinTokens(JoinTokens::List { options }) => {
            let session = open(options)?;
            session.show(&session.client.join_tokens().map_err(failure)?[..], join_tokens)
        }
        TokenCommand::JoinTokens(JoinTokens::Create { node, lifetime, options }) => {
            let session = open(options)?;
            let made = session.client.create_join_token(&NewJoinToken { node, lifetime }).map_err(failure)?;
            session.show(&made, |it| it.token.clone().unwrap_or_default())
        }
        TokenCommand::JoinTokens(JoinTokens::Revoke { id, options }) => {
            let session = open(options)?;
            session.client.revoke_join_token(&id).map_err(failure)?;
            session.show_revoked("join token", &id)
        }
    }
}

impl Session {
    pub(super) fn show_revoked(&self, what: &str, id: &str) -> Result<(), Failure> {
        self.show(&serde_json::json!({ "revoked": id }), |_| format!("{what} `{id}` was revoked"))
    }
}

fn tokens(tokens: &[Token]) -> String {
    let row = |it: &Token| {
        let (created, expires) = (to_the_second(&it.created_at), time_or(&it.expires_at, "never"));
        vec![it.id.clone(), it.name.clone(), it.owner.clone(), it.role.to_string(), created, expires]
    };
    match tokens {
        [] => "there are no tokens".into(),
        _ => table(
            &["id", "name", "owner", "role", "created", "expires"],
            &Vec::from_iter(tokens.iter().map(row)),
        ),
    }
}

fn join_tokens(tokens: &[JoinToken]) -> String {
    let row = |it: &JoinToken| {
        let node = it.node.clone().unwrap_or("any".into());
        vec![
            it.id.clone(),
            node,
            it.created_by.clone(),
            time_or(&it.created_at, "-"),
            time_or(&it.expires_at, "never"),
        ]
    };
    match tokens {
        [] => "no token admits nodes".into(),
        _ => table(&["id", "node", "by", "created", "expires"], &Vec::from_iter(tokens.iter().map(row))),
    }
}
