//! `garua doctor`: what this machine offers, and whether its node can work.

mod benchmark;
mod checks;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use garua_monitor::{Gauges, MachineWatch};
use garua_record::suggest::printable;
use garua_shaders::{Adapter, Allowance, Gpu};
use garua_stage::Registry;
use serde::{Deserialize, Serialize};

use crate::failure::Failure;
use crate::flags::GpuUse;
use crate::main_thread::block_on;
use crate::settings::Settings;
use crate::terminal;

const DRIVER_PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub(crate) struct DoctorArguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Measure the video stages on the CPU and the GPU: on a made-up scene, or on the first frames of a recording
    #[arg(long, value_name = "RECORDING", num_args = 0..=1)]
    benchmark: Option<Option<PathBuf>>,
    #[command(flatten)]
    gpu: GpuUse,
    /// Set by a node that looks for its GPU, and whose settings this process inherits
    #[arg(long, hide = true)]
    no_checks: bool,
    #[command(flatten)]
    node: checks::CheckedNode,
}

#[derive(Serialize, Deserialize)]
struct Findings {
    cores: f64,
    vectors: String,
    memory_bytes: Option<u64>,
    ffmpeg: Found,
    cameras: Vec<String>,
    vulkan: Vec<Adapter>,
    /// What `device = "auto"` may use.
    gpu: Found,
    checks: Vec<checks::Check>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Found {
    Found(String),
    Missing(String),
}

pub(crate) fn run(
    arguments: DoctorArguments,
    settings: &Settings,
    registry: &Registry,
) -> Result<(), Failure> {
    arguments.gpu.allow(settings)?;
    let json =
        |value: serde_json::Result<String>| terminal::print(&(value.map_err(Failure::running)? + "\n"));
    if let Some(recording) = &arguments.benchmark {
        let figures = benchmark::measure(recording.as_deref(), registry)?;
        return if arguments.json {
            json(serde_json::to_string(&figures))
        } else {
            terminal::print(&figures.table())
        };
    }
    let mut findings = Findings::gather();
    if !arguments.no_checks {
        findings.checks = block_on(checks::run(arguments.node, settings))?;
    }
    if arguments.json { json(serde_json::to_string(&findings)) } else { terminal::print(&findings.table()) }?;
    match Vec::from_iter(findings.checks.iter().filter(|it| !it.ok).map(|it| it.name.as_str())).join(", ") {
        failed if failed.is_empty() => Ok(()),
        failed => Err(Failure::running(format!("these checks failed: {failed}"))),
    }
}

/// A child looks, since drivers take tens of megabytes that an idle node should not, and may crash.
pub(crate) fn has_gpu(allowance: Allowance) -> bool {
    let has_device =
        || ["/dev/dri", "/dev/nvidiactl", "/dev/dxg"].iter().any(|path| Path::new(path).exists());
    let wanted = match allowance {
        Allowance::Software => "software",
        Allowance::Hardware if has_device() => "hardware",
        _ => return false,
    };
    let look = || {
        let mut command = Command::new(std::env::current_exe().ok()?);
        command
            .args(["doctor", "--json", "--no-checks", "--gpu", wanted])
            .stdin(Stdio::null())
            .stdout(Stdio::piped());
        let (mut child, began) = (command.stderr(Stdio::null()).spawn().ok()?, Instant::now());
        while child.try_wait().ok()?.is_none() {
            if began.elapsed() > DRIVER_PATIENCE {
                tracing::warn!("the GPU's driver does not answer; see `garua doctor`");
                return child.kill().ok().and(None);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        serde_json::from_reader(child.stdout?).ok()
    };
    let findings = look();
    matches!(findings, Some(Findings { gpu: Found::Found(_), .. }))
}

impl Findings {
    fn gather() -> Self {
        let found = |outcome: Result<String, String>| outcome.map_or_else(Found::Missing, Found::Found);
        let mut watch = MachineWatch::default();
        let [_, machine] = [0, 1].map(|second| {
            watch.observe(Duration::from_secs(second), Gauges::read(Path::new("/")), Default::default())
        });
        let devices = std::fs::read_dir("/dev")
            .into_iter()
            .flatten()
            .flatten()
            .map(|it| it.path().display().to_string());
        let mut cameras = Vec::from_iter(devices.filter(|path| path.starts_with("/dev/video")));
        cameras.sort();
        Self {
            cores: machine.cpu_cores(),
            vectors: garua_video::vector_instructions(),
            memory_bytes: machine.memory_bytes,
            ffmpeg: found(garua_video::ffmpeg_version().map(String::from)),
            cameras,
            vulkan: garua_shaders::adapters().unwrap_or_default(),
            gpu: found(Gpu::shared(false).map(|gpu| gpu.adapter.name.clone())),
            checks: Vec::new(),
        }
    }

    fn table(&self) -> String {
        let size = |bytes: u64| format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30));
        let list = |items: Vec<String>| if items.is_empty() { "none".to_owned() } else { items.join("; ") };
        let describe = |it: &Adapter| {
            format!(
                "{} ({})",
                it.name,
                if it.software { "software".to_owned() } else { size(it.memory_bytes) }
            )
        };
        let rows = [
            ("processors", format!("{} cores, with {}", self.cores, self.vectors)),
            ("memory", self.memory_bytes.map_or("unknown".to_owned(), size)),
            (
                "ffmpeg",
                match &self.ffmpeg {
                    Found::Found(version) => version.clone(),
                    Found::Missing(cause) => format!("none: {cause}"),
                },
            ),
            ("cameras", list(self.cameras.clone())),
            ("Vulkan", list(self.vulkan.iter().map(describe).collect())),
            (
                "GPU",
                match &self.gpu {
                    Found::Found(name) => format!("{name}, which takes over when the CPU cannot keep up"),
                    Found::Missing(cause) => format!("none, so video stays on the CPU: {cause}"),
                },
            ),
        ];
        let checks = self
            .checks
            .iter()
            .map(|it| (&*it.name, format!("{}: {}", if it.ok { "ok" } else { "FAILED" }, it.finding)));
        rows.into_iter()
            .chain(checks)
            .map(|(what, finding)| format!("{what:<12}{}\n", printable(&finding)))
            .collect()
    }
}
