//! The scenarios that `scripts/soak` draws.

use std::process::Command;

use crate::harness::Process;

#[test]
fn every_seed_of_the_shortest_soak_has_faults() {
    let program = "from soak.faults import timeline; print(sum(bool(timeline(n, 120)) for n in range(100)))";
    let mut command = Command::new("python3");
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/testbed")).args(["-B", "-c", program]);
    assert_eq!(Process::start(command).wait().expect(0, &[]).stdout, "100\n");
}
