//! The steps of the demo. Each does something to the cluster, and waits for what comes of it.

use std::time::{Duration, Instant};

use garua_coordinator::api::{InstanceState, LogQuery, NodeStatus, OperationState};
use garua_netem::{Change, LinkSettings};
use garua_testbed::{Error, Recording, Span};
use garua_units::show::{bytes, milliseconds};

use super::{Demo, FACTORIES, HARBOUR, say};
use crate::failure::Failure;
use crate::terminal::{self, grouped};

/// The stage whose state is the running count.
const TALLY: &str = "tally";
const BAD_ROUND_TRIP: Duration = Duration::from_millis(300);
const MAX_REACTION: Duration = Duration::from_secs(80);
const MIN_MEASURING: Duration = Duration::from_secs(1);

impl Demo {
    pub(super) fn tell_story(&mut self) -> Result<(), Failure> {
        terminal::print(
            "\nFactories in Milan and Singapore number their readings. The cloud smooths and counts them, for an\n\
             office in Virginia. In Lima, a camera counts the boats in the harbour.",
        )?;
        self.watch_count()?;
        self.move_to_camera()?;
        let near = self.host_of_tally()?;
        let usual = self.set_link(&near, BAD_ROUND_TRIP)?;
        self.await_reaction(&near)?;
        self.cut_off_site()?;
        self.kill_node()?;
        self.set_link(&near, usual)?;
        say(&format!("The link from Milan to {near} is mended too."))
    }

    fn move_to_camera(&mut self) -> Result<(), Failure> {
        terminal::print(&format!(
            "\n1. A move. The camera's frames travel to Virginia and back, for one stage. It is brought to Lima while it runs:\n  \
             garua migrate {HARBOUR} moving --to lima"
        ))?;
        let before = self.wan_bytes_per_s()?;
        let client = self.cluster.client();
        let id = client.migrate(HARBOUR, "moving", 0, "lima").map_err(Error::from)?.id;
        let done = self.wait_for("the move", || {
            Ok(Some(client.operation(id)?).filter(|operation| operation.state.has_ended()))
        })?;
        if done.state != OperationState::Done {
            return Err(Failure::running(format!("the move failed: {}", done.error.unwrap_or_default())));
        }
        say(&format!(
            "It took {} of state along, and paused for {}.",
            bytes(done.state_bytes.unwrap_or(0) as f64),
            milliseconds(done.pause_ms.unwrap_or(0.0))
        ))?;
        self.watch_count()?;
        say(&format!(
            "The WAN carried {}/s before, and carries {}/s now.",
            bytes(before),
            bytes(self.wan_bytes_per_s()?)
        ))
    }

    fn await_reaction(&self, near: &str) -> Result<(), Failure> {
        terminal::print(&format!(
            "\n2. A link degrades. The count is kept on {near}, and the round trip there from Milan rises to {BAD_ROUND_TRIP:?}.\n   \
             Nobody tells the cluster."
        ))?;
        let started = Instant::now();
        let host = self.wait_for("the cluster's reaction", || {
            Ok(self.running_tally()?.filter(|host| host != near || started.elapsed() > MAX_REACTION))
        })?;
        if host == near {
            return say(
                "It has left the count where it is so far. On a busy machine it holds back, since moves there may not help.",
            );
        }
        let events =
            self.cluster.client().events(Some(FACTORIES), LogQuery::default()).map_err(Error::from)?;
        let decision = events.iter().rfind(|event| event.kind == "adapt-started");
        let why = decision
            .and_then(|event| event.message.rsplit_once(": "))
            .map(|(_, why)| format!(", since {why}"));
        say(&format!("It has moved the count to {host} by itself{}.", why.unwrap_or_default()))?;
        self.watch_count()
    }

    fn cut_off_site(&mut self) -> Result<(), Failure> {
        terminal::print("\n3. A site is cut off. Singapore goes on reading, and keeps its records on disk.")?;
        let site = || "singapore".to_owned();
        self.change(&Change::Isolate { site: site() })?;
        self.wait_for("the cluster to miss Singapore", || {
            Ok(self
                .cluster
                .client()
                .nodes()?
                .into_iter()
                .find(|node| node.site == site() && node.status != NodeStatus::Up))
        })?;
        say("The cluster misses it. Milan's count goes on:")?;
        self.watch_count()?;
        let [_, stuck] = self.counts();
        self.change(&Change::HealSite { site: site() })?;
        self.wait_for(
            "Singapore's records",
            || Ok((self.counts()[1].counted > stuck.counted).then_some(())),
        )?;
        say(&format!("The link is back, and Singapore's count catches up from {}:", grouped(stuck.counted)))?;
        self.watch_count()
    }

    fn kill_node(&mut self) -> Result<(), Failure> {
        // Right after a move, the checkpoints may not be on a second node yet.
        self.wait_for("the count to have two holders", || {
            let mut regions = self.status(FACTORIES)?.regions.into_iter();
            Ok(regions
                .find(|region| region.site.is_none() && region.holders.len() > 1 && region.joining.is_none()))
        })?;
        let victim = self.host_of_tally()?;
        terminal::print(&format!(
            "\n4. A node dies. {victim}, which has the count in its memory, gets SIGKILL."
        ))?;
        let killed_at = Instant::now();
        self.cluster.kill(&victim)?;
        let host = self.wait_for("the count to fail over", || {
            Ok(self.running_tally()?.filter(|host| *host != victim))
        })?;
        say(&format!(
            "After {:.1} s the count goes on from its checkpoint, on {host}:",
            killed_at.elapsed().as_secs_f64()
        ))?;
        self.watch_count()?;
        self.cluster.restart(&victim)?;
        let awaited = [victim];
        self.stop.clone().wait_for(|| Ok(self.cluster.have_started(&awaited)?.then_some(())))?;
        say(&format!("{} is started again, and rejoins.", awaited[0]))
    }

    fn host_of_tally(&self) -> Result<String, Error> {
        self.wait_for("the count to run", || self.running_tally())
    }

    fn running_tally(&self) -> Result<Option<String>, Error> {
        let mut instances = self.status(FACTORIES)?.instances.into_iter();
        Ok(instances
            .find(|instance| instance.stage == TALLY && instance.state == InstanceState::Running)
            .map(|tally| tally.node))
    }

    fn wan_bytes_per_s(&mut self) -> Result<f64, Error> {
        let mut recording = Recording::new(self.cluster.emulation().traffic()?);
        let started = Instant::now();
        self.linger(MIN_MEASURING.max(self.watch / 5))?;
        let span = Span { since_s: 0.0, until_s: started.elapsed().as_secs_f64() };
        recording.add_traffic(span.until_s, &self.cluster.emulation().traffic()?);
        Ok(recording.wan_bytes(span) / span.seconds())
    }

    /// Sets the round trip between Milan and a site, and gives what it was.
    fn set_link(&mut self, site: &str, round_trip: Duration) -> Result<Duration, Error> {
        let network = self.cluster.emulation().network();
        let before =
            network.round_trip(network.site_of("milan")?, network.site_of(site)?).unwrap_or_default();
        let settings =
            LinkSettings::parse([("round_trip", format!("{}us", round_trip.as_micros()).as_str())])
                .map_err(Error::Invalid)?;
        self.change(&Change::Link { from: "milan".into(), to: site.into(), both_ways: true, settings })?;
        Ok(before)
    }

    fn change(&mut self, change: &Change) -> Result<(), Error> {
        Ok(self.cluster.emulation().apply(change)?)
    }
}
