// Compares the brightness of a frame with the background's, for those samples that lie in one band of the model.
// It follows the video crate's `background/exposure.rs`. A sample that tells nothing is left at 0.

struct Job {
    first: u32,
    lanes: u32,
    pixels: u32,
    channels: u32,
}

var<immediate> job: Job;
@group(0) @binding(0) var<storage, read> frame: array<u32>;
@group(0) @binding(1) var<storage, read> planes: array<f32>;
@group(0) @binding(2) var<storage, read_write> ratios: array<f32>;

const LANES = 16u;
const MAX_GAUSSIANS = 5u;
const MEANS = 2u;
const STRIDE = 1000003u;
const DARKEST = 8.0;
const LIGHTEST = 250.0;

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let pixel = id.x * STRIDE % job.pixels;
    if id.x >= job.pixels || pixel < job.first || pixel >= job.first + job.lanes {
        return;
    }
    let lane = pixel - job.first;
    let means = (lane / LANES * MAX_GAUSSIANS * (MEANS + job.channels) + MEANS) * LANES + lane % LANES;
    var seen = 0.0;
    var known = 0.0;
    for (var channel = 0u; channel < job.channels; channel++) {
        let index = pixel * job.channels + channel;
        seen += f32(extractBits(frame[index / 4u], index % 4u * 8u, 8u));
        known += planes[means + channel * LANES];
    }
    let channels = f32(job.channels);
    if min(seen, known) >= DARKEST * channels && max(seen, known) < LIGHTEST * channels {
        ratios[id.x] = select(known / seen, 1.0, known == seen);
    }
}
