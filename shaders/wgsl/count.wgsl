// Half of a filter of the video crate's `morphology.rs`. A thread has four pixels.
// Going down, it counts the pixels that are set in a column. Going across, it adds those counts up and judges them.

struct Job {
    width: u32,
    height: u32,
    reach: u32,
    // How many must be set; 0 going down.
    least: u32,
}

var<immediate> job: Job;
@group(0) @binding(0) var<storage, read> source: array<u32>;
@group(0) @binding(1) var<storage, read_write> result: array<u32>;

fn byte(index: u32) -> u32 {
    return extractBits(source[index / 4u], index % 4u * 8u, 8u);
}

fn near(position: u32, shift: u32, size: u32) -> u32 {
    return min(max(position + shift, job.reach) - job.reach, size - 1u);
}

fn count(pixel: u32) -> u32 {
    let x = pixel % job.width;
    let y = pixel / job.width;
    var sum = 0u;
    if job.least == 0u {
        for (var shift = 0u; shift <= 2u * job.reach; shift++) {
            sum += byte(near(y, shift, job.height) * job.width + x) >> 7u;
        }
        return sum;
    }
    for (var shift = 0u; shift <= 2u * job.reach; shift++) {
        sum += byte(y * job.width + near(x, shift, job.width));
    }
    return select(0u, 255u, sum >= job.least);
}

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let pixels = job.width * job.height;
    if 4u * id.x >= pixels {
        return;
    }
    var word = 0u;
    for (var part = 0u; part < 4u; part++) {
        word |= count(min(4u * id.x + part, pixels - 1u)) << (8u * part);
    }
    result[id.x] = word;
}
