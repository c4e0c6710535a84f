//! A corner's direction, and 256 comparisons of pixels around it that are turned that way.

use std::sync::LazyLock;

use garua_record::Raster;

/// Of the round patch.
pub(super) const RADIUS: usize = 15;
/// A Gaussian of deviation 2, in 256ths.
const SMOOTHING: [u16; 7] = [18, 34, 49, 54, 49, 34, 18];

/// The pairs of points that are compared. Users store descriptors, so these must never change.
///
/// A turned patch is always lighter to the right, so a pair that lay that way would say the same of every corner.
/// Each lies mostly up and down, and is unlike the others.
static PAIRS: LazyLock<Vec<[i32; 4]>> = LazyLock::new(|| {
    let (mut seed, mut pairs) = (1_u32, Vec::<[i32; 4]>::new());
    while pairs.len() < 256 {
        let pair @ [x, y, other_x, other_y] = [(); 4].map(|()| {
            seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (seed >> 16) as i32 % 29 - 14
        });
        let is_inside = (x * x + y * y).max(other_x * other_x + other_y * other_y) <= 14 * 14 + 14;
        let is_unlike =
            |known: &[i32; 4]| known.iter().zip(pair).map(|(a, b)| (a - b).pow(2)).sum::<i32>() > 12;
        if is_inside && other_y - y >= 4.max(2 * (x - other_x).abs()) && pairs.iter().all(is_unlike) {
            pairs.push(pair);
        }
    }
    pairs
});

/// Rows run into each other at the image's edges, where it hardly matters.
pub(super) fn smooth(image: &Raster) -> Vec<u8> {
    let pass = |pixels: &[u8], step: usize| {
        let mut sums = vec![128_u16; pixels.len() - 6 * step];
        for (tap, weight) in SMOOTHING.into_iter().enumerate() {
            sums.iter_mut()
                .zip(&pixels[tap * step..])
                .for_each(|(sum, pixel)| *sum += weight * u16::from(*pixel));
        }
        let mut smooth = pixels.to_vec();
        smooth[3 * step..].iter_mut().zip(sums).for_each(|(pixel, sum)| *pixel = (sum >> 8) as u8);
        smooth
    };
    pass(&pass(image.pixels(), 1), image.shape().width)
}

/// The direction is that of the patch's centre of brightness, in degrees clockwise from the right.
pub(super) fn describe(image: &Raster, smooth: &[u8], at: usize) -> (f64, [u64; 4]) {
    let (width, reach) = (image.shape().width as isize, RADIUS as isize);
    let (mut across, mut down) = (0, 0);
    for y in -reach..=reach {
        for x in (-reach..=reach).filter(|x| x * x + y * y <= reach * reach + reach) {
            let brightness = isize::from(image.pixels()[at.wrapping_add_signed(y * width + x)]);
            (across, down) = (across + x * brightness, down + y * brightness);
        }
    }
    let angle = (down as f64).atan2(across as f64);
    let (sine, cosine) = angle.sin_cos();
    let pixel = |x: i32, y: i32| {
        let (x, y) = (f64::from(x), f64::from(y));
        let [x, y] = [x * cosine - y * sine, x * sine + y * cosine].map(|it| it.round() as isize);
        smooth[at.wrapping_add_signed(y * width + x)]
    };
    let word = |number: usize| {
        let pairs = PAIRS[64 * number..][..64].iter();
        pairs.fold(0, |bits, &[x, y, other_x, other_y]| {
            bits << 1 | u64::from(pixel(x, y) < pixel(other_x, other_y))
        })
    };
    (angle.to_degrees().rem_euclid(360.0), std::array::from_fn(word))
}
