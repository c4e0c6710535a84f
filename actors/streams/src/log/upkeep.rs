//! All that waits for the disk while a log is in use: syncing, saving its state, and trimming.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::{fs, io};

use super::format::{State, segment_path, sync_folder};
use super::{Head, Log, Segment, Upkeep};

impl Log {
    /// In the background. Outside a runtime it is left to the node's next round.
    pub(super) fn tend_soon(self: &Arc<Self>) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current()
            && !self.is_upkeep_due.swap(true, SeqCst)
        {
            let log = self.clone();
            // The publisher's next fence meets the same error.
            runtime.spawn_blocking(move || drop(log.tend()));
        }
    }

    /// Makes all that was written or acknowledged before the call outlive a power cut.
    pub(crate) fn tend(&self) -> Result<(), String> {
        let mut upkeep = self.upkeep.lock();
        self.is_upkeep_due.store(false, SeqCst);
        let (end, watermark) = self.sync()?;

        let mut head = self.head()?;
        head.synced_end = end;
        upkeep.doomed.extend(head.trim());
        let state = State { end, watermark, ..head.state.clone() };
        head.wake_all();
        drop(head);

        // The end alone is not worth two more syncs.
        if state != (State { end, ..upkeep.saved.clone() }) {
            state.save(&self.folder).map_err(|error| self.describe(&error))?;
            upkeep.saved = state;
        }
        let removed = self.remove_doomed(&mut upkeep);
        let mut head = self.head()?;
        head.synced_watermark = watermark;
        head.wake_all();
        removed.map_err(|error| self.describe(&error))
    }

    /// Gives the end and the watermark that the synced records reach.
    fn sync(&self) -> Result<(u64, i64), String> {
        let mut head = self.head()?;
        let (end, watermark) = (head.state.end, head.state.watermark);
        let has_news = end > head.synced_end;
        let tail = head.tail.as_mut().filter(|_| has_news);
        let tail = tail.map(|tail| (tail.file.clone(), std::mem::take(&mut tail.is_new)));
        drop(head);
        let synced = tail.map_or(Ok(()), |(file, is_new)| {
            file.sync_data().and_then(|()| if is_new { sync_folder(&self.folder) } else { Ok(()) })
        });
        synced.map(|()| (end, watermark)).map_err(|error| self.fail(&mut self.head.lock(), &error))
    }

    fn remove_doomed(&self, upkeep: &mut Upkeep) -> io::Result<()> {
        while let Some(segment) = upkeep.doomed.last() {
            match fs::remove_file(segment_path(&self.folder, segment.first)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => self.allowance.subtract(segment.bytes),
            }
            upkeep.doomed.pop();
        }
        Ok(())
    }
}

impl Head {
    /// With no subscription yet, all is kept for the first.
    fn trim(&mut self) -> Vec<Segment> {
        let read = self.state.cursors.values().map(|cursor| cursor.next).min().unwrap_or(0);
        let mut trimmed = Vec::new();
        while let Some(oldest) = self.segments.front().copied().filter(|it| it.end <= self.synced_end)
            && (oldest.end <= read || self.state.budget.drops_oldest && self.is_spent())
        {
            trimmed.extend(self.segments.pop_front());
            (self.bytes, self.state.first) = (self.bytes - oldest.bytes, oldest.end);
        }
        self.tail.take_if(|_| self.segments.is_empty());
        trimmed
    }
}
