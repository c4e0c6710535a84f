//! The `site` field of a source that runs at each site, and of what any stage there rejects.

use std::sync::Arc;
use std::task::{Context, Poll};

use garua_record::{Column, Field, FieldType, Reject, Schema, Value};

use crate::{
    PartitionId, ReadRequest, Source, SourceDefinition, SourceEvent, Stage, StageError, Stamps, running,
};

pub(crate) const SITE_FIELD: &str = "site";

/// The fields of `<stage>.rejected`.
pub(crate) fn rejected_schema(is_at_each_site: bool) -> Schema {
    let mut schema = Reject::schema();
    if is_at_each_site {
        schema.set(Field::new(SITE_FIELD, FieldType::Text));
    }
    schema
}

impl Stage {
    /// As they leave by its side output.
    pub fn rejected(&self, rejects: &[Reject]) -> (Schema, Vec<Column>) {
        let mut columns = Reject::columns(crate::written_name(&self.name), rejects);
        let of_site = |site| Column::from_values(FieldType::Text, rejects.iter().map(|_| Value::Text(site)));
        columns.extend(self.own_site.as_deref().map(of_site));
        (rejected_schema(self.own_site.is_some()), columns)
    }
}

#[derive(Clone)]
struct Slot {
    site: Arc<str>,
    position: usize,
    /// The records have a field of that name, which must not pass for the site.
    replaces: bool,
}

struct AtSite {
    source: Box<dyn Source>,
    slot: Slot,
}

impl SourceDefinition {
    pub(crate) fn at_site(mut self, site: &str) -> Self {
        let replaces = self.schema.index_of(SITE_FIELD).is_some();
        self.schema.set(Field::new(SITE_FIELD, FieldType::Text));
        let position = self.schema.index_of(SITE_FIELD).unwrap_or_default();
        let (slot, open, adapt) = (Slot { site: site.into(), position, replaces }, self.open, self.adapt);
        let adapted = slot.clone();
        self.adapt = match adapt {
            None => None,
            Some(adapt) => Some(Box::new(move |source| {
                let own: &mut AtSite = running(source)?;
                own.slot = adapted.clone();
                adapt(&mut *own.source)
            })),
        };
        self.open =
            Box::new(move |opening| Ok(Box::new(AtSite { source: open(opening)?, slot: slot.clone() })));
        self
    }
}

#[deny(clippy::missing_trait_methods)]
impl Source for AtSite {
    fn poll_read(
        &mut self,
        task: &mut Context<'_>,
        request: &ReadRequest,
    ) -> Poll<Result<SourceEvent, StageError>> {
        let mut read = self.source.poll_read(task, request);
        let Slot { site, position, replaces } = &self.slot;
        if let Poll::Ready(Ok(SourceEvent::Records(records))) = &mut read
            && !records.lines.is_empty()
        {
            let sites = std::iter::repeat_n(Value::Text(site), records.lines.len());
            let replaced = *position..position + usize::from(*replaces);
            records.columns.splice(replaced, [Column::from_values(FieldType::Text, sites)]);
        }
        read
    }

    fn partitions(&self) -> Vec<PartitionId> {
        self.source.partitions()
    }

    fn raw(&self, row: usize) -> Option<&[u8]> {
        self.source.raw(row)
    }

    fn position(&self) -> Vec<u8> {
        self.source.position()
    }

    fn take_stamps(&mut self) -> Option<Stamps> {
        self.source.take_stamps()
    }

    fn watermark(&self) -> Option<i64> {
        self.source.watermark()
    }

    fn take_missed(&mut self) -> u64 {
        self.source.take_missed()
    }

    fn checkpoint(&mut self) {
        self.source.checkpoint();
    }

    fn commit(&mut self) {
        self.source.commit();
    }

    fn awaits_checkpoint(&self) -> bool {
        self.source.awaits_checkpoint()
    }

    fn is_hurried(&self) -> bool {
        self.source.is_hurried()
    }

    fn progress(&self) -> Option<(u64, u64)> {
        self.source.progress()
    }

    fn status(&self) -> Option<String> {
        self.source.status()
    }
}
