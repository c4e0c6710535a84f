//! Finding the coordinator's address, token and certificate.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use garua_coordinator::client::Client;
use garua_transport::JoinToken;

use crate::failure::Failure;
use crate::plan_file;
use crate::settings::Settings;

#[derive(clap::Args)]
#[command(next_help_heading = "Reaching the coordinator")]
pub(super) struct Connection {
    /// A coordinator's or testbed's folder, which holds api.url, admin.token and ca.pem
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
    /// The address of the REST API, or those of several coordinators
    #[arg(long, value_name = "URL")]
    api: Vec<String>,
    /// A file with an API token or the coordinator's admin.token; or put the token itself in GARUA_TOKEN
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// A copy of the coordinator's ca.pem, for an https address
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

/// Where a setting was given. Several settings can stand for one value, and the earliest origin wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    Flag,
    Variable,
    ConfigFile,
}

#[derive(Clone)]
enum Given {
    Text(String),
    File(PathBuf),
}

impl Connection {
    pub(super) fn is_named(&self, settings: &Settings) -> Result<bool, Failure> {
        let dir = settings.pick(self.dir.clone(), "dir")?;
        Ok(dir.is_some() || !settings.pick_all(self.api.clone(), "api")?.is_empty())
    }

    pub(super) fn client(self, settings: &Settings) -> Result<Client, Failure> {
        self.connect(settings, true)
    }

    /// For signing in.
    pub(super) fn client_without_token(self, settings: &Settings) -> Result<Client, Failure> {
        self.connect(settings, false)
    }

    fn connect(self, settings: &Settings, needs_token: bool) -> Result<Client, Failure> {
        let dir = pick(settings, self.dir, "dir")?;
        let in_dir = |name: &str| dir.as_ref().map(|(origin, dir)| (*origin, Given::File(dir.join(name))));
        let token = pick(settings, None, "token")?.map(|(at, text)| (at, Given::Text(text)));
        let api_origin = origin(!self.api.is_empty(), "api");
        let apis = Some(settings.pick_all(self.api, "api")?).filter(|all| !all.is_empty());
        let apis = apis.map(|all| (api_origin, Given::Text(all.join(","))));
        let file =
            |flag, key| pick(settings, flag, key).map(|it| it.map(|(at, path)| (at, Given::File(path))));

        let api = read_first([apis, in_dir("api.url")])?.ok_or_else(|| {
            Failure::usage(
                "no coordinator is named; give --dir with its data folder, or --api and --token-file",
            )
        })?;
        let token = match needs_token {
            true => read_first([token, file(self.token_file, "token_file")?, in_dir("admin.token")])?.ok_or_else(|| {
                Failure::usage("the token is missing; give --token-file, or set GARUA_TOKEN. `garua login` makes one")
            })?,
            false => String::new(),
        };
        if token.parse::<JoinToken>().is_ok() {
            return Err(Failure::usage(
                "that is the join token, which admits nodes; the API takes admin.token",
            ));
        }
        let urls: Vec<String> = api.split(',').map(|api| url_of(api.trim())).collect();
        let ca =
            match urls.iter().any(|url| url.starts_with("https:")) {
                true => Some(read_first([file(self.ca_file, "ca_file")?, in_dir("ca.pem")])?.ok_or_else(
                    || Failure::usage("an https address needs --ca-file, a copy of the coordinator's ca.pem"),
                )?),
                false => None,
            };
        Client::new(&urls.join(","), &token, ca.as_deref()).map_err(Failure::usage)
    }
}

fn pick<T: std::str::FromStr<Err: std::fmt::Display>>(
    settings: &Settings,
    flag: Option<T>,
    key: &str,
) -> Result<Option<(Origin, T)>, Failure> {
    let origin = origin(flag.is_some(), key);
    Ok(settings.pick(flag, key)?.map(|value| (origin, value)))
}

fn origin(has_flag: bool, key: &str) -> Origin {
    match std::env::var_os(format!("GARUA_{}", key.to_uppercase())) {
        _ if has_flag => Origin::Flag,
        Some(value) if !value.is_empty() => Origin::Variable,
        _ => Origin::ConfigFile,
    }
}

/// Of those with the earliest origin, the first.
fn read_first<const N: usize>(choices: [Option<(Origin, Given)>; N]) -> Result<Option<String>, Failure> {
    match choices.into_iter().flatten().min_by_key(|(origin, _)| *origin) {
        None => Ok(None),
        Some((_, Given::Text(text))) => Ok(Some(text)),
        Some((_, Given::File(path))) => read(&path).map(Some),
    }
}

fn read(path: &Path) -> Result<String, Failure> {
    Ok(String::from_utf8_lossy(&plan_file::read_bounded(path)?).trim().to_owned())
}

/// The coordinator's own `--api HOST:PORT` will do too, so that one config file serves both.
fn url_of(api: &str) -> String {
    match api.parse::<SocketAddr>() {
        _ if api.contains("://") => api.to_owned(),
        Ok(address) if address.ip().is_unspecified() => format!("https://localhost:{}", address.port()),
        Ok(address) if address.ip().is_loopback() => format!("http://{api}"),
        _ if api.starts_with("localhost:") => format!("http://{api}"),
        _ => format!("https://{api}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_address_gets_the_scheme_that_the_coordinator_serves_there() {
        let urls = ["127.0.0.1:1", "localhost:1", "0.0.0.0:1", "hub:1", "http://hub:1"].map(url_of);
        let expected = [
            "http://127.0.0.1:1",
            "http://localhost:1",
            "https://localhost:1",
            "https://hub:1",
            "http://hub:1",
        ];
        assert_eq!(urls, expected);
    }
}
