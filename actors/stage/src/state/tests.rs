use std::collections::BTreeMap;
use std::iter::from_fn;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::de::DeserializeOwned;

use super::chunks::{CHUNK_BYTES, next_entry};
use super::*;

const WHOLE: [bool; KEY_GROUPS] = [true; KEY_GROUPS];

type Model = BTreeMap<Vec<u8>, (u32, Option<i64>)>;

/// Keys of many lengths, crowded into three groups so that they take over each other's positions.
fn keys() -> Vec<Vec<u8>> {
    let key = |number: usize| {
        let candidates = (0..).map(|salt| format!("{}{salt}", "k".repeat(number)).into_bytes());
        candidates.into_iter().find(|key| Key::new(key).group() == number % 3).unwrap()
    };
    (0..24).map(key).collect()
}

fn contents(state: &KeyedState<u32>) -> Model {
    let live = state.groups.iter().flat_map(|group| &group.stored).filter(|stored| stored.is_live);
    live.map(|stored| (stored.key.to_vec(), (stored.value, stored.timer))).collect()
}

fn rest_of_export<V: Serialize>(state: &mut KeyedState<V>) -> Vec<(usize, Vec<u8>)> {
    let mut chunks = Vec::new();
    loop {
        match state.export_more() {
            Export::Chunk { key_group, bytes } => chunks.push((key_group, bytes)),
            Export::Pending => {}
            Export::Done => return chunks,
        }
    }
}

fn import<V: Default + Serialize + DeserializeOwned + Send>(
    state: &mut KeyedState<V>,
    chunks: &[(usize, Vec<u8>)],
) {
    state
        .import_saved(&chunks.iter().map(|(group, bytes)| (*group, &bytes[..])).collect::<Vec<_>>())
        .unwrap();
}

/// A cut that is being exported, and the state that it must show.
struct UnderWay {
    expected: Model,
    whole: Vec<bool>,
    chunks: Vec<(usize, Vec<u8>)>,
}

/// State that is in use, and a standby copy that follows its cuts.
#[derive(Default)]
struct Pair {
    state: KeyedState<u32>,
    model: Model,
    standby: KeyedState<u32>,
    /// The whole groups and changes that a restore would read.
    saved: Vec<(usize, Vec<u8>)>,
    under_way: Option<UnderWay>,
    /// What `state` is mirrored into.
    copy: KeyedState<u32>,
}

impl Pair {
    /// A group is saved whole if its bit is set.
    fn begin_export(&mut self, bits: usize) {
        self.finish_export();
        let whole: Vec<bool> = (0..KEY_GROUPS).map(|group| group < 3 && bits >> group & 1 == 1).collect();
        self.state.begin_export(&whole);
        self.copy.reflect(&Piece::Cut).unwrap();
        assert!((0..KEY_GROUPS).all(|group| self.state.changes(group).0 == 0));
        self.under_way = Some(UnderWay { expected: self.model.clone(), whole, chunks: Vec::new() });
    }

    fn export_more(&mut self) {
        match self.state.export_more() {
            Export::Chunk { key_group, bytes } => {
                self.under_way.as_mut().unwrap().chunks.push((key_group, bytes))
            }
            Export::Pending => {}
            Export::Done => self.finish_export(),
        }
    }

    fn finish_export(&mut self) {
        let Some(UnderWay { expected, whole, mut chunks }) = self.under_way.take() else { return };
        chunks.extend(rest_of_export(&mut self.state));
        assert!(chunks.is_sorted_by_key(|(group, _)| *group));
        let mut values = Vec::new();
        for mut chunk in chunks.iter().map(|(_, bytes)| &bytes[..]) {
            assert!(!chunk.is_empty());
            while !chunk.is_empty() {
                let (key, content) = next_entry::<u32>(&mut chunk).unwrap();
                assert!(!values.contains(&key), "a key is in a cut once, and after its removal");
                values.extend(content.map(|_| key));
            }
        }
        (0..KEY_GROUPS).filter(|group| whole[*group]).for_each(|group| self.standby.clear(group));
        import(&mut self.standby, &chunks);
        assert_eq!(contents(&self.standby), expected);
        assert!((0..KEY_GROUPS).all(|group| self.standby.changes(group).0 == 0));
        assert!(self.standby.timers.slots() <= 2 * expected.values().filter_map(|(_, timer)| *timer).count());
        self.saved.retain(|(group, _)| !whole[*group]);
        self.saved.extend(chunks);
    }

    /// Says whether the copy lacks nothing.
    fn mirror(&mut self, bytes: usize) -> bool {
        let (pieces, mirrored) = self.state.mirror(KeyGroups::ALL, bytes);
        pieces.iter().for_each(|piece| self.copy.reflect(piece).unwrap());
        mirrored.is_whole()
    }

    /// The copy gets the rest and takes over, the groups whose bit is set by a graft.
    fn hand_over(&mut self, bits: usize) {
        self.finish_export();
        while !self.mirror(50) {}
        let grafted: KeyGroups = (0..3).filter(|group| bits >> group & 1 == 1).collect();
        self.state = self.copy.split_off(!grafted);
        self.state.graft(&mut std::mem::take(&mut self.copy), grafted);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn behaves_like_a_sorted_map_across_cuts_and_moves(steps in prop::collection::vec((0..32_u8, 0..24_usize, 1..20_i64), 0..300)) {
        let (keys, mut pair, mut watermark) = (keys(), Pair::default(), 0);
        for (action, number, delay) in steps {
            let key = &keys[number];
            match action {
                0 => pair.hand_over(number),
                16..=19 => drop(pair.mirror(number)),
                1 | 2 => pair.begin_export(number),
                3..=9 => pair.export_more(),
                10..=13 => {
                    pair.state.entry(Key::new(key)).remove();
                    pair.model.remove(key);
                }
                14 | 15 => {
                    watermark += delay;
                    let mut due: Vec<_> = pair.model
                        .iter_mut()
                        .filter_map(|(key, (count, timer))| Some((timer.take_if(|t| *t <= watermark)?, key.clone(), *count)))
                        .collect();
                    due.sort();
                    let fired = from_fn(|| pair.state.pop_timer(watermark).map(|(t, e)| (t, e.key().to_vec(), *e)));
                    prop_assert_eq!(fired.collect::<Vec<_>>(), due);
                }
                _ => {
                    let mut entry = pair.state.entry(Key::new(key));
                    *entry += 1;
                    entry.wake_at(watermark + delay);
                    let (count, timer) = pair.model.entry(key.clone()).or_default();
                    *count += 1;
                    *timer = Some(timer.unwrap_or(i64::MAX).min(watermark + delay));
                }
            }
            prop_assert_eq!(pair.state.len(KeyGroups::ALL), pair.model.len());
            prop_assert_eq!(&contents(&pair.state), &pair.model);
        }
        pair.finish_export();
    }
}

#[test]
fn chunks_stay_small_when_keys_are_touched_or_cleared_before_their_turn() {
    let (keys, value) = (keys(), "v".repeat(CHUNK_BYTES / 3));
    let mut state = KeyedState::<String>::default();
    keys.iter().for_each(|key| state.entry(Key::new(key)).push_str(&value));
    state.begin_export(&WHOLE);
    keys[..18].iter().for_each(|key| state.entry(Key::new(key)).clear());
    state.clear(1);
    let chunks = rest_of_export(&mut state);
    assert!(chunks.iter().all(|(_, bytes)| bytes.len() < CHUNK_BYTES + value.len()));

    let mut copy = KeyedState::<String>::default();
    import(&mut copy, &chunks);
    assert!(keys.iter().all(|key| *copy.entry(Key::new(key)) == value));
}

#[test]
fn a_chunk_that_does_not_fit_is_an_error() {
    let mut state = KeyedState::<u32>::default();
    *state.entry(Key::new(&keys()[1])) = 7;
    state.begin_export(&WHOLE);
    let [(1, chunk)] = &rest_of_export(&mut state)[..] else { panic!("one chunk of group 1 is expected") };
    let cases = [
        (2, &chunk[..], "key group 2 has a key of group 1"),
        (KEY_GROUPS, &chunk[..], "it names key group 128"),
        (1, &chunk[..chunk.len() - 1], "undecodable bytes"),
    ];
    for (key_group, chunk, cause) in cases {
        let mut copy = KeyedState::<u32>::default();
        assert!(copy.import_saved(&[(key_group, chunk)]).unwrap_err().0.contains(cause));
        assert!(copy.import_one(key_group, chunk, true).unwrap_err().0.contains(cause));
        copy.clear(key_group);
        assert_eq!(copy.len(KeyGroups::ALL), 0);
    }
}

#[test]
fn a_large_value_is_saved_and_copied_in_small_pieces() {
    let (keys, mut state) = (keys(), KeyedState::<String>::default());
    let values =
        |state: &mut KeyedState<String>| [0, 3, 6].map(|at| state.entry(Key::new(&keys[at])).clone());
    for (at, length) in [(0, 5), (3, 10 * CHUNK_BYTES), (6, 7)] {
        *state.entry(Key::new(&keys[at])) = "x".repeat(length);
    }
    state.begin_export(&WHOLE);
    let (chunks, mut restored) = (rest_of_export(&mut state), KeyedState::default());
    assert!(chunks.iter().all(|(_, chunk)| chunk.len() <= CHUNK_BYTES + 2));
    chunks.chunks(1).for_each(|chunk| import(&mut restored, chunk));
    assert!(values(&mut restored) == values(&mut state));

    let mut copy = KeyedState::default();
    for round in 0.. {
        let (pieces, mirrored) = state.mirror(KeyGroups::ALL, 1000);
        assert!(pieces.len() <= 2);
        pieces.iter().for_each(|piece| copy.reflect(piece).unwrap());
        if round == 3 {
            state.entry(Key::new(&keys[3])).push('y');
        } else if mirrored.is_whole() {
            break;
        }
    }
    assert!(values(&mut copy) == values(&mut state));
}

#[test]
fn the_size_of_entries_is_known_even_if_all_change_before_their_turn() {
    let mut state = KeyedState::<Vec<u8>>::default();
    *state.entry(Key::new(b"camera")) = vec![0; 5000];
    state.begin_export(&WHOLE);
    state.entry(Key::new(b"camera")).fill(1);
    rest_of_export(&mut state);
    assert!((5000..5100).contains(&state.entry_bytes()), "{}", state.entry_bytes());
}

/// The empty key is among them, since a vacant position has that too.
#[test]
fn a_batch_finds_its_own_keys_while_they_come_and_go() {
    let names = keys().into_iter().map(|key| String::from_utf8(key).unwrap()).chain([String::new()]);
    let (names, mut state, mut model) = (Vec::from_iter(names), KeyedState::<u32>::default(), Model::new());
    for batch in 1..200_usize {
        let texts = Vec::from_iter((0..batch).map(|row| Some(&*names[(row * row + batch) % names.len()])));
        let keys = Keys::new(&[garua_record::Column::Text(texts.iter().collect())], batch);
        for row in (0..batch).filter(|row| (row + batch) % 5 > 0) {
            let (mut entry, key) = (state.entry_at(&keys, row), keys.get(row).bytes.to_vec());
            if (row + batch) % 3 == 0 {
                entry.remove();
                model.remove(&key);
            } else {
                *entry += 1;
                model.entry(key).or_default().0 += 1;
            }
        }
        assert_eq!(contents(&state), model);
    }
}
