//! Taking a log up from its folder, however its last process ended.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::format::{Frame, STATE_FILE, State, segment_first, segment_path, sync_folder};
use super::{Head, Log, Segment, Upkeep};
use crate::{Allowance, Budget, random};

impl Log {
    /// An empty folder becomes a new stream.
    pub(crate) fn open(
        name: &str,
        folder: PathBuf,
        allowance: Arc<dyn Allowance>,
    ) -> Result<Arc<Self>, String> {
        let (saved, head) = recover(&folder)
            .map_err(|error| format!("stream `{name}` cannot be opened in {}: {error}", folder.display()))?;
        allowance.add(head.bytes);
        Ok(Arc::new(Self {
            name: name.to_owned(),
            folder,
            allowance,
            upkeep: Mutex::new(Upkeep { saved, doomed: Vec::new() }),
            is_upkeep_due: false.into(),
            head: Mutex::new(head),
        }))
    }
}

fn recover(folder: &Path) -> io::Result<(State, Head)> {
    let mut sizes = BTreeMap::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if let Some(first) = entry.file_name().to_str().and_then(segment_first) {
            sizes.insert(first, entry.metadata()?.len());
        }
    }
    let saved = load_state(folder, sizes.is_empty())?;
    let (mut state, mut segments) = (saved.clone(), VecDeque::<Segment>::new());
    for (first, bytes) in sizes {
        if first < state.first {
            fs::remove_file(segment_path(folder, first))?;
            continue;
        }
        segments.back_mut().into_iter().for_each(|before| before.end = first);
        segments.push_back(Segment { first, end: first, bytes });
    }
    if let Some(last) = segments.back_mut() {
        cut_torn_end(folder, last, &mut state)?;
        state.end = state.end.max(last.end);
    }
    if let Some(empty) = segments.pop_back_if(|last| last.first == last.end) {
        fs::remove_file(segment_path(folder, empty.first))?;
    }
    sync_folder(folder)?;
    let head = Head {
        synced_end: state.end,
        synced_watermark: state.watermark,
        state,
        bytes: segments.iter().map(|segment| segment.bytes).sum(),
        segments,
        tail: None,
        publishing: None,
        readings: BTreeMap::new(),
        waiting: BTreeMap::new(),
        failure: None,
    };
    Ok((saved, head))
}

fn load_state(folder: &Path, is_empty: bool) -> io::Result<State> {
    let unusable = |how| {
        io::Error::other(format!("its file `{STATE_FILE}` is {how}; restore that, or delete the stream"))
    };
    match State::load(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && is_empty => {
            let state = State {
                id: random(),
                first: 0,
                end: 0,
                watermark: i64::MIN,
                publisher: None,
                budget: Budget::default(),
                cursors: BTreeMap::new(),
            };
            state.save(folder).map(|()| state)
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(unusable("missing")),
        loaded => loaded?.ok_or_else(|| unusable("damaged")),
    }
}

/// And syncs the rest, which after `kill -9` may be only in the kernel's memory.
fn cut_torn_end(folder: &Path, last: &mut Segment, state: &mut State) -> io::Result<()> {
    let file = File::options().read(true).write(true).open(segment_path(folder, last.first))?;
    let mut at = 0;
    while let Some(frame) = Frame::read(&file, at)?.filter(|frame| frame.first == last.end) {
        // What was synced once and is bad now is damage, which subscribers pass over and count.
        if frame.next_at > last.bytes || frame.first >= state.end && frame.bytes(&file)?.is_none() {
            break;
        }
        (at, last.end) = (frame.next_at, frame.end);
        state.watermark = state.watermark.max(frame.watermark);
    }
    last.bytes = at;
    file.set_len(at)?;
    file.sync_all()
}
