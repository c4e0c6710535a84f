//! Flags that several commands take.

use std::num::NonZeroU8;
use std::str::FromStr;

use garua_shaders::Allowance;

use crate::failure::Failure;
use crate::settings::Settings;

#[derive(clap::Args)]
pub(crate) struct Workers {
    /// How many threads run instances [default: one a core]
    #[arg(long, value_name = "COUNT")]
    workers: Option<NonZeroU8>,
}

#[derive(clap::Args)]
pub(crate) struct GpuUse {
    /// What counts as a GPU: none, hardware, or software too, which is only good for tests [default: hardware]
    #[arg(long, value_name = "KIND")]
    gpu: Option<Allowance>,
}

#[derive(Clone)]
pub(crate) struct Variable(pub(crate) String, pub(crate) String);

impl GpuUse {
    pub(crate) fn allow(&self, settings: &Settings) -> Result<Allowance, Failure> {
        let allowance = settings.pick(self.gpu, "gpu")?.unwrap_or_default();
        garua_shaders::allow(allowance);
        Ok(allowance)
    }
}

impl Workers {
    pub(crate) fn count(&self, settings: &Settings) -> Result<usize, Failure> {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        Ok(settings.pick(self.workers, "workers")?.map_or_else(cores, |count| count.get().into()))
    }
}

impl FromStr for Variable {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
        pair.map(|(key, value)| Self(key.to_owned(), value.to_owned()))
            .ok_or_else(|| "expected KEY=VALUE".to_owned())
    }
}
