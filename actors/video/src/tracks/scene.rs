//! One camera's tracks and counts.

use garua_record::Value;
use serde::{Deserialize, Serialize};

use super::marks::{Mark, Point, distance};
use crate::fields::Area;

/// Then the one that was seen longest ago is forgotten.
const MAX_TRACKS: usize = 1024;
/// What is seen less often may be noise, and is not counted.
const LEAST_SIGHTINGS: i64 = 3;
/// A box that is so many times longer or shorter than a track's is another thing.
const MOST_GROWTH: f64 = 2.5;
/// A box has crossed once its centre is this share of its shorter side beyond the line, so jitter counts nothing.
const MARGIN: f64 = 0.2;

#[derive(Clone)]
pub(super) struct Rules {
    pub(super) lines: Vec<Mark>,
    pub(super) zones: Vec<Mark>,
    /// In microseconds.
    pub(super) forget_after: i64,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Scene {
    tracks: Vec<Track>,
    begun: i64,
    /// For each line, forward and backward; and for each zone.
    crossings: Vec<[i64; 2]>,
    visits: Vec<i64>,
}

#[derive(Default, Serialize, Deserialize)]
struct Track {
    number: i64,
    sightings: i64,
    seen_at: i64,
    centre: Point,
    /// In pixels a microsecond.
    velocity: Point,
    /// Its box's longer side.
    size: f64,
    /// For each line, where it last was clear of it.
    anchors: Vec<Option<Point>>,
    /// A bit for each zone.
    inside: u32,
    visited: u32,
}

impl Scene {
    /// Adds the record's values: its track and sightings, and then three for each line and zone.
    pub(super) fn see(
        &mut self,
        rules: &Rules,
        time: i64,
        area: Option<Area>,
        values: &mut Vec<Value<'static>>,
    ) {
        self.crossings.resize(rules.lines.len(), [0; 2]);
        self.visits.resize(rules.zones.len(), 0);
        self.tracks.retain(|track| time.abs_diff(track.seen_at) <= rules.forget_after.unsigned_abs());
        let own = area.map(|area| (self.follow(time, area), MARGIN * area.width.min(area.height) as f64));
        values.extend(own.map_or([Value::Null; 2], |(at, _)| {
            [self.tracks[at].number, self.tracks[at].sightings].map(Value::Int)
        }));

        for (number, (line, counts)) in rules.lines.iter().zip(&mut self.crossings).enumerate() {
            let direction = own.map_or(0, |(at, margin)| self.tracks[at].cross(number, line, margin));
            counts[usize::from(direction < 0)] += direction.abs();
            values.extend([direction, counts[0], counts[1]].map(Value::Int));
        }
        for (number, (zone, visits)) in rules.zones.iter().zip(&mut self.visits).enumerate() {
            let (bit, mut is_inside) = (1 << number, false);
            if let Some(track) = own.map(|(at, _)| &mut self.tracks[at]) {
                is_inside = zone.contains(track.centre);
                let counted = if is_inside && track.sightings >= LEAST_SIGHTINGS { bit } else { 0 };
                *visits += i64::from(counted & !track.visited != 0);
                (track.inside, track.visited) = (track.inside & !bit | counted, track.visited | counted);
            }
            let now = self.tracks.iter().filter(|track| track.inside & bit != 0).count();
            values.extend([Value::Bool(is_inside), Value::Int(now as i64), Value::Int(*visits)]);
        }
    }

    /// Gives the box to the track that is expected nearest and has none in this frame, or else to a new one.
    fn follow(&mut self, time: i64, area: Area) -> usize {
        let centre = [(area.x, area.width), (area.y, area.height)]
            .map(|(start, side)| start as f64 + side as f64 / 2.0);
        let size = area.width.max(area.height) as f64;
        let miss = |(at, track): (usize, &Track)| {
            let expected =
                [0, 1].map(|axis| track.centre[axis] + track.velocity[axis] * (time - track.seen_at) as f64);
            let miss = distance(expected, centre).min(distance(track.centre, centre) + track.size / 4.0);
            let (longer, shorter) = (size.max(track.size), size.min(track.size));
            (track.seen_at != time && miss <= longer && longer <= MOST_GROWTH * shorter)
                .then_some((at, miss + longer - shorter))
        };
        let nearest = self.tracks.iter().enumerate().filter_map(miss).min_by(|a, b| a.1.total_cmp(&b.1));
        let Some((at, _)) = nearest else {
            if self.tracks.len() >= MAX_TRACKS {
                self.tracks.sort_by_key(|track| track.seen_at);
                self.tracks.remove(0);
            }
            self.begun += 1;
            self.tracks.push(Track {
                number: self.begun,
                sightings: 1,
                seen_at: time,
                centre,
                size,
                ..Track::default()
            });
            return self.tracks.len() - 1;
        };
        let track = &mut self.tracks[at];
        let trust = if track.sightings == 1 { 1.0 } else { 0.4 };
        track.velocity = [0, 1].map(|axis| {
            let latest = (centre[axis] - track.centre[axis]) / (time - track.seen_at) as f64;
            track.velocity[axis] + trust * (latest - track.velocity[axis])
        });
        (track.sightings, track.seen_at, track.centre, track.size) =
            (track.sightings + 1, time, centre, size);
        at
    }
}

impl Track {
    /// 1 if it has just crossed to the line's right, and -1 to its left.
    fn cross(&mut self, number: usize, line: &Mark, margin: f64) -> i64 {
        self.anchors.resize(self.anchors.len().max(number + 1), None);
        let offset = line.offset(self.centre);
        // A young track keeps its first anchor, so that its crossing counts once it has proved itself.
        let may_count = self.sightings >= LEAST_SIGHTINGS || self.anchors[number].is_none();
        match (may_count && offset.abs() >= margin)
            .then(|| self.anchors[number].replace(self.centre))
            .flatten()
        {
            Some(anchor) if line.is_crossed(anchor, self.centre) => offset.signum() as i64,
            _ => 0,
        }
    }
}
