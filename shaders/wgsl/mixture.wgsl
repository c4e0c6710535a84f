// Updates the Gaussians of one band of a background model, and writes that band's mask. A thread has a pixel.
// It follows the video crate's `background/kernel.rs` step by step, on the same planes.

struct Job {
    // The band's first pixel, and how many it has room for.
    first: u32,
    lanes: u32,
    // Of the whole frame.
    pixels: u32,
    channels: u32,
    rate: f32,
}

var<immediate> job: Job;
@group(0) @binding(0) var<storage, read> frame: array<u32>;
@group(0) @binding(1) var<storage, read> gain: array<f32>;
@group(0) @binding(2) var<storage, read_write> planes: array<f32>;
@group(0) @binding(3) var<storage, read_write> mask: array<u32>;

const LANES = 16u;
const MAX_GAUSSIANS = 5u;
const WEIGHT = 0u;
const VARIANCE = 1u;
const MEANS = 2u;

const BACKGROUND_WEIGHT = 0.9;
const BACKGROUND_DISTANCE = 16.0;
const MATCH_DISTANCE = 9.0;
const FIRST_VARIANCE = 15.0;
const LEAST_VARIANCE = 4.0;
const MOST_VARIANCE = 75.0;
const COMPLEXITY_PRIOR = 0.05;
const DARKEST_SHADOW = 0.5;
const SHADOW = 127u;
const FOREGROUND = 255u;

// Where this pixel's first weight is.
var<private> base: u32;
var<private> weights: array<f32, MAX_GAUSSIANS>;
var<workgroup> verdicts: array<u32, 256>;

fn at(rank: u32, plane: u32) -> u32 {
    return base + (rank * (MEANS + job.channels) + plane) * LANES;
}

fn byte(index: u32) -> f32 {
    return f32(extractBits(frame[index / 4u], index % 4u * 8u, 8u));
}

// A grey pixel has only the first channel.
fn colour(pixel: u32) -> vec3f {
    if pixel >= job.pixels {
        return vec3f();
    }
    if job.channels == 1u {
        return vec3f(byte(pixel), 0.0, 0.0);
    }
    return vec3f(byte(3u * pixel), byte(3u * pixel + 1u), byte(3u * pixel + 2u));
}

fn mean_of(rank: u32) -> vec3f {
    let first = at(rank, MEANS);
    if job.channels == 1u {
        return vec3f(planes[first], 0.0, 0.0);
    }
    return vec3f(planes[first], planes[first + LANES], planes[first + 2u * LANES]);
}

fn set_gaussian(rank: u32, mean: vec3f, variance: f32) {
    planes[at(rank, VARIANCE)] = variance;
    planes[at(rank, MEANS)] = mean.x;
    if job.channels > 1u {
        planes[at(rank, MEANS + 1u)] = mean.y;
        planes[at(rank, MEANS + 2u)] = mean.z;
    }
}

// Says whether the pixel is background.
fn learn(seen: vec3f) -> bool {
    var is_background = false;
    var is_matched = false;
    var total = 0.0;
    var used = 0u;
    for (var rank = 0u; rank < MAX_GAUSSIANS; rank++) {
        let before = planes[at(rank, WEIGHT)];
        var weight = before * (1.0 - job.rate) - job.rate * COMPLEXITY_PRIOR;
        used = select(used, rank + 1u, before > 0.0);
        if before > 0.0 && !is_matched {
            let mean = mean_of(rank);
            let variance = planes[at(rank, VARIANCE)];
            let offset = seen - mean;
            let apart = dot(offset, offset);
            is_background = is_background || (apart < variance * BACKGROUND_DISTANCE && total < BACKGROUND_WEIGHT);
            if apart < variance * MATCH_DISTANCE {
                is_matched = true;
                weight += job.rate;
                let stride = job.rate / weight;
                let widened = variance + stride * (apart - variance);
                set_gaussian(rank, mean + stride * offset, clamp(widened, LEAST_VARIANCE, MOST_VARIANCE));
            }
        }
        weights[rank] = select(weight, 0.0, weight < job.rate * COMPLEXITY_PRIOR);
        total += weights[rank];
    }

    let scale = select(1.0 - job.rate, 1.0, is_matched) / max(total, 1e-30);
    var lacks_gaussian = !is_matched;
    for (var rank = 0u; rank < MAX_GAUSSIANS; rank++) {
        weights[rank] *= scale;
        if lacks_gaussian && (weights[rank] == 0.0 || rank + 1u == MAX_GAUSSIANS) {
            lacks_gaussian = false;
            weights[rank] = select(job.rate, 1.0, rank == 0u);
            set_gaussian(rank, seen, FIRST_VARIANCE);
            used = max(used, rank + 1u);
        }
    }

    for (var rank = MAX_GAUSSIANS - 1u; rank > 0u; rank--) {
        let weight = weights[rank];
        if weight > weights[rank - 1u] {
            let mean = mean_of(rank);
            let variance = planes[at(rank, VARIANCE)];
            set_gaussian(rank, mean_of(rank - 1u), planes[at(rank - 1u, VARIANCE)]);
            set_gaussian(rank - 1u, mean, variance);
            weights[rank] = weights[rank - 1u];
            weights[rank - 1u] = weight;
        }
    }
    for (var rank = 0u; rank < MAX_GAUSSIANS; rank++) {
        if rank < used {
            planes[at(rank, WEIGHT)] = weights[rank];
        }
    }
    return is_background;
}

fn is_shadow(seen: vec3f) -> bool {
    var total = 0.0;
    var found = false;
    for (var rank = 0u; rank < MAX_GAUSSIANS; rank++) {
        if weights[rank] > 0.0 && total <= BACKGROUND_WEIGHT {
            let mean = mean_of(rank);
            // Dividing could take a shade of just 1 to either side of it.
            let product = dot(mean, seen);
            let square = dot(mean, mean);
            if square > 0.0 && product >= DARKEST_SHADOW * square && product <= square {
                let shade = product / square;
                let offset = shade * mean - seen;
                let limit = planes[at(rank, VARIANCE)] * BACKGROUND_DISTANCE * shade * shade;
                found = found || dot(offset, offset) < limit;
            }
        }
        total += weights[rank];
    }
    return found;
}

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(local_invocation_index) local: u32) {
    var verdict = 0u;
    if id.x < job.lanes {
        base = id.x / LANES * LANES * MAX_GAUSSIANS * (MEANS + job.channels) + id.x % LANES;
        let seen = colour(job.first + id.x) * gain[0];
        if !learn(seen) {
            verdict = select(FOREGROUND, SHADOW, is_shadow(seen));
        }
    }
    verdicts[local] = verdict << (local % 4u * 8u);
    workgroupBarrier();
    if local % 4u == 0u && job.first + id.x < job.pixels {
        mask[(job.first + id.x) / 4u] =
            verdicts[local] | verdicts[local + 1u] | verdicts[local + 2u] | verdicts[local + 3u];
    }
}
