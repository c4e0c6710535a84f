//! Following a camera's automatic exposure, which would otherwise make the whole picture move.

use garua_record::Raster;

use super::gaussians::Gaussians;

pub(super) const SAMPLES: usize = 2048;
/// The brightness of a darker or lighter pixel says little about the exposure.
const TELLING: std::ops::Range<f32> = 8.0..250.0;
pub(super) const MAX_GAIN: f32 = 4.0;

/// What makes the frame as bright as the background: the median ratio of the two.
pub(super) fn gain(gaussians: &Gaussians, frame: &Raster) -> f32 {
    let (pixels, channels) = (frame.shape().pixels(), frame.shape().channels());
    // The stride is a prime beyond any width, so that the samples fall into no rows or columns.
    let ratio = |sample: usize| {
        let pixel = sample * 1_000_003 % pixels;
        let values = &frame.pixels()[pixel * channels..][..channels];
        let seen = values.iter().copied().map(f32::from).sum::<f32>() / channels as f32;
        let known = gaussians.brightness(pixel);
        (TELLING.contains(&seen) && TELLING.contains(&known)).then(|| known / seen)
    };
    let mut ratios = Vec::from_iter((0..SAMPLES.min(pixels)).filter_map(ratio));
    match ratios.len() {
        0 => 1.0,
        count => ratios.select_nth_unstable_by(count / 2, f32::total_cmp).1.clamp(1.0 / MAX_GAIN, MAX_GAIN),
    }
}
