//! One camera's Gaussians.
//!
//! Pixels go in *blocks* of [`LANES`]. A block has [`MAX_GAUSSIANS`] *ranks*, heaviest first, and each rank has a
//! plane of weights, one of variances and one of means for each channel. A weight of 0 is no Gaussian. Only the
//! ranks that some pixel of the block uses are read or saved.

use bytes::Bytes;
use garua_record::{Image, ImageShape};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::kernel::{self, LANES, Lesson, MAX_GAUSSIANS, MEANS, Plane};

const HISTORY: u32 = 500;
/// A model moves between nodes as one message, and in colour takes up to 100 bytes a pixel.
const MAX_PIXELS: usize = 1280 * 720;
/// Fewer blocks are not worth a thread.
const LEAST_BAND: usize = 16_384;

#[derive(Debug, PartialEq)]
pub(super) struct Model {
    shape: ImageShape,
    /// Those seen, up to [`HISTORY`].
    frames: u32,
    /// Of each block.
    ranks: Vec<u8>,
    planes: Vec<Plane>,
}

#[derive(Serialize, Deserialize)]
struct Saved {
    shape: ImageShape,
    frames: u32,
    ranks: Bytes,
    /// Those of the ranks in use, little-endian.
    planes: Bytes,
}

impl Model {
    pub(super) fn new(shape: ImageShape) -> Result<Self, String> {
        if shape.checked()?.pixels() > MAX_PIXELS {
            return Err(format!(
                "a {shape} is past the limit of {MAX_PIXELS} pixels (720p) for a background"
            ));
        }
        let blocks = shape.pixels().div_ceil(LANES);
        let planes = vec![Plane::default(); blocks * MAX_GAUSSIANS * (MEANS + shape.channels())];
        Ok(Self { shape, frames: 0, ranks: vec![0; blocks], planes })
    }

    pub(super) fn shape(&self) -> ImageShape {
        self.shape
    }

    fn rank_planes(&self) -> usize {
        MEANS + self.shape.channels()
    }

    fn block_planes(&self) -> usize {
        MAX_GAUSSIANS * self.rank_planes()
    }

    /// Of the pixel's heaviest Gaussian.
    pub(super) fn brightness(&self, pixel: usize) -> Option<f32> {
        let means = &self.planes[pixel / LANES * self.block_planes()..][MEANS..self.rank_planes()];
        (self.frames > 0)
            .then(|| means.iter().map(|plane| plane.0[pixel % LANES]).sum::<f32>() / means.len() as f32)
    }

    /// Learns a frame of its shape, scaled by `gain`, and gives its mask.
    pub(super) fn update(&mut self, frame: &Image, gain: f32, threads: usize) -> Result<Image, String> {
        self.frames = HISTORY.min(self.frames.saturating_add(1));
        let lesson = Lesson { rate: 1.0 / HISTORY.min(2 * self.frames) as f32, gain };
        let (shape, blocks, block_planes) = (self.shape, self.ranks.len(), self.block_planes());
        let band = blocks.div_ceil(threads.min(blocks / LEAST_BAND).max(1));
        let mut mask = vec![0; blocks * LANES];
        let bands = (self.planes.chunks_mut(band * block_planes).zip(self.ranks.chunks_mut(band)))
            .zip(frame.pixels().chunks(band * LANES * shape.channels()).zip(mask.chunks_mut(band * LANES)));
        let learn = if shape.has_colour { kernel::learn::<3> } else { kernel::learn::<1> };
        std::thread::scope(|scope| {
            let mut bands = bands.peekable();
            while let Some(((planes, ranks), (pixels, mask))) = bands.next() {
                let mut work = move || learn(planes, ranks, pixels, mask, lesson);
                match bands.peek() {
                    Some(_) => drop(std::thread::Builder::new().spawn_scoped(scope, work)?),
                    None => work(),
                }
            }
            Ok(())
        })
        .map_err(|error: std::io::Error| format!("cannot start a thread: {error}"))?;
        mask.truncate(shape.pixels());
        Image::new(ImageShape { has_colour: false, ..shape }, mask)
    }

    fn restore(saved: &Saved) -> Result<Self, String> {
        let mut model = Self { frames: saved.frames, ..Self::new(saved.shape)? };
        let (rank_planes, block_planes) = (model.rank_planes(), model.block_planes());
        let used: usize = saved.ranks.iter().map(|ranks| usize::from(*ranks)).sum();
        if saved.ranks.len() != model.ranks.len()
            || saved.ranks.iter().any(|ranks| usize::from(*ranks) > MAX_GAUSSIANS)
            || saved.planes.len() != used * rank_planes * size_of::<Plane>()
        {
            return Err(format!("the background does not fit a {}", saved.shape));
        }
        model.ranks.copy_from_slice(&saved.ranks);
        let blocks = model.planes.chunks_mut(block_planes).zip(&model.ranks);
        let planes = blocks.flat_map(|(planes, ranks)| &mut planes[..usize::from(*ranks) * rank_planes]);
        for (plane, words) in planes.zip(saved.planes.as_chunks::<4>().0.as_chunks::<LANES>().0) {
            plane.0 = words.map(f32::from_le_bytes);
        }
        Ok(model)
    }
}

impl Serialize for Model {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::new();
        for (planes, ranks) in self.planes.chunks(self.block_planes()).zip(&self.ranks) {
            for plane in &planes[..usize::from(*ranks) * self.rank_planes()] {
                bytes.extend_from_slice(plane.0.map(f32::to_le_bytes).as_flattened());
            }
        }
        let (shape, frames) = (self.shape, self.frames);
        Saved { shape, frames, ranks: self.ranks.clone().into(), planes: bytes.into() }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Model {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::restore(&Saved::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
