// Makes the gain the median of those ratios that are not 0, if there are any. One group of threads finds it bit by
// bit, since positive floats are in the order of their bits.

struct Job {
    max_gain: f32,
}

var<immediate> job: Job;
@group(0) @binding(0) var<storage, read> ratios: array<u32>;
@group(0) @binding(1) var<storage, read_write> gain: array<f32>;

const SAMPLES = 2048u;
const THREADS = 256u;

var<workgroup> counts: array<atomic<u32>, 32>;

// Each call needs a counter of its own.
fn count_below(bound: u32, counter: u32, local: u32) -> u32 {
    var own = 0u;
    for (var index = local; index < SAMPLES; index += THREADS) {
        own += u32(ratios[index] < bound);
    }
    atomicAdd(&counts[counter], own);
    workgroupBarrier();
    return atomicLoad(&counts[counter]);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) local: u32) {
    let zeros = count_below(1u, 0u, local);
    let middle = zeros + (SAMPLES - zeros) / 2u;
    var median = 0u;
    for (var bit = 1u; bit < 32u; bit++) {
        let higher = median | (0x80000000u >> bit);
        median = select(median, higher, count_below(higher, bit, local) <= middle);
    }
    if local == 0u && zeros < SAMPLES {
        gain[0] = clamp(bitcast<f32>(median), 1.0 / job.max_gain, job.max_gain);
    }
}
