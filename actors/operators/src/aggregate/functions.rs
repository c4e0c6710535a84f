//! The aggregate functions. Each is a line of [`FUNCTIONS`], and a [`Fold`] that keeps its part of the totals.

use std::hint::select_unpredictable;

use garua_record::{FieldType, Value};

use super::arguments::Values;
use super::{Shape, Slot, Totals, TotalsMut, json_numbers};

pub(super) struct Function {
    pub(super) name: &'static str,
    pub(super) takes: Takes,
    /// From the type of the argument, once converted.
    pub(super) fold: fn(FieldType) -> Fold,
}

const fn function(name: &'static str, takes: Takes, fold: fn(FieldType) -> Fold) -> Function {
    Function { name, takes, fold }
}

pub(super) const FUNCTIONS: &[Function] = &[
    function("count", Takes::AnyOrNothing, |_| Fold::Count),
    function("sum", Takes::ExactNumber, |kind| Fold::sum(kind, false)),
    function("avg", Takes::Number, |kind| Fold::sum(kind, true)),
    function("min", Takes::Ordered, |kind| Fold::extreme(kind, true)),
    function("max", Takes::Ordered, |kind| Fold::extreme(kind, false)),
    function("stddev", Takes::Float, |_| Fold::Spread { sample: true, root: true }),
    function("stddev_samp", Takes::Float, |_| Fold::Spread { sample: true, root: true }),
    function("stddev_pop", Takes::Float, |_| Fold::Spread { sample: false, root: true }),
    function("variance", Takes::Float, |_| Fold::Spread { sample: true, root: false }),
    function("var_samp", Takes::Float, |_| Fold::Spread { sample: true, root: false }),
    function("var_pop", Takes::Float, |_| Fold::Spread { sample: false, root: false }),
    function("first", Takes::Any, |kind| Fold::edge(kind, false)),
    function("last", Takes::Any, |kind| Fold::edge(kind, true)),
];

#[derive(Clone, Copy)]
pub(super) enum Takes {
    AnyOrNothing,
    Any,
    Ordered,
    ExactNumber,
    Number,
    Float,
}

impl Takes {
    /// The type that an argument of type `kind` becomes, if it is taken.
    pub(super) fn conversion(self, kind: FieldType) -> Option<FieldType> {
        match (self, kind) {
            (Self::AnyOrNothing | Self::Any, _) => Some(kind),
            (Self::Ordered | Self::ExactNumber, FieldType::Json) => Some(kind),
            (_, FieldType::Json | FieldType::Float) | (Self::Float, FieldType::Int) => Some(FieldType::Float),
            (Self::Ordered, _) | (Self::Number | Self::ExactNumber, FieldType::Int) => Some(kind),
            _ => None,
        }
    }
}

/// No value up to this size can take a finite sum to infinity: near the greatest float, it is rounded away.
const HARMLESS_SUMMAND: f64 = 1e290;

/// Squared differences of values up to this size add up to a finite number, however many there are.
const MAX_SPREAD_VALUE: f64 = 1e140;

/// The most words of any fold.
pub(super) const MAX_WORDS: usize = 3;

const SIGN: u64 = 1 << 63;

/// The lowest bit of a fold's first word: see [`super::widening`]. There it does not lengthen the encoding.
pub(super) const INTS: u64 = 1;

/// What each value adds to the first word.
const ONE: u64 = 2;

/// How a call's values are folded into words. The first word always counts them; the others are listed.
#[derive(Clone, Copy)]
pub(super) enum Fold {
    Count,
    /// The low and the high half of the sum.
    IntSum {
        mean: bool,
    },
    /// The sum, and room for the rest of an [`Fold::IntSum`].
    FloatSum {
        mean: bool,
    },
    /// See [`json_numbers`].
    JsonSum,
    JsonExtreme {
        least: bool,
    },
    /// The mean and the sum of squared deviations, by Welford's method.
    Spread {
        sample: bool,
        root: bool,
    },
    /// The best [`rank`].
    Extreme {
        float: bool,
        least: bool,
    },
    /// A text.
    TextExtreme {
        least: bool,
    },
    /// The value's time, and the value.
    Edge {
        float: bool,
        last: bool,
    },
    /// The value's time, and a text.
    TextEdge {
        last: bool,
    },
    /// A sketch. Its call's [`super::Sketching`] says which, and gives the result.
    Sketch,
}

impl Fold {
    fn sum(kind: FieldType, mean: bool) -> Self {
        match kind {
            FieldType::Int => Self::IntSum { mean },
            FieldType::Json => Self::JsonSum,
            _ => Self::FloatSum { mean },
        }
    }

    fn extreme(kind: FieldType, least: bool) -> Self {
        match kind {
            FieldType::Text => Self::TextExtreme { least },
            FieldType::Json => Self::JsonExtreme { least },
            _ => Self::Extreme { float: kind == FieldType::Float, least },
        }
    }

    fn edge(kind: FieldType, last: bool) -> Self {
        match kind {
            FieldType::Text | FieldType::Json => Self::TextEdge { last },
            _ => Self::Edge { float: kind == FieldType::Float, last },
        }
    }

    #[inline]
    pub(super) fn takes_json_numbers(self) -> bool {
        matches!(self, Self::JsonSum | Self::JsonExtreme { .. })
    }

    pub(super) fn shape(self) -> Shape {
        let (words, texts) = match self {
            Self::Count => (1, 0),
            Self::Extreme { .. } => (2, 0),
            Self::IntSum { .. } | Self::FloatSum { .. } | Self::Spread { .. } | Self::Edge { .. } => (3, 0),
            Self::JsonSum | Self::JsonExtreme { .. } => (3, 0),
            Self::TextExtreme { .. } | Self::Sketch => (1, 1),
            Self::TextEdge { .. } => (2, 1),
        };
        Shape { words, texts }
    }

    pub(super) fn result_kind(self, argument: FieldType) -> FieldType {
        match self {
            Self::Count => FieldType::Int,
            Self::IntSum { mean: true } | Self::Spread { .. } => FieldType::Float,
            _ => argument,
        }
    }

    /// Why a value is refused whatever came before it. Once in, it would make every later value overflow.
    pub(super) fn refusals(self, values: &Values) -> impl Iterator<Item = (usize, String)> {
        let checked: &[u64] = if let Self::Spread { .. } = self { &values.bits } else { &[] };
        let numbers = checked.iter().map(|bits| f64::from_bits(*bits)).enumerate();
        numbers.filter(|(_, number)| number.abs() > MAX_SPREAD_VALUE).map(|(row, number)| {
            (row, format!("{number:e} is beyond {MAX_SPREAD_VALUE:e}, the limit for a variance"))
        })
    }

    /// Whether adding one of `values` can take sound totals out of range.
    pub(super) fn can_overflow(self, values: &Values) -> bool {
        let is_large = |bits: &u64| f64::from_bits(*bits).abs() > HARMLESS_SUMMAND;
        match self {
            Self::IntSum { mean } => !mean,
            Self::JsonSum => true,
            // Not stopping early lets the loop be vectorised.
            Self::FloatSum { .. } => values.bits.iter().fold(false, |any, bits| any | is_large(bits)),
            _ => false,
        }
    }

    /// Whether [`Fold::overflow`] can ever find anything. Such a fold has no text.
    pub(super) fn is_bounded(self) -> bool {
        matches!(self, Self::IntSum { mean: false } | Self::FloatSum { .. } | Self::JsonSum)
    }

    pub(super) fn overflow(self, words: &[u64]) -> Option<&'static str> {
        match self {
            Self::IntSum { mean: false } if i64::try_from(wide(words)).is_err() => {
                Some("the sum would not fit in 64 bits")
            }
            Self::FloatSum { .. } if !f64::from_bits(words[1]).is_finite() => {
                Some("the sum would be beyond the range of a float")
            }
            Self::JsonSum => json_numbers::overflow(words),
            _ => None,
        }
    }

    /// Adds the value at `row`, which is not null. It takes all the totals and its `offset` in them, so that
    /// only the folds that keep a text pay for finding it.
    #[inline(always)]
    pub(super) fn add(
        self,
        totals: &mut TotalsMut<'_>,
        offset: Shape,
        values: &Values,
        row: usize,
        time: i64,
    ) {
        let words = &mut totals.words[offset.words..];
        let is_first = words[0] == 0;
        words[0] += ONE;
        match self {
            Self::Count => {}
            Self::IntSum { .. } => {
                words[0] |= INTS;
                add_wide(words, i128::from(values.bits[row] as i64));
            }
            Self::FloatSum { .. } => {
                self.claim(words, true);
                add_float(&mut words[1], f64::from_bits(values.bits[row]));
            }
            Self::JsonSum => json_numbers::add(words, values.json_number(row)),
            Self::JsonExtreme { least } => {
                json_numbers::keep_extreme(words, values.json_number(row), is_first, least)
            }
            Self::Spread { .. } => {
                let (value, old_mean) = (f64::from_bits(values.bits[row]), f64::from_bits(words[1]));
                let mean = old_mean + (value - old_mean) / (words[0] / ONE) as f64;
                words[1] = mean.to_bits();
                add_float(&mut words[2], (value - old_mean) * (value - mean));
            }
            Self::Extreme { float, least } => {
                self.claim(words, float);
                words[1] = words[1].max(rank(values.bits[row], float, least));
            }
            Self::TextExtreme { least } => {
                keep_extreme(&mut totals.texts[offset.texts], values.text(row), is_first, least);
            }
            Self::Edge { float, last } => {
                self.claim(words, float);
                let replaces = is_first | is_beyond(time, words[1], last);
                words[1] = select_unpredictable(replaces, time as u64, words[1]);
                words[2] = select_unpredictable(replaces, values.bits[row], words[2]);
            }
            Self::TextEdge { last } => {
                if is_first || is_beyond(time, words[1], last) {
                    words[1] = time as u64;
                    totals.texts[offset.texts].set_text(values.text(row));
                }
            }
            Self::Sketch => values.add_to_sketch(row, &mut totals.texts[offset.texts]),
        }
    }

    /// Makes `words` hold floats, or else notes that they do not.
    #[inline(always)]
    fn claim(self, words: &mut [u64], float: bool) {
        if !float {
            words[0] |= INTS;
        } else if words[0] & INTS != 0 {
            self.widen(words);
        }
    }

    pub(super) fn merge(self, TotalsMut { words, texts }: TotalsMut<'_>, other: Totals<'_>) {
        let mut scratch = [0; MAX_WORDS];
        let other = Totals { words: self.widened(other.words, &mut scratch), ..other };
        let (count, other_count) = (words[0] / ONE, other.words[0] / ONE);
        if other_count == 0 {
            return;
        }
        if self.must_widen(words) {
            self.widen(words);
        }
        words[0] = other.words[0] + count * ONE;
        match self {
            Self::Count => {}
            Self::IntSum { .. } => add_wide(words, wide(other.words)),
            Self::FloatSum { .. } => add_float(&mut words[1], f64::from_bits(other.words[1])),
            Self::JsonSum => json_numbers::add(words, [other.words[1], other.words[2]]),
            Self::JsonExtreme { least } => {
                json_numbers::keep_extreme(words, [other.words[1], other.words[2]], count == 0, least)
            }
            Self::Spread { .. } => {
                let difference = f64::from_bits(other.words[1]) - f64::from_bits(words[1]);
                let shift = difference * (other_count as f64 / (count + other_count) as f64);
                add_float(&mut words[1], shift);
                add_float(&mut words[2], f64::from_bits(other.words[2]) + difference * shift * count as f64);
            }
            Self::Extreme { .. } => words[1] = words[1].max(other.words[1]),
            Self::TextExtreme { least } => {
                keep_extreme(&mut texts[0], other.texts[0].text(), count == 0, least)
            }
            Self::Sketch => texts[0].merge_sketch(&other.texts[0]),
            Self::Edge { last, .. } | Self::TextEdge { last } => {
                if count == 0 || is_beyond(other.words[1] as i64, words[1], last) {
                    let shape = self.shape();
                    words[1..shape.words].copy_from_slice(&other.words[1..shape.words]);
                    texts[..shape.texts].clone_from_slice(&other.texts[..shape.texts]);
                }
            }
        }
    }

    /// `kind` is the fold's [`Fold::result_kind`]. A json number is given as an int or a float.
    #[inline]
    pub(super) fn result(self, Totals { words, texts }: Totals<'_>, kind: FieldType) -> Value<'_> {
        let mut scratch = [0; MAX_WORDS];
        let words = self.widened(words, &mut scratch);
        let count = words[0] / ONE;
        match self {
            Self::Count | Self::Sketch => Value::Int(count as i64),
            _ if count == 0 => Value::Null,
            Self::IntSum { mean: false } => Value::Int(words[1] as i64),
            Self::IntSum { mean: true } => Value::Float(wide(words) as f64 / count as f64),
            Self::FloatSum { mean: false } => Value::Float(f64::from_bits(words[1])),
            Self::FloatSum { mean: true } => Value::Float(f64::from_bits(words[1]) / count as f64),
            Self::JsonSum | Self::JsonExtreme { .. } => json_numbers::value(words),
            Self::Spread { sample: true, .. } if count == 1 => Value::Null,
            Self::Spread { sample, root } => {
                let variance = f64::from_bits(words[2]).max(0.0) / (count - u64::from(sample)) as f64;
                Value::Float(if root { variance.sqrt() } else { variance })
            }
            Self::Extreme { float, least } => value_of(unrank(words[1], float, least), kind),
            Self::Edge { .. } => value_of(words[2], kind),
            Self::TextEdge { .. } if kind == FieldType::Json => Value::Json(texts[0].text()),
            Self::TextExtreme { .. } | Self::TextEdge { .. } => Value::Text(texts[0].text()),
        }
    }
}

#[inline]
pub(super) fn wide(words: &[u64]) -> i128 {
    (u128::from(words[2]) << 64 | u128::from(words[1])) as i128
}

/// Fewer than 2^64 values of 64 bits cannot make this wrap.
#[inline]
fn add_wide(words: &mut [u64], value: i128) {
    let sum = wide(words).wrapping_add(value);
    (words[1], words[2]) = (sum as u64, (sum >> 64) as u64);
}

#[inline]
fn add_float(word: &mut u64, value: f64) {
    *word = (f64::from_bits(*word) + value).to_bits();
}

/// A number that is greater for a better value, so that `min` and `max` of any type need no branch.
#[inline]
pub(super) fn rank(bits: u64, float: bool, least: bool) -> u64 {
    sortable(bits, float) ^ SIGN ^ ones_if(least)
}

#[inline]
pub(super) fn unrank(rank: u64, float: bool, least: bool) -> u64 {
    sortable(rank ^ SIGN ^ ones_if(least), float)
}

/// Makes a float's bits sort as a signed integer. It is its own inverse.
#[inline]
fn sortable(bits: u64, float: bool) -> u64 {
    bits ^ (((bits as i64 >> 63) as u64 >> 1) & ones_if(float))
}

#[inline]
fn ones_if(condition: bool) -> u64 {
    u64::from(condition).wrapping_neg()
}

/// Whether a value at `time` takes the place of the first or last so far. Ties go by arrival.
#[inline]
fn is_beyond(time: i64, kept_time: u64, last: bool) -> bool {
    (time >= kept_time as i64) == last
}

fn keep_extreme(kept: &mut Slot, text: &str, is_first: bool, least: bool) {
    if is_first || if least { text < kept.text() } else { text > kept.text() } {
        kept.set_text(text);
    }
}

#[inline]
fn value_of(bits: u64, kind: FieldType) -> Value<'static> {
    match kind {
        FieldType::Bool => Value::Bool(bits != 0),
        FieldType::Float => Value::Float(f64::from_bits(bits)),
        FieldType::Timestamp => Value::Timestamp(bits as i64),
        _ => Value::Int(bits as i64),
    }
}
