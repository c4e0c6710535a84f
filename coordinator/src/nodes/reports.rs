//! How the reports of nodes, and their silence, change the state.
//!
//! An ordinary report touches only its own node and the runs that it names. What takes all nodes or all runs
//! is done when one comes or goes, and in [`State::age_nodes`].

use std::time::{Duration, Instant};

use garua_node::protocol::{DeedReport, Directions, NodeReport, Repute, RunReport};
use garua_placement::Coordinate;
use garua_record::time;
use garua_transport::{LinkStats, PeerName};
use serde_json::json;

use super::sites::labels_of;
use super::uplinks::HeardUplink;
use super::{Heard, Node, Referrals, address_of, rooms};
use crate::api::NodeStatus;
use crate::events::About;
use crate::restored::{self, CONFIRM_WITHIN};
use crate::run::{bottlenecks, crew, deeds, switches};
use crate::state::State;
use crate::store::Shelf;

/// A deployment holds its plan's text, so that many would not fit one reply.
const MAX_UPDATES_IN_REPLY: usize = 4;

/// A longer wait between two looks at the nodes means that the coordinator stood still, and not they.
const OWN_STALL: Duration = Duration::from_secs(1);

impl State {
    /// What a node that sent this report has to catch up on.
    pub(crate) fn directions(&self, name: &PeerName, report: &NodeReport) -> Directions {
        let revoked = self.revocations.news_after(report.revoked_digest);
        let contact = self.referrals.contact_for(name, report.boot.wrapping_add(report.sequence));
        let repute = self.nodes.get(name).map(|node| Repute {
            address: node.address,
            is_draining: node.is_draining(),
            unavailability: node.availability.away_share() as f32,
        });

        let mut directions = Directions { revoked, contact, repute, ..Directions::default() };
        let reported = report.runs.iter().map(|reported| {
            let run = self.runs.get(&reported.plan).filter(|run| run.id == reported.run && !run.has_ended());
            (reported.run, reported.revision, run)
        });
        let dormant =
            report.dormant.iter().map(|id| (*id, u64::MAX, self.live_runs().find(|run| run.id == *id)));
        for (id, revision, run) in reported.chain(dormant).filter(|(id, ..)| !self.opening.contains_key(id)) {
            match run.map(|run| &run.live.published) {
                None => directions.stop.push(id),
                Some(Some(latest))
                    if latest.revision > revision && directions.updates.len() < MAX_UPDATES_IN_REPLY =>
                {
                    directions.updates.push((**latest).clone());
                }
                Some(_) => {}
            }
        }
        directions
    }

    /// Takes in a node's report, which came over `link`.
    pub(crate) fn hear(
        &mut self,
        name: &PeerName,
        report: NodeReport,
        link: Option<LinkStats>,
        now: Instant,
    ) {
        // It was under way when its node was removed.
        if !self.records.contains_key(&**name) {
            return;
        }
        self.end_drain_of_earlier_boot(name, report.boot);
        let seen = link.map(|link| link.remote.ip());
        let before = self.nodes.get(name);
        let heard = before.and_then(|node| node.heard.as_ref());
        if heard.is_some_and(|heard| heard.boot == report.boot && heard.sequence >= report.sequence) {
            return;
        }
        let news = match before {
            None => Some(("node-joined", format!("joined at site `{}`", report.info.site))),
            Some(_) if heard.is_some_and(|heard| heard.boot != report.boot) => {
                Some(("node-up", "restarted".into()))
            }
            Some(node) if node.is_troubled() => Some(("node-up", "is up again".into())),
            Some(_) => None,
        };
        let was_awaited = before.is_some_and(|node| node.awaited);
        let known_address = before.and_then(|node| node.address);
        let address = report.info.listen.and_then(|listen| address_of(listen, seen).or(known_address));
        let is_changed = news.is_some() || was_awaited || address != known_address;
        if let Some((kind, what)) = news {
            let details = json!({ "site": report.info.site, "address": address });
            self.events.record(kind, About::node(name), &format!("node `{name}` {what}"), details);
        }
        let told =
            heard.filter(|heard| heard.boot == report.boot).map_or(0, |heard| heard.disk.files_set_aside);
        if let files @ 1.. = report.disk.files_set_aside.saturating_sub(told) {
            let message = format!(
                "node `{name}` has set aside damaged or unfinished checkpoint files: {files}; see store/damaged in its data folder"
            );
            self.events.record("files-damaged", About::node(name), &message, json!({ "files": files }));
        }
        for reported in report.runs.iter().filter(|reported| reported.run < self.first_id) {
            let is_news = heard.is_none_or(|heard| !heard.runs.contains(&reported.run));
            if is_news && self.runs.get(&reported.plan).is_none_or(|run| run.id != reported.run) {
                restored::record_unknown(&mut self.events, name, reported);
            }
        }
        let record = self.records.entry(name.to_string()).or_default();
        let (availability, reserved) =
            before.map(|node| (node.availability, node.reserved)).unwrap_or_default();
        if is_changed || record.info.as_ref() != Some(&report.info) {
            (record.info, record.address, record.availability) =
                (Some(report.info.clone()), address, availability);
            record.last_heard_at = None;
            self.store.put(Shelf::Nodes, name, record);
        }
        let runs = report.runs.iter().map(|reported| reported.run).collect();
        let has_other_runs = heard.is_none_or(|heard| heard.runs != runs);
        let has_other_flags = before.is_some_and(|node| node.info != report.info);
        let earlier = heard.filter(|heard| heard.boot == report.boot);
        let told_deed = earlier.map_or(0, |heard| heard.told_deed);
        let spell = |holds: bool, since: Option<Instant>| holds.then(|| since.unwrap_or(now));
        let heard = Some(Heard {
            uplink: HeardUplink::of(&report, link),
            coordinate: Some(report.coordinate).filter(Coordinate::is_valid).unwrap_or_default(),
            scouting: report.scouting,
            told_deed: report.deeds.last().map_or(told_deed, |deed| deed.number),
            busy_since: spell(report.load.is_overloaded(), earlier.and_then(|heard| heard.busy_since)),
            slow_disk_since: spell(
                report.load.has_slow_disk(),
                earlier.and_then(|heard| heard.slow_disk_since),
            ),
            boot: report.boot,
            sequence: report.sequence,
            runs,
            disk: report.disk,
            filling: (earlier.map(|heard| heard.filling).unwrap_or_default()).after(
                report.disk.room_bytes,
                report.exchange.written_bytes,
                now,
            ),
            exchange: report.exchange,
            load: report.load,
            round_trip: link.map_or(Duration::MAX, |link| link.rtt),
        });
        let node = Node {
            labels: labels_of(&report.info, &self.site_records),
            info: report.info,
            address,
            status: NodeStatus::Up,
            drain: record.drain,
            silent_since: now,
            heard,
            awaited: false,
            availability,
            reserved,
        };
        self.nodes.insert(name.clone(), node);

        if is_changed {
            self.referrals = Referrals::among(&self.nodes);
        }
        if is_changed || has_other_runs {
            self.follow_node(name, is_changed, has_other_flags);
        }
        for reported in report.runs {
            let news = Vec::from_iter(
                report.deeds.iter().filter(|it| it.run == reported.run && it.number > told_deed),
            );
            self.hear_of_run(name, reported, news);
        }
    }

    /// For a node that has come, come back, or gained or lost a run.
    fn follow_node(&mut self, name: &PeerName, is_changed: bool, has_other_flags: bool) {
        let Some(node) = self.nodes.get(name) else { return };
        for run in self.runs.values_mut().filter(|run| !run.has_ended()) {
            if node.has_run(run.id) != Some(true) {
                run.live.forget(name);
            }
            let is_concerned = is_changed && (has_other_flags || crew::may_include(run, name, node));
            if is_concerned && run.follow_nodes(&self.nodes) {
                self.store.put(Shelf::Runs, run.name(), run);
            }
            // After the coordinator's start, operations wait for every node.
            if is_concerned || run.peers.contains_key(name) || !run.queue.is_empty() {
                run.live.wake.notify_one();
            }
        }
    }

    fn hear_of_run(&mut self, name: &PeerName, report: RunReport, news: Vec<&DeedReport>) {
        let run = self.runs.get_mut(&report.plan).filter(|run| run.id == report.run && !run.has_ended());
        let Some(run) = run else { return };
        let reserved = rooms::reservations([&*run]);
        let has_changed = run.absorb(name, report, &self.nodes) || !news.is_empty();
        rooms::amend_reservations(&mut self.nodes, reserved, run);
        bottlenecks::review(run, name, &self.nodes, &mut self.events);
        switches::review(run, name, &mut self.events);
        news.into_iter().for_each(|deed| deeds::record(run, deed.clone(), &mut self.events));
        if has_changed {
            self.store.put(Shelf::Runs, run.name(), run);
        }
        run.live.wake.notify_one();
    }

    /// Until its next report.
    pub(crate) fn suspect(&mut self, name: &PeerName) {
        if let Some(node) = self.nodes.get_mut(name).filter(|node| node.is_up()) {
            node.status = NodeStatus::Suspect;
            let message = format!("node `{name}` is suspect: it does not answer");
            self.events.record("node-suspect", About::node(name), &message, json!({}));
        }
    }

    /// Marks the nodes that have been silent for too long, works out anew what depends on all of them, and wakes
    /// the runs whose time has come.
    pub(crate) fn age_nodes(&mut self, now: Instant) {
        let elapsed = now.saturating_duration_since(std::mem::replace(&mut self.aged_at, now));
        let mut has_news = false;
        for (name, node) in self.nodes.iter_mut() {
            if elapsed > OWN_STALL {
                node.silent_since = now.min(node.silent_since + elapsed);
            } else if !node.awaited && !node.is_draining() {
                node.availability.note(elapsed, node.is_troubled());
            }
            let Some(status) = node.age(now) else { continue };
            let silence = now.saturating_duration_since(node.silent_since);
            if let Some(record) =
                self.records.get_mut(&**name).filter(|_| node.is_down() && node.heard.is_some())
            {
                record.last_heard_at = Some(time::now() - silence.as_micros() as i64);
                self.store.put(Shelf::Nodes, name, record);
            }
            let silent_s = silence.as_secs();
            let message = format!("node `{name}` is {status}: it has not reported for {silent_s} s");
            self.events.record(
                &format!("node-{status}"),
                About::node(name),
                &message,
                json!({ "silent_s": silent_s }),
            );
            has_news = true;
        }
        self.referrals = Referrals::among(&self.nodes);
        self.tally_reservations();

        let may_confirm = now.saturating_duration_since(self.loaded_at) >= CONFIRM_WITHIN;
        for run in self.runs.values_mut().filter(|run| !run.has_ended()) {
            if has_news {
                run.follow_nodes(&self.nodes);
            }
            let is_confirming = run.unconfirmed && may_confirm;
            if is_confirming {
                restored::confirm(run, &self.nodes);
            }
            // A holder's complaint may be waiting for the coordinator's own patience to run out.
            let has_complaint =
                run.live.standings.values().flatten().flatten().any(|standing| !standing.silent.is_empty());
            if has_news || is_confirming || has_complaint || run.has_offer_due(&self.nodes, now) {
                run.live.wake.notify_one();
            }
        }
    }
}
