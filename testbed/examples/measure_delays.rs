//! The far end of the `tcp` sink in `scripts/benchmark-moves`. It checks each record, and keeps its delay.
//!
//! `measure_delays KEYS once|repeats` prints the address that it listens on. A record is the CSV line `n,due,seen`:
//! its number, when it was due in Unix seconds, and how many records its key, `n % KEYS`, has had. Each line of
//! standard input is a question, whose answer waits for the records that it is about. A fault ends the program.
//!
//! | question | answer |
//! | --- | --- |
//! | `filled` | `ok`, once every key has had a record |
//! | `delays FROM TO` | the worst and the median delay, in milliseconds, of the records due between these times |
//! | `first FROM` | when the first record arrived that was due after this time |
//! | `complete` | how many records have come with no gap, once that covers all that had come when it was asked |

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use std::{env, process, thread};

/// A question fails once no gap has been closed for this long.
const PATIENCE: Duration = Duration::from_secs(120);

const LOOK_EVERY: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
struct Arrival {
    due_s: f64,
    arrived_s: f64,
}

#[derive(Default)]
struct Ledger {
    keys: u64,
    allows_repeats: bool,
    /// Every record below this number has come.
    complete: u64,
    /// The later ones that have come. Instances side by side overtake each other.
    ahead: BTreeSet<u64>,
    /// Every record due by then has come.
    complete_until_s: f64,
    arrivals: Vec<Arrival>,
}

type Shared = Arc<Mutex<Ledger>>;

impl Ledger {
    fn enter(&mut self, line: &str, arrived_s: f64) -> Result<(), String> {
        let (n, due_s, seen) = parse(line).ok_or_else(|| format!("{line:?} is no record"))?;
        let expected = n / self.keys + 1;
        if seen != expected {
            return Err(format!("record {n} has the count {seen}, not {expected}"));
        }
        let is_new = n >= self.complete && self.ahead.insert(n);
        if !is_new && !self.allows_repeats {
            return Err(format!("record {n} came twice"));
        }
        while self.ahead.remove(&self.complete) {
            self.complete += 1;
            self.complete_until_s = self.complete_until_s.max(due_s);
        }
        self.arrivals.push(Arrival { due_s, arrived_s });
        Ok(())
    }

    /// The last to arrive comes first. No record arrives before it is due, so older ones need no look.
    fn due_after(&self, from_s: f64) -> impl Iterator<Item = Arrival> {
        let recent = self.arrivals.iter().rev().take_while(move |arrival| arrival.arrived_s > from_s - 1.0);
        recent.filter(move |arrival| arrival.due_s > from_s).copied()
    }
}

fn parse(line: &str) -> Option<(u64, f64, u64)> {
    let (n, rest) = line.split_once(',')?;
    let (due_s, seen) = rest.split_once(',')?;
    Some((n.parse().ok()?, due_s.parse().ok()?, seen.parse().ok()?))
}

fn lock(ledger: &Shared) -> MutexGuard<'_, Ledger> {
    ledger.lock().unwrap_or_else(PoisonError::into_inner)
}

fn receive(stream: TcpStream, ledger: &Shared) -> Result<(), String> {
    let (mut reader, mut line) = (BufReader::new(stream), String::new());
    // A connection that breaks may end in half a line. Whatever that loses shows as a gap.
    while reader.read_line(&mut line).is_ok() {
        let Some(whole) = line.strip_suffix('\n') else { break };
        if whole != "n,due,seen" {
            let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            lock(ledger).enter(whole, now.as_secs_f64())?;
        }
        line.clear();
    }
    Ok(())
}

fn wait_for<T>(ledger: &Shared, find: impl Fn(&Ledger) -> Option<T>) -> Result<T, String> {
    let (mut complete, mut since) = (0, Instant::now());
    loop {
        let ledger = lock(ledger);
        if let Some(found) = find(&ledger) {
            return Ok(found);
        } else if ledger.complete > complete {
            (complete, since) = (ledger.complete, Instant::now());
        } else if since.elapsed() > PATIENCE {
            return Err(format!(
                "record {complete} has not come, and {} later ones have",
                ledger.ahead.len()
            ));
        }
        drop(ledger);
        thread::sleep(LOOK_EVERY);
    }
}

fn delays(ledger: &Shared, from_s: f64, to_s: f64) -> Result<String, String> {
    let mut delays_ms: Vec<f64> = wait_for(ledger, |ledger| {
        let due = ledger.due_after(from_s).filter(|arrival| arrival.due_s <= to_s);
        let delays_ms = due.map(|arrival| 1e3 * (arrival.arrived_s - arrival.due_s));
        (ledger.complete_until_s > to_s).then(|| delays_ms.collect())
    })?;
    delays_ms.sort_by(f64::total_cmp);
    let worst = delays_ms.last().ok_or("no record was due in that time")?;
    Ok(format!("{worst:.2} {:.2}", delays_ms[delays_ms.len() / 2]))
}

fn answer(question: &str, ledger: &Shared) -> Result<String, String> {
    let time = |text: &str| text.parse::<f64>().map_err(|_| format!("{text:?} is no time"));
    match question.split_whitespace().collect::<Vec<_>>()[..] {
        ["filled"] => wait_for(ledger, |ledger| (ledger.complete >= ledger.keys).then(|| "ok".to_owned())),
        ["delays", from, to] => delays(ledger, time(from)?, time(to)?),
        ["first", from] => {
            let from_s = time(from)?;
            wait_for(ledger, |ledger| Some(format!("{:.6}", ledger.due_after(from_s).last()?.arrived_s)))
        }
        ["complete"] => {
            let highest = lock(ledger).ahead.last().copied();
            wait_for(ledger, |ledger| (Some(ledger.complete) > highest).then(|| ledger.complete.to_string()))
        }
        _ => Err(format!("{question:?} is no question")),
    }
}

fn serve() -> Result<(), String> {
    let usage = || "usage: measure_delays KEYS once|repeats".to_owned();
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [keys, mode] = &arguments[..] else { return Err(usage()) };
    let keys = keys
        .parse()
        .ok()
        .filter(|keys| *keys > 0 && (mode == "once" || mode == "repeats"))
        .ok_or_else(usage)?;
    let ledger =
        Shared::new(Mutex::new(Ledger { keys, allows_repeats: mode == "repeats", ..Ledger::default() }));
    let listener = TcpListener::bind("127.0.0.1:0").map_err(|error| error.to_string())?;
    println!("{}", listener.local_addr().map_err(|error| error.to_string())?);
    let shared = ledger.clone();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let ledger = shared.clone();
            thread::spawn(move || receive(stream, &ledger).unwrap_or_else(fail));
        }
    });
    for question in io::stdin().lines() {
        println!("{}", answer(&question.map_err(|error| error.to_string())?, &ledger)?);
    }
    Ok(())
}

fn fail(fault: String) {
    eprintln!("measure_delays: {fault}");
    process::exit(1)
}

fn main() {
    serve().unwrap_or_else(fail);
}
