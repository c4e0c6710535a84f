//! A binary that has all of Garua, and a source, an operator and a sink of its own.
//!
//! `cargo run --example own_stages -- run examples/own-stages/plan.toml`

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use garua::{Error, Garua, Operator, Read, Sink, Source, Type};
use serde::{Deserialize, Serialize};

/// Stands for a device: three meters whose counters wrap around at 1,000.
struct Meters {
    readings: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MetersConfig {
    readings: u64,
}

#[derive(Serialize, Deserialize)]
struct Reading {
    meter: u64,
    counter: u64,
}

impl Source for Meters {
    type Config = MetersConfig;
    type Output = Reading;
    type Position = u64;

    const FIELDS: &[(&str, Type)] = &[("meter", Type::Int), ("counter", Type::Int)];

    fn open(config: MetersConfig, _given: &u64) -> Result<Self, Error> {
        Ok(Self { readings: config.readings })
    }

    fn read(&mut self, given: &mut u64) -> Result<Read<Reading>, Error> {
        if *given == self.readings {
            return Ok(Read::End);
        }
        let reading = Reading { meter: *given % 3, counter: *given / 3 * 400 % 1000 };
        *given += 1;
        Ok(Read::Record(reading))
    }
}

/// Turns a counter that wraps around into a total.
struct Unwrap {
    modulus: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct UnwrapConfig {
    modulus: u64,
}

#[derive(Serialize, Deserialize)]
struct Total {
    meter: u64,
    total: u64,
}

impl Operator for Unwrap {
    type Config = UnwrapConfig;
    type Input = Reading;
    type Output = Total;
    type State = u64;

    const FIELDS: &[(&str, Type)] = &[("meter", Type::Int), ("total", Type::Int)];

    fn new(config: UnwrapConfig) -> Result<Self, Error> {
        Ok(Self { modulus: config.modulus })
    }

    fn process(&mut self, reading: Reading, total: &mut u64) -> Result<Vec<Total>, Error> {
        if reading.counter >= self.modulus {
            return Err(format!("the counter is not below {}", self.modulus).into());
        }
        *total += (reading.counter + self.modulus - *total % self.modulus) % self.modulus;
        Ok(vec![Total { meter: reading.meter, total: *total }])
    }
}

struct Report(File);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ReportConfig {
    path: PathBuf,
}

impl Sink for Report {
    type Config = ReportConfig;
    type Input = Total;

    fn open(config: ReportConfig) -> Result<Self, Error> {
        Ok(Self(File::options().append(true).create(true).open(config.path)?))
    }

    fn write(&mut self, totals: Vec<Total>) -> Result<(), Error> {
        let lines = totals.iter().map(|Total { meter, total }| format!("meter {meter} is at {total}\n"));
        Ok(self.0.write_all(lines.collect::<String>().as_bytes())?)
    }
}

fn main() -> ExitCode {
    Garua::new().source::<Meters>("meters").operator::<Unwrap>("unwrap").sink::<Report>("report").main()
}
