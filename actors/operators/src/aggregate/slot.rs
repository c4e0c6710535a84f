//! The part of totals that is no plain word: a text or a sketch.

use std::borrow::Cow;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use garua_record::encoding::{decode, encode, encode_into};
use garua_sketches::{Distinct, HeavyHitters, HyperLogLog, Quantiles, RelativeQuantiles};
use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A slot is stored as bytes: a text as it is, and a sketch after this byte, which no UTF-8 has.
const SKETCH_MARK: u8 = 0xFF;

/// What a sketch takes before its first value.
pub(super) const EMPTY_SKETCH_BYTES: usize = 64;

/// A sketch that has seen no value is an empty text.
#[derive(Clone)]
pub(crate) enum Slot {
    Text(String),
    Sketch(Box<Sketch>),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Sketch {
    Distinct(Distinct),
    HyperLogLog(HyperLogLog),
    Quantiles(Quantiles),
    RelativeQuantiles(RelativeQuantiles),
    HeavyHitters(HeavyHitters),
}

impl Default for Slot {
    fn default() -> Self {
        Self::Text(String::new())
    }
}

impl Slot {
    /// Empty for a sketch.
    #[inline]
    pub(super) fn text(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }

    #[inline]
    pub(super) fn set_text(&mut self, text: &str) {
        match self {
            Self::Text(own) => text.clone_into(own),
            Self::Sketch(_) => *self = Self::Text(text.to_owned()),
        }
    }

    pub(super) fn clear(&mut self) {
        self.set_text("");
    }

    /// As it travels between halves.
    pub(super) fn to_text(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) => text.into(),
            Self::Sketch(sketch) => BASE64.encode(encode(sketch)).into(),
        }
    }

    /// Turns what [`Self::to_text`] gave for a sketch back into it.
    pub(super) fn unpack_sketch(&mut self) -> Result<(), String> {
        if !self.text().is_empty() {
            let sketch = BASE64.decode(self.text()).ok().and_then(|bytes| decode(&bytes).ok());
            *self = Self::Sketch(sketch.ok_or("one of its sketches cannot be read")?);
        }
        Ok(())
    }

    /// Both belong to the same call.
    pub(super) fn merge_sketch(&mut self, other: &Self) {
        let (Self::Sketch(own), Self::Sketch(others)) = (&mut *self, other) else {
            return self.clone_from(other);
        };
        match (&mut **own, &**others) {
            (Sketch::Distinct(own), Sketch::Distinct(other)) => own.merge(other),
            (Sketch::HyperLogLog(own), Sketch::HyperLogLog(other)) => own.merge(other),
            (Sketch::Quantiles(own), Sketch::Quantiles(other)) => own.merge(other),
            (Sketch::RelativeQuantiles(own), Sketch::RelativeQuantiles(other)) => own.merge(other),
            (Sketch::HeavyHitters(own), Sketch::HeavyHitters(other)) => own.merge(other),
            _ => unreachable!("a call has one kind of sketch"),
        }
    }

    pub(crate) fn sketch_bytes(&self) -> usize {
        let Self::Sketch(sketch) = self else { return 0 };
        let values = match &**sketch {
            Sketch::Distinct(sketch) => sketch.size_bytes(),
            Sketch::HyperLogLog(sketch) => sketch.size_bytes(),
            Sketch::Quantiles(sketch) => sketch.size_bytes(),
            Sketch::RelativeQuantiles(sketch) => sketch.size_bytes(),
            Sketch::HeavyHitters(sketch) => sketch.size_bytes(),
        };
        EMPTY_SKETCH_BYTES + values
    }
}

impl Serialize for Slot {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Text(text) => serializer.serialize_bytes(text.as_bytes()),
            Self::Sketch(sketch) => {
                let mut bytes = vec![SKETCH_MARK];
                encode_into(sketch, &mut bytes);
                serializer.serialize_bytes(&bytes)
            }
        }
    }
}

impl<'de> Deserialize<'de> for Slot {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(SlotVisitor)
    }
}

struct SlotVisitor;

impl Visitor<'_> for SlotVisitor {
    type Value = Slot;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a text or a sketch")
    }

    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<Slot, E> {
        match bytes {
            [SKETCH_MARK, sketch @ ..] => decode(sketch).map(Slot::Sketch).map_err(E::custom),
            text => str::from_utf8(text).map(|text| Slot::Text(text.to_owned())).map_err(E::custom),
        }
    }
}
