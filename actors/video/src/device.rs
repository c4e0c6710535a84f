//! Whether a stage works on the CPU or the GPU.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use garua_plan::form::{Key, Kind, optional};
use garua_plan::{PlanError, Settings};
use garua_record::{Batch, Image};
use garua_shaders::Gpu;
use garua_stage::{Device, DeviceStatus};

use crate::gpu_image::gpu_of;

pub(crate) const KEYS: &[Key] = &[
    optional(
        "device",
        Kind::Choice,
        "\"cpu\"",
        "Where it works; auto takes the GPU when the CPU is too slow.",
    )
    .by_default("\"auto\"")
    .among(&["auto", "cpu", "gpu"]),
    optional(
        "min_fps",
        Kind::Number,
        "25",
        "Below this many frames a second, auto counts the CPU as too slow.",
    )
    .by_default("14"),
];

const DEFAULT_MIN_FPS: f64 = 14.0;
const MAX_COUNTED_CAMERAS: usize = 1024;
/// A stage that is told to use the GPU, and has none, looks again this often.
const RETRY: Duration = Duration::from_secs(60);

/// The keys `device` and `min_fps`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Choice {
    Cpu,
    Gpu,
    Auto { min_fps: f64 },
}

pub(crate) struct Processor {
    choice: Choice,
    state: State,
    /// The GPU that its last image was on already, if it has worked there for that reason.
    followed: Option<String>,
    cameras: BTreeSet<Arc<str>>,
}

enum State {
    Cpu,
    Preparing(Arc<OnceLock<Result<Arc<Gpu>, String>>>),
    Gpu(Arc<Gpu>),
    NoGpu(String, Instant),
}

impl Choice {
    pub(crate) fn read(settings: &Settings) -> Result<Self, PlanError> {
        let min_fps = settings.get("min_fps")?.unwrap_or(DEFAULT_MIN_FPS);
        if min_fps <= 0.0 {
            return Err(settings.error_at("min_fps", "it must be more than 0"));
        }
        let auto = Self::Auto { min_fps };
        Ok(settings
            .choose("device", &[("auto", auto), ("cpu", Self::Cpu), ("gpu", Self::Gpu)])?
            .unwrap_or(auto))
    }
}

impl Processor {
    pub(crate) fn new(choice: Choice) -> Self {
        Self { choice, state: State::Cpu, followed: None, cameras: BTreeSet::new() }
    }

    pub(crate) fn status(&self) -> DeviceStatus {
        let device = match (&self.state, &self.followed) {
            (State::Gpu(gpu), _) => Device::Gpu(gpu.adapter.name.clone()),
            (_, Some(name)) => Device::Gpu(name.clone()),
            (State::Cpu, _) => Device::Cpu,
            (State::Preparing(opening), _) => match opening.get() {
                None => Device::Preparing,
                Some(Ok(gpu)) => Device::Gpu(gpu.adapter.name.clone()),
                Some(Err(cause)) => Device::NoGpu(cause.clone()),
            },
            (State::NoGpu(cause, _), _) => Device::NoGpu(cause.clone()),
        };
        let required_per_s = match self.choice {
            Choice::Auto { min_fps } => Some(min_fps * self.cameras.len().max(1) as f64),
            _ => None,
        };
        DeviceStatus { device, required_per_s }
    }

    pub(crate) fn use_gpu(&mut self, is_wanted: bool) {
        match (self.choice, is_wanted, &self.state) {
            (Choice::Auto { .. }, true, State::Cpu | State::NoGpu(..)) => self.prepare(),
            (Choice::Auto { .. }, false, _) => self.state = State::Cpu,
            _ => {}
        }
    }

    /// Does `work` for `image`, with the GPU if it is to. If that fails, it does it again without.
    pub(crate) fn run<T>(
        &mut self,
        batch: &Batch,
        image: &Image,
        mut work: impl FnMut(Option<&Arc<Gpu>>) -> Result<T, String>,
    ) -> Result<T, String> {
        let has_room = self.cameras.len() < MAX_COUNTED_CAMERAS;
        self.cameras
            .extend(batch.origin.as_ref().filter(|_| has_room).map(|origin| origin.partition.clone()));
        let Some(gpu) = self.gpu_for(image) else { return work(None) };
        work(Some(&gpu)).or_else(|cause| {
            let outcome = work(None);
            // What fails on both is the image's fault.
            if outcome.is_ok() || gpu.loss().is_some() {
                self.do_without(cause);
            }
            outcome
        })
    }

    fn gpu_for(&mut self, image: &Image) -> Option<Arc<Gpu>> {
        let opened = match (&self.state, self.choice) {
            (State::Cpu, Choice::Gpu) => Some(Gpu::shared(true)),
            (State::Preparing(opening), _) => opening.get().cloned(),
            (State::NoGpu(_, since), Choice::Gpu) if since.elapsed() > RETRY => {
                self.prepare();
                None
            }
            _ => None,
        };
        match opened {
            Some(Ok(gpu)) => self.state = State::Gpu(gpu),
            Some(Err(cause)) => self.do_without(cause),
            None => {}
        }
        // An image that is on the GPU stays there.
        let followed =
            gpu_of(image).filter(|_| matches!((&self.state, self.choice), (State::Cpu, Choice::Auto { .. })));
        self.followed = followed.map(|gpu| gpu.adapter.name.clone());
        if let State::Gpu(gpu) = &self.state { Some(gpu.clone()) } else { followed.cloned() }
    }

    fn prepare(&mut self) {
        let (opening, takes_software) = (Arc::new(OnceLock::new()), self.choice == Choice::Gpu);
        self.state = State::Preparing(opening.clone());
        let open = move || drop(opening.set(Gpu::shared(takes_software)));
        if let Err(error) = std::thread::Builder::new().name("gpu".into()).spawn(open) {
            self.do_without(format!("cannot start a thread: {error}"));
        }
    }

    fn do_without(&mut self, cause: String) {
        if self.choice == Choice::Gpu {
            tracing::warn!("a stage with `device = \"gpu\"` works on the CPU: {cause}; see `garua doctor`");
        }
        (self.state, self.followed) = (State::NoGpu(cause, Instant::now()), None);
    }
}

#[cfg(test)]
mod tests {
    use garua_record::{ImageShape, Raster};

    use super::*;
    use crate::gpu_image::compute;

    #[test]
    fn work_goes_on_without_a_gpu_that_is_lost_but_a_bad_image_is_not_held_against_one() {
        let (gpu, batch) = (Gpu::open(true).unwrap(), Batch::new(Vec::new(), vec![0]));
        let image = Image::Raster(
            Raster::new(ImageShape { width: 1, height: 1, has_colour: false }, vec![7]).unwrap(),
        );
        let mut processor = Processor { state: State::Gpu(gpu.clone()), ..Processor::new(Choice::Gpu) };
        let copy = |gpu: Option<&Arc<Gpu>>| match gpu {
            Some(gpu) => compute(gpu, &image, image.shape(), |_, source| Ok(source)),
            None => Ok(image.clone()),
        };
        assert!(processor.run(&batch, &image, |_| Err::<(), _>("damaged".to_owned())).is_err());
        let [read, unread] = [(); 2].map(|()| processor.run(&batch, &image, copy).unwrap());
        assert!(gpu_of(&read).is_some() && crate::raster(&read).unwrap().pixels() == [7]);

        gpu.give_up("it was pulled out");
        assert!(crate::raster(&unread).unwrap_err().contains("pulled out"));
        assert_eq!(processor.run(&batch, &image, copy).unwrap(), image);
        assert!(matches!(processor.status().device, Device::NoGpu(cause) if cause.contains("pulled out")));
    }
}
