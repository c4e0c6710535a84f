//! The commands for signing in, accounts and the audit log.

use std::io::{BufRead, IsTerminal, Read};
use std::path::PathBuf;

use garua_coordinator::api::{
    AcceptInvitation, Account, AccountChange, AuditEntry, ChangePassword, NewAccount, NewSignInLink,
    NewToken, SignIn, UserRole,
};
use garua_coordinator::client::Client;
use serde_json::json;

use super::tables::{listing, time_or, to_the_second};
use super::{Options, Page, Session, refuse_unless_plain};
use crate::failure::Failure;
use crate::settings::Settings;

/// Well over the longest password.
const MAX_LINE_BYTES: u64 = 4096;

#[derive(clap::Subcommand)]
pub(crate) enum AccountCommand {
    /// Print a link that opens the console, signed in
    Console {
        /// How long the link lasts [default: 10m]
        #[arg(long, value_name = "DURATION")]
        lifetime: Option<String>,
        #[command(flatten)]
        options: Options,
    },
    /// Trade a name and password for an API token
    Login(Login),
    /// Show whom the token stands for
    Whoami {
        #[command(flatten)]
        options: Options,
    },
    /// Change your own password
    Password {
        #[command(flatten)]
        options: Options,
    },
    /// Manage accounts. Passwords are asked for, or read as lines of standard input
    #[command(subcommand)]
    Accounts(Accounts),
    /// Show who asked for what. All but admins see only their own
    Audit {
        /// Only this user's
        #[arg(long)]
        user: Option<String>,
        #[command(flatten)]
        page: Page,
        #[command(flatten)]
        options: Options,
    },
}

#[derive(clap::Args)]
pub(crate) struct Login {
    /// The account's name
    #[arg(required_unless_present = "invitation")]
    name: Option<String>,
    /// Make the account first, with an invitation's link or code
    #[arg(long, value_name = "CODE", conflicts_with = "name")]
    invitation: Option<String>,
    /// Write the token to this file, for --token-file, and not to standard output
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// How long the token lasts
    #[arg(long, value_name = "DURATION", default_value = "30d")]
    lifetime: String,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Subcommand)]
pub(crate) enum Accounts {
    /// Show the accounts
    List {
        #[command(flatten)]
        options: Options,
    },
    /// Make an account
    Create {
        name: String,
        /// viewer, operator or admin
        #[arg(long)]
        role: UserRole,
        #[command(flatten)]
        options: Options,
    },
    /// Give an account another role or password
    Change {
        name: String,
        /// viewer, operator or admin
        #[arg(long, required_unless_present = "password")]
        role: Option<UserRole>,
        /// Set a new password, which ends its sessions
        #[arg(long)]
        password: bool,
        #[command(flatten)]
        options: Options,
    },
    /// Remove an account, with its sessions and tokens
    Delete {
        name: String,
        #[command(flatten)]
        options: Options,
    },
}

pub(super) fn run(
    command: AccountCommand,
    open: impl FnOnce(Options) -> Result<Session, Failure>,
    config: &Settings,
) -> Result<(), Failure> {
    match command {
        AccountCommand::Console { lifetime, options } => {
            let session = open(options)?;
            let url = session.client.sign_in_link(&NewSignInLink { lifetime, uses: None })?;
            session.show(&json!({ "url": url }), |_| url.clone())
        }
        AccountCommand::Login(arguments) => log_in(arguments, config),
        AccountCommand::Whoami { options } => {
            let session = open(options)?;
            session.show(&session.client.me()?, |me| format!("{} ({})", me.name, me.role))
        }
        AccountCommand::Password { options } => {
            let session = open(options)?;
            let change =
                ChangePassword { current: read_password("Current password")?, new: read_new_password()? };
            session.client.change_password(&change)?;
            session.show(&json!({ "changed": true }), |_| "the password is changed".into())
        }
        AccountCommand::Accounts(command) => manage_accounts(command, open),

        AccountCommand::Audit { user, page, options } => {
            let session = open(options)?;
            session.show(&session.client.audit(user.as_deref(), page.into())?[..], audit)
        }
    }
}

fn log_in(
    Login { name, invitation, save, lifetime, options }: Login,
    config: &Settings,
) -> Result<(), Failure> {
    save.iter().try_for_each(|file| refuse_unless_plain(file, "the token"))?;
    let stranger = options.connection.client_without_token(config)?;
    let signed_in = match invitation.as_deref().and_then(|link| link.rsplit('/').next()) {
        Some(code) => stranger
            .accept_invitation(&AcceptInvitation { code: code.into(), password: read_new_password()? }),
        None => {
            stranger.sign_in(&SignIn { name: name.unwrap_or_default(), password: read_password("Password")? })
        }
    };
    let session = Session { client: signed_in?, json: options.json };
    let made = session.client.create_token(&NewToken {
        name: "garua login".into(),
        role: None,
        lifetime: Some(lifetime),
    });
    // One that is left open ends by itself.
    let _ = session.client.sign_out();
    let mut token = made?;
    let Some(file) = save else { return session.show(&token, |it| it.token.clone().unwrap_or_default()) };
    garua_transport::write_private(&file, token.token.take().unwrap_or_default() + "\n")
        .map_err(|error| Failure::running(format!("cannot write {}: {error}", file.display())))?;
    session.show(&token, |it| {
        format!("{} holds a token of `{}` ({}); give it as --token-file", file.display(), it.owner, it.role)
    })
}

fn manage_accounts(
    command: Accounts,
    open: impl FnOnce(Options) -> Result<Session, Failure>,
) -> Result<(), Failure> {
    let row = |account: &Account| accounts(std::slice::from_ref(account));
    match command {
        Accounts::List { options } => open(options)?.list(Client::accounts, accounts),
        Accounts::Create { name, role, options } => {
            let (session, password) = (open(options)?, read_new_password()?);
            session.show(&session.client.create_account(&NewAccount { name, role, password })?, row)
        }
        Accounts::Change { name, role, password, options } => {
            let (session, password) = (open(options)?, password.then(read_new_password).transpose()?);
            session.show(&session.client.change_account(&name, &AccountChange { role, password })?, row)
        }
        Accounts::Delete { name, options } => open(options)?.delete("account", &name, Client::delete_account),
    }
}

/// Never from a flag, which other users and the shell's history would see.
fn read_password(prompt: &str) -> Result<String, Failure> {
    let (terminal, mut line) = (console::Term::stderr(), String::new());
    let read = match std::io::stdin().is_terminal() && terminal.is_term() {
        true => terminal.write_str(&format!("{prompt}: ")).and_then(|()| terminal.read_secure_line()),
        false => std::io::stdin().lock().take(MAX_LINE_BYTES).read_line(&mut line).map(|_| line),
    };
    let read = read.map_err(|error| Failure::usage(format!("cannot read the password: {error}")))?;
    match read.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
        "" => Err(Failure::usage("the password is missing; type it, or give it as a line of standard input")),
        password => Ok(password.to_owned()),
    }
}

fn read_new_password() -> Result<String, Failure> {
    let password = read_password("New password")?;
    match std::io::stdin().is_terminal() && read_password("Once more")? != password {
        true => Err(Failure::usage("the two passwords differ")),
        false => Ok(password),
    }
}

fn accounts(accounts: &[Account]) -> String {
    let row = |it: &Account| {
        let (created, last) = (to_the_second(&it.created_at), time_or(&it.last_sign_in_at, "never"));
        vec![it.name.clone(), it.role.to_string(), created, it.created_by.clone(), last]
    };
    listing(
        "there are no accounts; `garua accounts create` makes one",
        &["name", "role", "created", "by", "signed in"],
        accounts,
        row,
    )
}

fn audit(entries: &[AuditEntry]) -> String {
    let row = |it: &AuditEntry| {
        let (request, status) =
            (format!("{} {}", it.method, it.path), it.status.map_or("-".into(), |it| it.to_string()));
        let detail =
            it.detail.clone().or(it.operation.map(|id| format!("operation {id}"))).unwrap_or_default();
        vec![
            it.id.to_string(),
            to_the_second(&it.time),
            it.user.clone(),
            it.address.clone(),
            request,
            status,
            detail,
        ]
    };
    listing(
        "the audit log has no such entries",
        &["id", "time", "user", "from", "request", "status", "detail"],
        entries,
        row,
    )
}
