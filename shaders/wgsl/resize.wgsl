// Resizes an image and converts its colours, to the same bytes as the video crate's `resize` does. A thread has four.

struct Job {
    source_width: u32,
    source_channels: u32,
    width: u32,
    channels: u32,
    bytes: u32,
    // How many weights follow the first position, in each entry of a table.
    span_across: u32,
    span_down: u32,
}

var<immediate> job: Job;
@group(0) @binding(0) var<storage, read> source: array<u32>;
@group(0) @binding(1) var<storage, read> across: array<u32>;
@group(0) @binding(2) var<storage, read> down: array<u32>;
@group(0) @binding(3) var<storage, read_write> result: array<u32>;

const WEIGHT_BITS = 12u;
const HALF = 2048u;

fn blend(pixel: u32, channel: u32) -> u32 {
    let columns = pixel % job.width * (job.span_across + 1u);
    let rows = pixel / job.width * (job.span_down + 1u);
    var sum = HALF;
    for (var x = 0u; x < job.span_across; x++) {
        var column = HALF;
        for (var y = 0u; y < job.span_down; y++) {
            let index = ((down[rows] + y) * job.source_width + across[columns] + x) * job.source_channels + channel;
            column += down[rows + 1u + y] * extractBits(source[index / 4u], index % 4u * 8u, 8u);
        }
        sum += across[columns + 1u + x] * (column >> WEIGHT_BITS);
    }
    return sum >> WEIGHT_BITS;
}

fn value(index: u32) -> u32 {
    if job.channels < job.source_channels {
        return (77u * blend(index, 0u) + 150u * blend(index, 1u) + 29u * blend(index, 2u) + 128u) >> 8u;
    }
    return blend(index / job.channels, index % job.source_channels);
}

@compute @workgroup_size(256)
fn main(@builtin(global_invocation_id) id: vec3u) {
    if 4u * id.x >= job.bytes {
        return;
    }
    var word = 0u;
    for (var part = 0u; part < 4u; part++) {
        word |= value(min(4u * id.x + part, job.bytes - 1u)) << (8u * part);
    }
    result[id.x] = word;
}
