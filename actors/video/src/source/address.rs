//! Where a live camera is, and what ffmpeg is told to reach it.

use std::ffi::OsString;
use std::time::Duration;

use garua_plan::{PlanError, Settings};
use garua_record::time::{HOUR, MILLISECOND};
use garua_stage::{Host, Secret};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const MAX_URL_BYTES: usize = 2048;

/// A password in a `url` may have escapes already.
const ESCAPED_IF_WRITTEN: &AsciiSet = &NON_ALPHANUMERIC.remove(b'%');
/// What a camera's web server may send. No playlists, since those could name anything.
const WEB_FORMATS: &str = "mpjpeg,mjpeg,jpeg_pipe,mpegts,flv,matroska,mov,h264,hevc";

#[derive(Clone)]
pub(super) struct Address {
    place: Place,
    /// For a frame.
    pub(super) patience: Duration,
}

#[derive(Clone)]
enum Place {
    Device(String),
    Network(Url),
}

#[derive(Clone)]
struct Url {
    scheme: String,
    user: Option<String>,
    password: Option<Password>,
    /// With the port.
    host: String,
    rest: String,
}

#[derive(Clone)]
enum Password {
    Written(String),
    Named(Secret),
}

/// What one try at connecting uses.
pub(super) struct Connection {
    pub(super) arguments: Vec<OsString>,
    /// The longest first.
    secrets: Vec<String>,
}

impl Address {
    /// `None` for a recording.
    pub(super) fn read(settings: &Settings) -> Result<Option<Self>, PlanError> {
        let (key, setting) = settings.one_of(&["path", "url"])?;
        let text: String = setting.read()?;
        let place = match key {
            "url" => Some(Place::Network(Url::read(&text, settings)?)),
            _ if text.contains("://") => {
                return Err(setting.error("it is a URL").with_fix("call the key `url`"));
            }
            _ => ["/dev/video", "/dev/v4l/"]
                .iter()
                .any(|start| text.starts_with(start))
                .then_some(Place::Device(text)),
        };
        if key == "path" && settings.has("password") || place.is_none() && settings.has("timeout") {
            return Err(settings
                .error("`password` is only for a `url`, and `timeout` for a live camera")
                .with_fix("remove it"));
        }
        let timeout = settings.duration_within("timeout", 100 * MILLISECOND..=HOUR)?;
        Ok(place
            .map(|place| Self { place, patience: timeout.map_or(Duration::from_secs(10), Duration::from) }))
    }

    pub(super) fn is_device(&self) -> bool {
        matches!(self.place, Place::Device(_))
    }

    /// It has no secret: some cameras take theirs in the path.
    pub(super) fn label(&self) -> String {
        match &self.place {
            Place::Device(path) => path.clone(),
            Place::Network(Url { scheme, host, .. }) => format!("{scheme}://{host}"),
        }
    }

    /// A password's file is read anew each time.
    pub(super) fn resolve(&self, host: &Host) -> Result<Connection, String> {
        let (options, input, secrets): (&[&str], OsString, _) = match &self.place {
            Place::Device(path) => (&["-f", "v4l2"], host.resolve(path)?.into(), Vec::new()),
            Place::Network(url) => {
                let password = url.password.as_ref().map(|password| password.escaped(host)).transpose()?;
                let login = match (&url.user, &password) {
                    (Some(user), Some(password)) => format!("{user}:{password}@"),
                    (user, _) => user.as_ref().map(|user| format!("{user}@")).unwrap_or_default(),
                };
                let options: &[&str] = match url.scheme.starts_with("rtsp") {
                    true => &["-rtsp_transport", "tcp", "-allowed_media_types", "video"],
                    false => &["-protocol_whitelist", "http,https,tcp,tls", "-format_whitelist", WEB_FORMATS],
                };
                let whole = format!("{}://{login}{}{}", url.scheme, url.host, url.rest);
                let secrets =
                    [whole.clone(), url.rest.clone()].into_iter().filter(|it| it.len() > 1).chain(password);
                (options, whole.into(), secrets.collect())
            }
        };
        let options = options.iter().chain(&["-analyzeduration", "500000", "-i"]).map(OsString::from);
        Ok(Connection { arguments: options.chain([input]).collect(), secrets })
    }
}

impl Connection {
    /// What ffmpeg has said, without the address and the password.
    pub(super) fn conceal(&self, words: &str) -> String {
        let words =
            self.secrets.first().map_or(words.to_owned(), |url| words.replace(&format!("{url}: "), ""));
        let secrets = self.secrets.iter().filter(|secret| !secret.is_empty());
        garua_record::hide_passwords(&secrets.fold(words, |words, secret| words.replace(secret, "***")))
    }
}

impl Url {
    /// No error repeats any of it.
    fn read(text: &str, settings: &Settings) -> Result<Self, PlanError> {
        let wrong = |cause: &str, fix: &str| settings.error_at("url", cause).with_fix(fix);
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        if !["rtsp", "rtsps", "http", "https"].contains(&scheme.as_str()) {
            return Err(wrong(
                "its scheme is not rtsp, rtsps, http or https",
                "for a file or a device, use `path`",
            ));
        }
        if text.len() > MAX_URL_BYTES || text.contains(|it: char| it.is_whitespace() || it.is_control()) {
            return Err(wrong(
                &format!("it has a space or over {MAX_URL_BYTES} bytes"),
                "write a space as %20",
            ));
        }
        // People paste passwords with `@`, `/` and `#` in them.
        let (login, place) =
            rest.rsplit_once('@').map_or((None, rest), |(login, place)| (Some(login), place));
        let (host, rest) = place.split_at(place.find(['/', '?', '#']).unwrap_or(place.len()));
        let (user, written) =
            login.map(|login| login.split_once(':').map_or((login, None), |(a, b)| (a, Some(b)))).unzip();
        // In `HOST:80/cgi?pwd=a@b`, what follows the @ is no host.
        let is_port_and_path =
            |text: &str| text.split_once(['/', '?']).is_some_and(|(port, _)| port.parse::<u16>().is_ok());
        let is_misread = user.is_some_and(|user| user.contains(['/', '?']))
            || written.flatten().is_some_and(is_port_and_path);
        let port =
            host.rsplit(']').next().and_then(|end| end.split_once(':')).map(|(_, port)| port.parse::<u16>());
        if host.is_empty() || port.is_some_and(|port| port.is_err()) || is_misread {
            return Err(wrong(
                "it has no valid host and port",
                "write it like rtsp://USER@HOST:554/PATH, with %40 for an @ in the path",
            ));
        }
        let password = match (settings.setting("password"), written.flatten()) {
            (None, written) => written.map(|written| Password::Written(written.to_owned())),
            (Some(setting), None) if setting.is_table() && user.is_some() => {
                Some(Password::Named(setting.read()?))
            }
            (Some(setting), _) => {
                return Err((setting
                    .error("it must name a file or a variable, and the `url` a user but no password"))
                .with_fix("write `password = { file = \"camera.password\" }`"));
            }
        };
        Ok(Self {
            scheme,
            user: user.map(String::from),
            password,
            host: host.to_owned(),
            rest: rest.to_owned(),
        })
    }
}

impl Password {
    fn escaped(&self, host: &Host) -> Result<String, String> {
        match self {
            Self::Written(text) => Ok(utf8_percent_encode(text, ESCAPED_IF_WRITTEN).to_string()),
            Self::Named(secret) => {
                let text =
                    secret.resolve(host).map_err(|cause| format!("cannot read the password: {cause}"))?;
                Ok(utf8_percent_encode(&text, NON_ALPHANUMERIC).to_string())
            }
        }
    }
}
