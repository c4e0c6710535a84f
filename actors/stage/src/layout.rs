//! What an operator's state means, so that a changed plan can tell whether to keep it.

use garua_record::suggest::quote;
use garua_record::{Field, FieldType, Schema};

/// The default is that of an operator with no state.
#[derive(Clone, Default)]
pub struct StateLayout {
    pub key: Option<Vec<Field>>,
    /// The settings that state is void without, each with its value in one spelling.
    pub settings: Vec<(&'static str, String)>,
    /// What a key's value is made of, in the order in which it is stored.
    pub parts: Vec<StatePart>,
    /// It can read a value that lacks the last of the parts.
    pub can_grow: bool,
}

#[derive(Clone)]
pub struct StatePart {
    /// As the plan has it, such as `max(temp)`.
    pub name: String,
    /// The type of the values that it is made from, if that matters. A part of floats can read one of ints.
    pub kind: Option<FieldType>,
}

impl StateLayout {
    pub fn keyed(input: &Schema, key: &[usize]) -> Self {
        Self { key: Some(key.iter().map(|at| input.fields()[*at].clone()).collect()), ..Self::default() }
    }

    pub(crate) fn can_read(&self, earlier: &Self) -> Result<(), String> {
        if self.key != earlier.key {
            let fields = earlier.key.iter().flatten().map(|field| format!("{} ({})", field.name, field.kind));
            return Err(match fields.collect::<Vec<_>>().join(", ") {
                fields if fields.is_empty() => "it had no `key`".to_owned(),
                fields => format!("its `key` was {fields}"),
            });
        }
        if let Some((key, value)) = earlier.settings.iter().find(|old| !self.settings.contains(old)) {
            return Err(format!("its `{key}` was {value}"));
        }
        if let Some((key, _)) = self.settings.iter().find(|new| !earlier.settings.contains(new)) {
            return Err(format!("it had no `{key}`"));
        }
        self.can_read_parts(&earlier.parts)
    }

    fn can_read_parts(&self, earlier: &[StatePart]) -> Result<(), String> {
        let is_in = |parts: &[StatePart], part: &StatePart| parts.iter().any(|other| other.name == part.name);
        if let Some(dropped) = earlier.iter().find(|old| !is_in(&self.parts, old)) {
            return Err(format!("it computed {}", quote(&dropped.name)));
        }
        let mut inherited = self.parts.iter().take(if self.can_grow { earlier.len() } else { usize::MAX });
        if let Some(added) = inherited.find(|new| !is_in(earlier, new)) {
            let hint = if self.can_grow { ", which is not last" } else { "" };
            return Err(format!("it did not compute {}{hint}", quote(&added.name)));
        }
        for (new, old) in self.parts.iter().zip(earlier) {
            match (old.kind, new.kind) {
                _ if new.name != old.name => {
                    return Err(format!("{} came before {}", quote(&old.name), quote(&new.name)));
                }
                (Some(FieldType::Int), Some(FieldType::Float)) => {}
                (Some(kind), _) if new.kind != old.kind => {
                    return Err(format!("the argument of {} was {kind}", quote(&old.name)));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
