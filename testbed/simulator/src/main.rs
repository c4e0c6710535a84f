//! Runs a range of seeds. `scripts/simulate` builds and starts it.

use std::process::ExitCode;

use garua_simulator::{Tally, simulate};

const USAGE: &str = "usage: simulate [FIRST] [COUNT] [--trace] [--keep-going]";

fn main() -> ExitCode {
    let mut arguments: Vec<String> = std::env::args().skip(1).collect();
    let [traces, keeps_going] =
        ["--trace", "--keep-going"].map(|flag| arguments.extract_if(.., |it| it == flag).count() > 0);
    let (first, count) =
        match arguments.iter().map(|it| it.parse()).collect::<Result<Vec<u64>, _>>().as_deref() {
            Ok([]) => (0, 1000),
            Ok([first]) => (*first, 1000),
            Ok([first, count]) => (*first, *count),
            _ => {
                eprintln!("error: `{}` is not one or two whole numbers\n{USAGE}", arguments.join(" "));
                return ExitCode::from(2);
            }
        };
    let (mut tally, mut passed) = (Tally::default(), 0);
    for seed in (first..=u64::MAX).take(count as usize) {
        match simulate(seed, traces) {
            Ok(more) => {
                tally.add(&more);
                passed += 1;
            }
            Err(failure) => {
                println!("{failure}");
                if !keeps_going {
                    return ExitCode::FAILURE;
                }
            }
        }
    }
    println!("{tally}\n{passed} of {count} seeds pass");
    if passed == count { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
