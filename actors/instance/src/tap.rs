//! A few of the latest records that pass an instance, kept for people to look at.

use std::collections::VecDeque;

use garua_formats::record_json;
use garua_record::time::{MILLISECOND, SECOND};
use garua_record::{Batch, Column, Schema};
use serde::{Deserialize, Serialize};

const KEPT_SAMPLES: usize = 20;
/// It takes 20 records a second at most, and fewer if they are large.
const TIME_PER_RECORD: i64 = 50 * MILLISECOND;
const BYTES_PER_RECORD: usize = 1024;
const MAX_RECORD_BYTES: usize = 32 << 10;
/// A frame is large, and may hold a GPU's memory, so one is kept only for this long after it is asked for.
const FRAME_INTEREST: i64 = 10 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Side {
    Input,
    Output,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sampled {
    /// Among all that have passed on its side, from 1.
    pub number: u64,
    /// When it passed, on the steady clock.
    pub time: i64,
    /// A JSON object.
    pub json: String,
}

#[derive(Default)]
pub(crate) struct Tap {
    kept: VecDeque<Sampled>,
    /// What it has taken is paid for by this time.
    paid_until: i64,
    frames_wanted_until: i64,
    frame: Option<(Schema, Batch)>,
}

impl Tap {
    pub(crate) fn is_open(&self, now: i64) -> bool {
        self.paid_until + TIME_PER_RECORD <= now || self.frame.is_some() || now < self.frames_wanted_until
    }

    /// `passed` counts the batch's records too.
    pub(crate) fn offer(&mut self, schema: &Schema, batch: &Batch, passed: u64, now: i64) {
        if batch.is_empty() || !self.is_open(now) {
            return;
        }
        let has_images = batch.columns.iter().any(|column| matches!(column, Column::Image(_)));
        self.frame = (has_images && now < self.frames_wanted_until).then(|| (schema.clone(), batch.clone()));

        self.paid_until = self.paid_until.max(now - KEPT_SAMPLES as i64 * TIME_PER_RECORD);
        let count = usize::try_from((now - self.paid_until) / TIME_PER_RECORD).unwrap_or(0).min(batch.len());
        // Batches often begin alike, as a window's results do, so the rows are spread and shifted.
        let stride = batch.len() / count.max(1);
        let shift = (passed / batch.len() as u64) as usize % stride;
        for row in (0..count).map(|taken| taken * stride + shift) {
            if self.paid_until >= now {
                break;
            }
            let json = record_json(schema, &batch.columns, row);
            self.paid_until +=
                TIME_PER_RECORD * (1 + json.len().min(MAX_RECORD_BYTES) / BYTES_PER_RECORD) as i64;
            let json = match json.len() {
                0..=MAX_RECORD_BYTES => String::from_utf8_lossy(&json).into_owned(),
                bytes => format!(r#"{{"*":"a record of {bytes} bytes, too large to show"}}"#),
            };
            if self.kept.len() == KEPT_SAMPLES {
                self.kept.pop_front();
            }
            let number = passed.saturating_sub((batch.len() - row - 1) as u64);
            self.kept.push_back(Sampled { number, time: now, json });
        }
    }

    /// Oldest first.
    pub(crate) fn sample(&self) -> Vec<Sampled> {
        self.kept.iter().cloned().collect()
    }

    /// The latest records with images. The first call has none, and makes it look out for them.
    pub(crate) fn frame(&mut self, now: i64) -> Option<(Schema, Batch)> {
        self.frames_wanted_until = now + FRAME_INTEREST;
        self.frame.clone()
    }
}

#[cfg(test)]
mod tests {
    use garua_record::{Field, FieldType, Value};

    use super::*;

    fn offer(tap: &mut Tap, texts: &[&str], passed: u64, now: i64) {
        let column = Column::from_values(FieldType::Text, texts.iter().map(|text| Value::Text(text)));
        let schema = Schema::new([Field::new("t", FieldType::Text)]);
        tap.offer(&schema, &Batch::new(vec![column], vec![0; texts.len()]), passed, now);
    }

    #[test]
    fn a_trickle_is_kept_whole_and_a_flood_costs_twenty_records_a_second() {
        let mut tap = Tap::default();
        offer(&mut tap, &["a", "b"], 2, 60 * SECOND);
        offer(&mut tap, &["c"], 3, 60 * SECOND);
        let kept = Vec::from_iter(tap.sample().into_iter().map(|it| format!("{} {}", it.number, it.json)));
        assert_eq!(kept, [r#"1 {"t":"a"}"#, r#"2 {"t":"b"}"#, r#"3 {"t":"c"}"#]);

        for step in 1..=2000 {
            offer(&mut tap, &["x"; 100], 3 + 100 * step as u64, 60 * SECOND + step * MILLISECOND);
        }
        let kept = tap.sample();
        assert_eq!(kept.len(), KEPT_SAMPLES);
        assert_eq!(kept[KEPT_SAMPLES - 1].time - kept[0].time, 19 * TIME_PER_RECORD);
    }

    #[test]
    fn a_large_record_is_only_named() {
        let mut tap = Tap::default();
        offer(&mut tap, &[&"x".repeat(1 << 20), "y"], 2, 60 * SECOND);
        let kept = tap.sample();
        assert!(kept.len() == 1 && kept[0].json.contains("too large to show"), "{kept:?}");
    }
}
