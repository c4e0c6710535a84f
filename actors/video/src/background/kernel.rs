//! Updating the mixtures of a block of pixels at once, with the widest vectors that the processor has.
//!
//! The constants are OpenCV's defaults. No multiplication is fused with an addition, so a model goes on alike on any
//! processor. All that takes vectors is inlined, or it would be compiled without them.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, f32x16, i32x16, mask32x16};

pub(super) const LANES: usize = 16;
pub(super) const MAX_GAUSSIANS: usize = 5;
/// The positions of a rank's planes.
const WEIGHT: usize = 0;
const VARIANCE: usize = 1;
pub(super) const MEANS: usize = 2;

/// In blocks.
const FETCHED_AHEAD: usize = 6;

/// The heaviest Gaussians that weigh this much together are the background.
const BACKGROUND_WEIGHT: f32 = 0.9;
/// Squared distances, in variances.
const BACKGROUND_DISTANCE: f32 = 16.0;
const MATCH_DISTANCE: f32 = 9.0;
const FIRST_VARIANCE: f32 = 15.0;
const VARIANCES: [f32; 2] = [4.0, 75.0];
const COMPLEXITY_PRIOR: f32 = 0.05;
/// A shadow is the background, at no less than this share of its brightness.
const DARKEST_SHADOW: f32 = 0.5;
const SHADOW: i32 = 127;
const FOREGROUND: i32 = 255;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(align(64))]
pub(super) struct Plane(pub(super) [f32; LANES]);

#[derive(Clone, Copy)]
pub(super) struct Lesson {
    pub(super) rate: f32,
    pub(super) gain: f32,
}

struct Block<'a, S: Simd, const CHANNELS: usize> {
    simd: S,
    planes: &'a mut [Plane],
    ranks: usize,
    seen: [f32x16<S>; CHANNELS],
}

/// `mask` has room for whole blocks; `pixels` may end within the last.
pub(super) fn learn<const CHANNELS: usize>(
    planes: &mut [Plane],
    ranks: &mut [u8],
    pixels: &[u8],
    mask: &mut [u8],
    lesson: Lesson,
) {
    dispatch!(Level::new(), simd => learn_with::<_, CHANNELS>(simd, planes, ranks, pixels, mask, lesson));
}

#[inline(always)]
fn learn_with<S: Simd, const CHANNELS: usize>(
    simd: S,
    planes: &mut [Plane],
    ranks: &mut [u8],
    pixels: &[u8],
    mask: &mut [u8],
    Lesson { rate, gain }: Lesson,
) {
    let (whole, rest) = pixels.as_chunks::<CHANNELS>().0.as_chunks::<LANES>();
    let mut last = [[0; CHANNELS]; LANES];
    last[..rest.len()].copy_from_slice(rest);
    let block_planes = MAX_GAUSSIANS * (MEANS + CHANNELS);
    for (at, mask) in mask.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
        // Only a block's first ranks are in use, and the gaps mislead the processor's own fetching ahead.
        if let Some(ranks) = ranks.get(at + FETCHED_AHEAD) {
            let used = usize::from(*ranks) * (MEANS + CHANNELS);
            planes[(at + FETCHED_AHEAD) * block_planes..][..used].iter().for_each(fetch);
        }
        let (planes, ranks) = (&mut planes[at * block_planes..][..block_planes], &mut ranks[at]);
        let pixels = whole.get(at).unwrap_or(&last);
        let mut seen = [f32x16::splat(simd, 0.0); CHANNELS];
        for (channel, seen) in seen.iter_mut().enumerate() {
            let mut values = [0.0; LANES];
            for (value, pixel) in values.iter_mut().zip(pixels) {
                *value = pixel[channel].into();
            }
            *seen = f32x16::load_array(simd, values) * gain;
        }
        let mut block = Block { simd, planes, ranks: usize::from(*ranks), seen };
        let (is_background, is_matched) = block.update(rate);
        if is_matched.any_false() {
            block.add_gaussian(!is_matched, rate);
        }
        block.sort();
        *ranks = block.ranks as u8;
        if is_background.any_false() {
            let other = block
                .shadows(!is_background)
                .select(i32x16::splat(simd, SHADOW), i32x16::splat(simd, FOREGROUND));
            let values = is_background.select(i32x16::splat(simd, 0), other).to_array();
            for (byte, value) in mask.iter_mut().zip(values) {
                *byte = value as u8;
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[expect(unsafe_code)]
#[inline(always)]
fn fetch(plane: &Plane) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 processor has SSE, and this is only a hint.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(plane).cast()) }
}

#[cfg(not(target_arch = "x86_64"))]
fn fetch(_: &Plane) {}

impl<S: Simd, const CHANNELS: usize> Block<'_, S, CHANNELS> {
    #[inline(always)]
    fn all(&self, value: f32) -> f32x16<S> {
        f32x16::splat(self.simd, value)
    }

    #[inline(always)]
    fn get(&self, rank: usize, plane: usize) -> f32x16<S> {
        f32x16::load_array_ref(self.simd, &self.planes[rank * (MEANS + CHANNELS) + plane].0)
    }

    #[inline(always)]
    fn set(&mut self, rank: usize, plane: usize, values: f32x16<S>) {
        values.store_array(&mut self.planes[rank * (MEANS + CHANNELS) + plane].0);
    }

    #[inline(always)]
    fn set_where(&mut self, lanes: mask32x16<S>, rank: usize, plane: usize, values: f32x16<S>) {
        self.set(rank, plane, lanes.select(values, self.get(rank, plane)));
    }

    /// Moves each pixel's first matching Gaussian towards it. Says which are background, and which have a match.
    #[inline(always)]
    fn update(&mut self, rate: f32) -> (mask32x16<S>, mask32x16<S>) {
        let none = mask32x16::splat(self.simd, false);
        let (mut is_background, mut is_matched, mut total) = (none, none, self.all(0.0));
        for rank in 0..self.ranks {
            let before = self.get(rank, WEIGHT);
            let mut weight = before * (1.0 - rate) - rate * COMPLEXITY_PRIOR;
            let is_open = before.simd_gt(0.0) & !is_matched;
            // Most pixels match their heaviest, and then the others' means are not even read.
            if is_open.any_true() {
                let (variance, mut offsets, mut distance) =
                    (self.get(rank, VARIANCE), self.seen, self.all(0.0));
                for (channel, offset) in offsets.iter_mut().enumerate() {
                    *offset -= self.get(rank, MEANS + channel);
                    distance += *offset * *offset;
                }
                let is_near = distance.simd_lt(variance * BACKGROUND_DISTANCE);
                is_background |= is_open & is_near & total.simd_lt(BACKGROUND_WEIGHT);
                let matches = is_open & distance.simd_lt(variance * MATCH_DISTANCE);
                if matches.any_true() {
                    is_matched |= matches;
                    weight = matches.select(weight + rate, weight);
                    let step = matches.select(self.all(rate) / weight, self.all(0.0));
                    for (channel, offset) in offsets.into_iter().enumerate() {
                        self.set(rank, MEANS + channel, self.get(rank, MEANS + channel) + step * offset);
                    }
                    let variance = variance + step * (distance - variance);
                    self.set(rank, VARIANCE, variance.max(VARIANCES[0]).min(VARIANCES[1]));
                }
            }
            weight = weight.simd_lt(rate * COMPLEXITY_PRIOR).select(self.all(0.0), weight);
            self.set(rank, WEIGHT, weight);
            total += weight;
        }
        let scale = is_matched.select(self.all(1.0), self.all(1.0 - rate)) / total.max(f32::MIN_POSITIVE);
        for rank in 0..self.ranks {
            self.set(rank, WEIGHT, self.get(rank, WEIGHT) * scale);
        }
        (is_background, is_matched)
    }

    /// In the first free rank, or else in place of the lightest. `update` has left its weight free.
    #[inline(always)]
    fn add_gaussian(&mut self, mut lanes: mask32x16<S>, rate: f32) {
        for rank in 0..MAX_GAUSSIANS {
            let here =
                if rank + 1 < MAX_GAUSSIANS { lanes & self.get(rank, WEIGHT).simd_eq(0.0) } else { lanes };
            if here.any_true() {
                self.set_where(here, rank, WEIGHT, self.all(if rank == 0 { 1.0 } else { rate }));
                self.set_where(here, rank, VARIANCE, self.all(FIRST_VARIANCE));
                for channel in 0..CHANNELS {
                    self.set_where(here, rank, MEANS + channel, self.seen[channel]);
                }
                self.ranks = self.ranks.max(rank + 1);
                lanes &= !here;
                if lanes.all_false() {
                    return;
                }
            }
        }
    }

    /// One pass will do, since only one Gaussian of a pixel has gained. A rank that is given up is cleared, as it is
    /// in a model that was saved.
    #[inline(always)]
    fn sort(&mut self) {
        for rank in (1..self.ranks).rev() {
            let rises = self.get(rank, WEIGHT).simd_gt(self.get(rank - 1, WEIGHT));
            if rises.any_true() {
                for plane in 0..MEANS + CHANNELS {
                    let (upper, lower) = (self.get(rank - 1, plane), self.get(rank, plane));
                    self.set(rank - 1, plane, rises.select(lower, upper));
                    self.set(rank, plane, rises.select(upper, lower));
                }
            }
        }
        while self.ranks > 0 && self.get(self.ranks - 1, WEIGHT).simd_eq(0.0).all_true() {
            self.ranks -= 1;
            self.planes[self.ranks * (MEANS + CHANNELS)..][..MEANS + CHANNELS].fill(Plane::default());
        }
    }

    /// Those of `lanes` that are a darker shade of some Gaussian of their background.
    #[inline(always)]
    fn shadows(&self, lanes: mask32x16<S>) -> mask32x16<S> {
        let (mut is_shadow, mut total) = (mask32x16::splat(self.simd, false), self.all(0.0));
        for rank in 0..self.ranks {
            let weight = self.get(rank, WEIGHT);
            let is_open = lanes & !is_shadow & weight.simd_gt(0.0) & total.simd_le(BACKGROUND_WEIGHT);
            if is_open.all_false() {
                break;
            }
            let (mut product, mut square, mut distance) = (self.all(0.0), self.all(0.0), self.all(0.0));
            for channel in 0..CHANNELS {
                let mean = self.get(rank, MEANS + channel);
                product += mean * self.seen[channel];
                square += mean * mean;
            }
            // A black Gaussian gives NaN, which fails every comparison.
            let shade = product / square;
            for channel in 0..CHANNELS {
                let offset = shade * self.get(rank, MEANS + channel) - self.seen[channel];
                distance += offset * offset;
            }
            let is_near = distance.simd_lt(self.get(rank, VARIANCE) * BACKGROUND_DISTANCE * shade * shade);
            is_shadow |= is_open & is_near & shade.simd_ge(DARKEST_SHADOW) & shade.simd_le(1.0);
            total += weight;
        }
        is_shadow
    }
}
