//! Passwords and tokens, which a plan only names.

use std::io::Read;

use garua_plan::{FromSetting, PlanError, Setting, Settings};

use crate::Host;

const MAX_SECRET_BYTES: u64 = 16 << 10;

/// Where a node finds a secret.
#[derive(Clone, Debug)]
pub enum Secret {
    Variable(String),
    File(String),
}

impl FromSetting for Secret {
    /// No error repeats the value, which may be the secret itself.
    fn from_setting(setting: &Setting) -> Result<Self, PlanError> {
        const KEYS: [&str; 2] = ["env", "file"];
        let wrong = |_| {
            let error = setting.error("it must name a file or a variable, so that the plan holds no secret");
            error.with_fix("write it like { file = \"secret.txt\" } or { env = \"MY_SECRET\" }")
        };
        let table: Settings = setting.read().map_err(wrong)?;
        table.allow_only(&KEYS).map_err(wrong)?;
        let (key, name) = table.one_of(&KEYS).map_err(wrong)?;
        let name = name.read().map_err(wrong)?;
        Ok(if key == "env" { Self::Variable(name) } else { Self::File(name) })
    }
}

impl Secret {
    /// Its present value, without the line break that ends a file.
    pub fn resolve(&self, host: &Host) -> Result<String, String> {
        let path = match self {
            Self::Variable(name) => return host.variable(name),
            Self::File(path) => path,
        };
        let bytes = host.read_small(path, MAX_SECRET_BYTES)?;
        let text = String::from_utf8(bytes).map_err(|_| format!("{path} is not UTF-8"))?;
        Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
    }
}

impl Host {
    /// All of a regular file that has at most `max_bytes`.
    pub fn read_small(&self, path: &str, max_bytes: u64) -> Result<Vec<u8>, String> {
        let (real, mut bytes) = (self.resolve(path)?, Vec::new());
        let unreadable = |error: std::io::Error| format!("cannot read {}: {error}", real.display());
        // Opening a named pipe would wait for its writer.
        if !real.metadata().map_err(unreadable)?.is_file() {
            return Err(format!("{} is not a regular file", real.display()));
        }
        crate::real_path::read(&real)
            .and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes))
            .map_err(unreadable)?;
        match bytes.len() as u64 <= max_bytes {
            true => Ok(bytes),
            false => Err(format!("{} is longer than the limit of {max_bytes} bytes", real.display())),
        }
    }
}
