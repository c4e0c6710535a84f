//! Measures a few networks through one back end, prints described against measured, and fails on a miss.
//!
//! Usage: `check_links emulator | namespaces | tc`. `tc` is `namespaces`, but insists on the kernel's netem.

use std::{error::Error, process::ExitCode, time::Duration};

use garua_netem::{Backend, Change, Emulation, HostSocket, LinkSettings, Network, Shaping, Tally, Traffic};

const NETWORK: &str = r#"
[sites.cloud]
[sites.far]
[sites.bursty]
[sites.shop]
access = { delay = "15ms", up = { bandwidth = "2Mbit/s" }, down = { bandwidth = "6Mbit/s" } }
inside = { round_trip = "4ms" }
nat = true

[nodes]
cloud = {}
far = {}
bursty = {}
shop = {}
till = { site = "shop" }

[[links]]
between = ["cloud", "far"]
round_trip = "100ms"
loss = "1%"
bandwidth = "20Mbit/s"

[[links]]
between = ["cloud", "bursty"]
delay = "40ms"
jitter = "2ms"
burst_loss = "5%"
burst_length = 3
bandwidth = "5Mbit/s"

[[links]]
between = ["cloud", "shop"]
delay = "5ms"
"#;

const WAIT: Duration = Duration::from_secs(1);

type Outcome<T> = Result<T, Box<dyn Error>>;

fn main() -> Outcome<ExitCode> {
    let mode = std::env::args().nth(1).unwrap_or_default();
    let backend = match mode.as_str() {
        "emulator" => Backend::Emulator,
        "namespaces" | "tc" => Backend::Namespaces,
        _ => return Err("usage: check_links emulator | namespaces | tc".into()),
    };
    let mut emulation = Emulation::start(Network::from_toml(NETWORK, "check_links.toml")?, backend)?;
    println!("{}", emulation.shaping());
    if mode == "tc" && *emulation.shaping() != Shaping::Kernel {
        return Ok(ExitCode::FAILURE);
    }
    let mut passed = true;
    for (from, to, seconds) in [
        ("cloud", "far", 15),
        ("cloud", "bursty", 15),
        ("shop", "cloud", 3),
        ("cloud", "shop", 3),
        ("shop", "till", 1),
    ] {
        passed &= measure(&emulation, from, to, seconds)?;
    }
    let far = traffic(&mut emulation, "cloud", "far")?;
    println!("\ncloud to far: sent {:?}, lost {:?}, dropped {:?}", far.sent, far.lost, far.dropped);
    let lost_share = far.lost.packets as f64 / far.sent.packets as f64;
    passed &= report(
        "counters tell loss from a full queue",
        (lost_share - 0.01).abs() < 0.002 && far.dropped != Tally::default(),
    );

    change_far(&mut emulation, [("round_trip", "30ms"), ("loss", "0%"), ("bandwidth", "8Mbit/s")])?;
    passed &= measure(&emulation, "cloud", "far", 3)?;
    println!();
    passed &= check_partition(&mut emulation)?;
    passed &= check_nat(&mut emulation)?;
    passed &= check_disorder(&mut emulation)?;
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn measure(emulation: &Emulation, from: &str, to: &str, seconds: u64) -> Outcome<bool> {
    let measurement = emulation.measure(from, to, Duration::from_secs(seconds))?;
    println!("\n{from} to {to}\n{measurement}");
    Ok(measurement.agrees())
}

fn report(claim: &str, holds: bool) -> bool {
    println!("{claim}: {}", if holds { "ok" } else { "MISS" });
    holds
}

fn traffic(emulation: &mut Emulation, from: &str, to: &str) -> Outcome<Traffic> {
    Ok(emulation.traffic()?.into_iter().find(|row| row.from == from && row.to == to).unwrap_or_default())
}

fn change_far<const N: usize>(emulation: &mut Emulation, settings: [(&str, &str); N]) -> Outcome<()> {
    let settings = LinkSettings::parse(settings)?;
    Ok(emulation.apply(&Change::Link {
        from: "cloud".into(),
        to: "far".into(),
        both_ways: true,
        settings,
    })?)
}

/// Sends 200 numbered packets, and returns the numbers as they arrive.
fn arrivals(from: &HostSocket, to: &HostSocket) -> Outcome<Vec<u8>> {
    for number in 0..200 {
        from.send_to(&[number], to.address()?)?;
        std::thread::sleep(Duration::from_micros(500));
    }
    let mut numbers = Vec::new();
    while let Some((payload, _)) = to.receive(WAIT)? {
        numbers.extend(payload);
    }
    Ok(numbers)
}

fn check_partition(emulation: &mut Emulation) -> Outcome<bool> {
    let (cloud, far) = (emulation.bind("cloud")?, emulation.bind("far")?);
    let before = traffic(emulation, "cloud", "far")?;
    emulation.apply(&Change::Partition { from: "cloud".into(), to: "far".into(), both_ways: false })?;
    let (there, back) = (arrivals(&cloud, &far)?.len(), arrivals(&far, &cloud)?.len());
    emulation.apply(&Change::HealAll)?;
    let healed = arrivals(&cloud, &far)?.len();
    let dropped = traffic(emulation, "cloud", "far")?.dropped.packets - before.dropped.packets;
    let claim = format!(
        "one-way partition, of 200: {there} cross, {dropped} are dropped, {back} come back, {healed} cross once healed"
    );
    Ok(report(&claim, (there, dropped, back, healed) == (0, 200, 200, 200)))
}

fn check_nat(emulation: &mut Emulation) -> Outcome<bool> {
    let (cloud, shop) = (emulation.bind("cloud")?, emulation.bind("shop")?);
    let closed = arrivals(&cloud, &shop)?.is_empty();
    let mut addresses = Vec::new();
    for _ in 0..2 {
        shop.send_to(b"hello", cloud.address()?)?;
        addresses.push(cloud.receive(WAIT)?.ok_or("nothing came out of the NAT")?.1.ip());
        emulation.change_address("shop")?;
    }
    let claim = format!("a NAT admits nothing unasked, and changes its address {addresses:?}");
    Ok(report(&claim, closed && addresses[0] != addresses[1]))
}

fn check_disorder(emulation: &mut Emulation) -> Outcome<bool> {
    let (cloud, far) = (emulation.bind("cloud")?, emulation.bind("far")?);
    change_far(emulation, [("jitter", "5ms")])?;
    let jittered = arrivals(&cloud, &far)?;
    change_far(emulation, [("reorder", "20%"), ("duplicate", "20%")])?;
    let disordered = arrivals(&cloud, &far)?;
    let claim =
        format!("reordering and duplication at 20%: {} of 200 arrive, out of order", disordered.len());
    Ok(report("jitter alone keeps the order", jittered.len() == 200 && jittered.is_sorted())
        & report(&claim, (220..=260).contains(&disordered.len()) && !disordered.is_sorted()))
}
