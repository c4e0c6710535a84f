//! What is remembered of one camera, wherever it is worked on.

use std::cell::RefCell;
use std::sync::Arc;

use garua_record::{Image, ImageShape};
use garua_shaders::Gpu;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::exposure;
use super::gaussians::{Gaussians, Saved};
use super::kernel::Lesson;
use super::resident::Resident;
use crate::cores;

const HISTORY: u32 = 500;

pub(super) struct Model {
    /// Those seen, up to [`HISTORY`].
    frames: u32,
    /// While a GPU has the model, this is as it was when last saved. It goes on from there if the GPU is lost.
    gaussians: RefCell<Gaussians>,
    resident: Option<Resident>,
}

impl Model {
    pub(super) fn new(shape: ImageShape) -> Result<Self, String> {
        Ok(Self { frames: 0, gaussians: Gaussians::new(shape)?.into(), resident: None })
    }

    pub(super) fn shape(&self) -> ImageShape {
        self.gaussians.borrow().shape
    }

    /// Learns a frame of its shape, and gives its mask. It first moves to the GPU or back, if it is elsewhere.
    pub(super) fn update(
        &mut self,
        frame: &Image,
        follows_exposure: bool,
        gpu: Option<&Arc<Gpu>>,
    ) -> Result<Image, String> {
        let (gaussians, frames) = (self.gaussians.get_mut(), HISTORY.min(self.frames.saturating_add(1)));
        let rate = 1.0 / HISTORY.min(2 * frames) as f32;
        if let Some(left) = self.resident.take_if(|it| gpu.is_none_or(|gpu| !Arc::ptr_eq(gpu, &it.gpu))) {
            left.copy_to(gaussians);
        }
        let mask = match (gpu, &mut self.resident) {
            (_, Some(resident)) => resident.learn(frame, rate, follows_exposure)?,
            (Some(gpu), empty) => {
                empty.insert(Resident::new(gpu, gaussians)?).learn(frame, rate, follows_exposure)?
            }
            (None, None) => {
                let frame = crate::raster(frame)?;
                let gain = if follows_exposure { exposure::gain(gaussians, &frame) } else { 1.0 };
                let threads = cores::threads_for(frame.shape().pixels());
                Image::Raster(gaussians.learn(&frame, Lesson { rate, gain }, threads)?)
            }
        };
        self.frames = frames;
        Ok(mask)
    }
}

impl Serialize for Model {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut gaussians = self.gaussians.borrow_mut();
        self.resident.iter().for_each(|resident| resident.copy_to(&mut gaussians));
        (self.frames, gaussians.save()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Model {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (frames, saved) = <(u32, Saved)>::deserialize(deserializer)?;
        Ok(Self {
            frames,
            gaussians: Gaussians::restore(&saved).map_err(de::Error::custom)?.into(),
            resident: None,
        })
    }
}
