use std::time::Duration;

use proptest::{prelude::*, test_runner::RngSeed};

use super::{
    link::{Fate, LinkModel},
    wan::{Arrival, WanModel},
};
use crate::{Link, Network};

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

fn wan(description: &str) -> WanModel<u32> {
    WanModel::new(Network::from_toml(description, "net.toml").unwrap())
}

/// Each packet's time of sending, and its fate.
fn run(link: Link, seed: u64, count: u32, interval: Duration) -> Vec<(Duration, Fate)> {
    let mut model = LinkModel::new(seed);
    (0..count).map(|number| interval * number).map(|now| (now, model.send(&link, now, 1250))).collect()
}

fn deliveries(fates: &[(Duration, Fate)]) -> impl Iterator<Item = (Duration, Duration)> {
    fates.iter().filter_map(|(sent, fate)| match fate {
        Fate::Delivered { at, .. } => Some((*sent, *at)),
        _ => None,
    })
}

#[track_caller]
fn assert_near(measured: f64, described: f64, tolerance: f64) {
    assert!((measured / described - 1.0).abs() <= tolerance, "{measured} is not {described}");
}

#[test]
fn jitter_keeps_order_mean_and_deviation_at_any_rate() {
    let link = Link { delay: ms(20), jitter: ms(2), ..Link::default() };
    for interval_us in [100, 3_000, 15_000, 1_000_000] {
        let fates = run(link, 1, 100_000, Duration::from_micros(interval_us));
        assert!(deliveries(&fates).map(|(_, at)| at).is_sorted());
        let delays_ms: Vec<f64> =
            deliveries(&fates).map(|(sent, at)| (at - sent).as_secs_f64() * 1e3).collect();
        let mean = |of: fn(f64) -> f64| delays_ms.iter().copied().map(of).sum::<f64>() / 1e5;
        assert_near(mean(|delay| delay), 20.0, 0.015);
        assert_near(mean(|delay| (delay - 20.0).powi(2)).sqrt(), 2.0, 0.07);
        assert_near(mean(|delay| f64::from((delay - 20.0).abs() < 2.0)), 0.683, 0.05);
    }
}

#[test]
fn loss_has_its_share_and_bursts_their_length() {
    let random = Link { loss: 0.01, ..Link::default() };
    let bursty = Link { burst_loss: 0.05, burst_packets: 8.0, ..Link::default() };
    for (link, length) in [(random, 1.01), (bursty, 8.0)] {
        let lost: Vec<bool> =
            run(link, 2, 300_000, ms(1)).iter().map(|(_, fate)| *fate == Fate::Lost).collect();
        let bursts: Vec<usize> = lost.split(|lost| !lost).map(<[bool]>::len).filter(|len| *len > 0).collect();
        let total = bursts.iter().sum::<usize>() as f64;
        assert_near(total / 3e5, link.total_loss(), 0.1);
        assert_near(total / bursts.len() as f64, length, 0.1);
    }
}

#[test]
fn reordering_and_duplication_have_their_shares() {
    let fates =
        run(Link { delay: ms(40), reorder: 0.1, duplicate: 0.05, ..Link::default() }, 3, 50_000, ms(1));
    let arrivals: Vec<Duration> = deliveries(&fates).map(|(_, at)| at).collect();
    let overtaken = arrivals.windows(6).filter(|next| next.iter().any(|at| *at < next[0])).count();
    let doubled =
        fates.iter().filter(|(_, fate)| matches!(fate, Fate::Delivered { duplicate_at: Some(_), .. }));
    assert_near(overtaken as f64 / 5e4, 0.1, 0.1);
    assert_near(doubled.count() as f64 / 5e4, 0.05, 0.1);
}

#[test]
fn a_full_link_runs_at_its_bandwidth_behind_a_bounded_queue() {
    let link = Link { bits_per_s: Some(5_000_000), queue_bytes: Some(62_500), ..Link::default() };
    let fates = run(link, 4, 10_000, ms(1));
    let last = deliveries(&fates).last().unwrap().1;
    assert_near(deliveries(&fates).count() as f64 * 1e4 / last.as_secs_f64(), 5e6, 0.001);
    assert_near(deliveries(&fates).map(|(sent, at)| at - sent).max().unwrap().as_secs_f64(), 0.1, 0.02);
    assert!(fates.iter().all(|(_, fate)| *fate != Fate::Lost));
}

fn drain(model: &mut WanModel<u32>) -> Vec<Arrival<u32>> {
    let mut arrivals = Vec::new();
    while let Some(now) = model.next_deadline() {
        arrivals.extend(model.poll(now));
    }
    arrivals
}

#[test]
fn an_access_link_is_shared_and_every_packet_is_counted() {
    let mut model =
        wan("sites = { shop = { access = { bandwidth = '10Mbit/s', loss = '2%' } }, a = {}, b = {} }
         links = [{ from = 'a', to = 'shop', delay = '50ms' }]");
    // Each of the two alone would fill the link.
    for number in 0..10_000 {
        model.send(ms(1) * number, 1, 0, 1250, number);
        model.send(ms(1) * number + Duration::from_micros(500), 2, 0, 1250, number);
    }
    let arrivals = drain(&mut model);
    assert!(arrivals.is_sorted_by_key(|arrival| arrival.at));
    assert_near(arrivals.len() as f64 * 1e4 / arrivals.last().unwrap().at.as_secs_f64(), 1e7, 0.01);
    for (from, row) in [1, 2].into_iter().zip(model.traffic()) {
        let arrived = arrivals.iter().filter(|arrival| arrival.from == from).count() as u64;
        assert_eq!((row.sent.packets, row.sent.bytes), (10_000, 12_500_000));
        assert_eq!(arrived + row.lost.packets + row.dropped.packets, 10_000);
        assert_near(row.lost.packets as f64, 200.0, 0.25);
    }
}

#[test]
fn a_route_adds_its_three_links_exactly() {
    let mut model = wan(
        "default_link = { delay = '20ms' }
         sites.a = { access = { up = { delay = '1ms' }, down = { delay = '2ms' } }, inside = { delay = '3ms' } }
         sites.b = { access = { up = { delay = '4ms' }, down = { delay = '8ms' } } }",
    );
    for (from, to) in [(0, 1), (1, 0), (0, 0), (0, 9)] {
        model.send(ms(0), from, to, 100, 0);
    }
    assert_eq!(model.poll(ms(2)), None);
    let arrivals: Vec<_> =
        drain(&mut model).iter().map(|arrival| (arrival.from, arrival.to, arrival.at)).collect();
    assert_eq!(arrivals, [(0, 0, ms(3)), (1, 0, ms(26)), (0, 1, ms(29))]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_link_is_causal_ordered_and_repeatable(
        seed: u64,
        (delay, jitter, interval) in (0..50u64, 0..100u64, 0..5u64),
        (loss, burst_loss) in (0.0..1.0, 0.0..0.5),
        bits_per_s in proptest::option::of(1000..100_000_000u64),
    ) {
        let link = Link { delay: ms(delay), jitter: ms(jitter), loss, burst_loss, bits_per_s, ..Link::default() };
        let fates = run(link, seed, 100, ms(interval));
        prop_assert!(deliveries(&fates).all(|(sent, at)| at >= sent));
        prop_assert!(deliveries(&fates).map(|(_, at)| at).is_sorted());
        prop_assert_eq!(fates, run(link, seed, 100, ms(interval)));
    }
}
