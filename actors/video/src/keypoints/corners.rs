//! Corners: found by the FAST test of a ring of pixels, and ranked by Harris's measure.

use garua_record::Raster;

use super::descriptor::RADIUS;

/// Nine pixels of the ring in a row must all be this much lighter than its centre, or all darker.
const LEAST_CONTRAST: u8 = 20;
const ARC: usize = 9;
#[rustfmt::skip]
const RING: [(isize, isize); 16] = [
    (0, -3), (1, -3), (2, -2), (3, -1), (3, 0), (3, 1), (2, 2), (1, 3),
    (0, 3), (-1, 3), (-2, 2), (-3, 1), (-3, 0), (-3, -1), (-2, -2), (-1, -3),
];

pub(super) struct Corner {
    pub(super) x: usize,
    pub(super) y: usize,
    pub(super) strength: f64,
}

/// Of a grey image whose sides are longer than a patch's. None is so near its edge that its patch would not fit.
pub(super) fn strongest(
    image: &Raster,
    count: usize,
    is_wanted: impl Fn(usize, usize) -> bool,
) -> Vec<Corner> {
    let (pixels, width, height) = (image.pixels(), image.shape().width, image.shape().height);
    let ring = RING.map(|(x, y)| y * width as isize + x);
    let inner = || (RADIUS..height - RADIUS).flat_map(|y| y * width + RADIUS..(y + 1) * width - RADIUS);
    let mut contrasts = vec![0; pixels.len()];
    inner().for_each(|at| contrasts[at] = contrast(pixels, at, &ring));
    let is_peak = |at: &usize| {
        let is_higher =
            |step: &usize| contrasts[*at] > contrasts[at - step] && contrasts[*at] >= contrasts[at + step];
        contrasts[*at] > LEAST_CONTRAST && [1, width - 1, width, width + 1].iter().all(is_higher)
    };
    let mut peaks = Vec::from_iter(inner().filter(is_peak).filter(|at| is_wanted(at % width, at / width)));
    peaks.sort_by_key(|at| std::cmp::Reverse(contrasts[*at]));
    let corner = |at: usize| Corner { x: at % width, y: at / width, strength: harris(pixels, width, at) };
    let mut corners = Vec::from_iter(peaks.into_iter().take(2 * count).map(corner));
    corners.sort_by(|a, b| b.strength.total_cmp(&a.strength));
    corners.truncate(count);
    corners
}

/// That of its best arc, or 0 if that is sure to be too little.
#[inline]
fn contrast(pixels: &[u8], at: usize, ring: &[isize; 16]) -> u8 {
    let other = |place: usize| pixels[at.wrapping_add_signed(ring[place % 16])];
    // Any arc has one of two opposite pixels.
    let differs =
        |place: usize| [place, place + 8].iter().any(|it| other(*it).abs_diff(pixels[at]) > LEAST_CONTRAST);
    if ![0, 4, 2, 6].into_iter().all(differs) {
        return 0;
    }
    let around: [u8; 16 + ARC - 1] = std::array::from_fn(other);
    let of_arc = |arc: &[u8]| {
        let (darkest, lightest) = arc.iter().fold((255, 0), |(low, high), it| (low.min(*it), high.max(*it)));
        darkest.saturating_sub(pixels[at]).max(pixels[at].saturating_sub(lightest))
    };
    around.windows(ARC).map(of_arc).max().unwrap_or(0)
}

/// Over 7 by 7 pixels, from Sobel's gradients in grey levels a pixel.
fn harris(pixels: &[u8], width: usize, at: usize) -> f64 {
    let (mut xx, mut yy, mut xy) = (0.0, 0.0, 0.0);
    for centre in (0..49).map(|place| at + place / 7 * width + place % 7 - 3 * width - 3) {
        let slope = |along: usize, aside: usize| {
            let step = |at: usize| f64::from(pixels[at + along]) - f64::from(pixels[at - along]);
            (step(centre - aside) + 2.0 * step(centre) + step(centre + aside)) / 8.0
        };
        let (x, y) = (slope(1, width), slope(width, 1));
        (xx, yy, xy) = (xx + x * x / 49.0, yy + y * y / 49.0, xy + x * y / 49.0);
    }
    xx * yy - xy * xy - 0.04 * (xx + yy).powi(2)
}
