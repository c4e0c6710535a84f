//! One camera's Gaussians, in the layout that the CPU and the shaders share.
//!
//! Pixels go in *blocks* of [`LANES`]. A block has [`MAX_GAUSSIANS`] *ranks*, heaviest first, and each rank has a
//! plane of weights, one of variances and one of means for each channel. A weight of 0 is no Gaussian. Only the
//! ranks that some pixel of the block uses are read or saved.

use std::ops::Range;

use bytes::Bytes;
use garua_record::{ImageShape, Raster};
use garua_stage::map_on_threads;
use serde::{Deserialize, Serialize};

use super::kernel::{self, LANES, Lesson, MAX_GAUSSIANS, MEANS, Plane};

/// A saved model must be under the 256 MiB that any state may take, and in colour has up to 100 bytes a pixel.
const MAX_PIXELS: usize = 1920 * 1200;
/// Threads take so many blocks at a time, since some parts of a scene are more work than others.
const BAND_BLOCKS: usize = 2048;

#[derive(Debug, PartialEq)]
pub(super) struct Gaussians {
    pub(super) shape: ImageShape,
    /// Of each block.
    ranks: Vec<u8>,
    planes: Vec<Plane>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Saved {
    shape: ImageShape,
    ranks: Bytes,
    /// Those of the ranks in use.
    planes: Bytes,
}

impl Gaussians {
    pub(super) fn new(shape: ImageShape) -> Result<Self, String> {
        if shape.checked()?.pixels() > MAX_PIXELS {
            return Err(format!(
                "a {shape} is past the limit of 1920x1200 pixels for a background; `resize` it first"
            ));
        }
        let blocks = shape.pixels().div_ceil(LANES);
        let planes = vec![Plane::default(); blocks * MAX_GAUSSIANS * (MEANS + shape.channels())];
        Ok(Self { shape, ranks: vec![0; blocks], planes })
    }

    pub(super) fn blocks(&self) -> usize {
        self.ranks.len()
    }

    pub(super) fn block_bytes(&self) -> usize {
        self.block_planes() * size_of::<Plane>()
    }

    fn rank_planes(&self) -> usize {
        MEANS + self.shape.channels()
    }

    fn block_planes(&self) -> usize {
        MAX_GAUSSIANS * self.rank_planes()
    }

    /// Of the pixel's heaviest Gaussian; 0 before the first frame.
    pub(super) fn brightness(&self, pixel: usize) -> f32 {
        let means = &self.planes[pixel / LANES * self.block_planes()..][MEANS..self.rank_planes()];
        means.iter().map(|plane| plane.0[pixel % LANES]).sum::<f32>() / means.len() as f32
    }

    /// Learns a frame of its shape, and gives its mask.
    pub(super) fn learn(&mut self, frame: &Raster, lesson: Lesson, threads: usize) -> Result<Raster, String> {
        let (shape, block_planes, lanes) = (self.shape, self.block_planes(), BAND_BLOCKS * LANES);
        let mut mask = vec![0; self.blocks() * LANES];
        let bands =
            (self.planes.chunks_mut(BAND_BLOCKS * block_planes).zip(self.ranks.chunks_mut(BAND_BLOCKS)))
                .zip(frame.pixels().chunks(lanes * shape.channels()).zip(mask.chunks_mut(lanes)));
        let learn = if shape.has_colour { kernel::learn::<3> } else { kernel::learn::<1> };
        map_on_threads(threads, bands, |((planes, ranks), (pixels, mask))| {
            learn(planes, ranks, pixels, mask, lesson)
        });
        mask.truncate(shape.pixels());
        Raster::new(ImageShape { has_colour: false, ..shape }, mask)
    }

    /// All the ranks of these blocks.
    pub(super) fn write_blocks(&self, blocks: Range<usize>, bytes: &mut [u8]) {
        let planes = &self.planes[blocks.start * self.block_planes()..];
        planes.iter().zip(bytes.as_chunks_mut().0).for_each(|(plane, bytes)| *bytes = plane.to_bytes());
    }

    /// The reverse. Shaders do not count ranks, and leave what they like in those that have no weight.
    pub(super) fn read_blocks(&mut self, blocks: Range<usize>, bytes: &[u8]) {
        let (rank_planes, block_planes) = (self.rank_planes(), self.block_planes());
        for (block, given) in blocks.zip(bytes.as_chunks().0.chunks(block_planes)) {
            let has_weight = |rank: &[_]| Plane::from_bytes(&rank[0]) != Plane::default();
            let ranks = given.chunks(rank_planes).rposition(has_weight).map_or(0, |last| last + 1);
            let (used, free) =
                self.planes[block * block_planes..][..block_planes].split_at_mut(ranks * rank_planes);
            used.iter_mut().zip(given).for_each(|(plane, bytes)| *plane = Plane::from_bytes(bytes));
            free.fill(Plane::default());
            self.ranks[block] = ranks as u8;
        }
    }

    pub(super) fn save(&self) -> Saved {
        let mut bytes = Vec::with_capacity(self.saved_bytes(&self.ranks));
        for (planes, ranks) in self.planes.chunks(self.block_planes()).zip(&self.ranks) {
            let used = &planes[..usize::from(*ranks) * self.rank_planes()];
            used.iter().for_each(|plane| bytes.extend_from_slice(&plane.to_bytes()));
        }
        Saved { shape: self.shape, ranks: self.ranks.clone().into(), planes: bytes.into() }
    }

    pub(super) fn restore(saved: &Saved) -> Result<Self, String> {
        let mut all = Self::new(saved.shape)?;
        let (rank_planes, block_planes) = (all.rank_planes(), all.block_planes());
        if saved.ranks.len() != all.blocks()
            || saved.ranks.iter().any(|ranks| usize::from(*ranks) > MAX_GAUSSIANS)
            || saved.planes.len() != all.saved_bytes(&saved.ranks)
        {
            return Err(format!("the background does not fit a {}", saved.shape));
        }
        all.ranks.copy_from_slice(&saved.ranks);
        let blocks = all.planes.chunks_mut(block_planes).zip(&all.ranks);
        let planes = blocks.flat_map(|(planes, ranks)| &mut planes[..usize::from(*ranks) * rank_planes]);
        planes.zip(saved.planes.as_chunks().0).for_each(|(plane, bytes)| *plane = Plane::from_bytes(bytes));
        Ok(all)
    }

    fn saved_bytes(&self, ranks: &[u8]) -> usize {
        ranks.iter().map(|ranks| usize::from(*ranks)).sum::<usize>() * self.rank_planes() * size_of::<Plane>()
    }
}

impl Plane {
    /// Little-endian, as on every GPU.
    fn to_bytes(self) -> [u8; 4 * LANES] {
        let mut bytes = [0; 4 * LANES];
        bytes.copy_from_slice(self.0.map(f32::to_le_bytes).as_flattened());
        bytes
    }

    fn from_bytes(bytes: &[u8; 4 * LANES]) -> Self {
        Self(std::array::from_fn(|lane| f32::from_le_bytes(bytes.as_chunks().0[lane])))
    }
}
