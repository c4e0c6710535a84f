//! The types of stage, as they describe themselves, and what a check finds in a plan.

use garua_plan::form::{Key, Kind, Need};
use garua_plan::{PLAN_KEYS, PlanError};
use garua_record::FieldType;
use garua_stage::Registry;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Field, Port, StageRole};

words! {
    KeyNeed {
        Optional = "optional",
        Required = "required",
        /// Exactly one of a table's alternatives must be set.
        Alternative = "alternative",
    }
}

words! {
    /// A lone value may stand for a list of one.
    KeyKind {
        Text = "text",
        Texts = "texts",
        /// `{ env = "NAME" }` or `{ file = "PATH" }`.
        Secret = "secret",
        Path = "path",
        Integer = "integer",
        Number = "number",
        Bool = "bool",
        Duration = "duration",
        Size = "size",
        Choice = "choice",
        Expression = "expression",
        Expressions = "expressions",
        Condition = "condition",
        Field = "field",
        Fields = "fields",
        /// A table of names and expressions.
        Computed = "computed",
        /// A table of names and expressions around aggregate functions.
        Aggregates = "aggregates",
        /// A table of names and types.
        Schema = "schema",
        Table = "table",
        /// Only the example tells its shape.
        Any = "any",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct StageTypes {
    pub types: Vec<StageType>,
    /// What all sources take, beside the keys of their type.
    pub source_keys: Vec<KeyForm>,
    pub operator_keys: Vec<KeyForm>,
    pub sink_keys: Vec<KeyForm>,
    /// Those at the top of a plan.
    pub plan_keys: Vec<KeyForm>,
    /// The types that a `schema` can declare.
    pub field_types: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct StageType {
    /// A source and a sink may share it.
    pub name: String,
    pub role: StageRole,
    pub summary: String,
    pub keys: Vec<KeyForm>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct KeyForm {
    pub name: String,
    pub kind: KeyKind,
    pub need: KeyNeed,
    /// In TOML, as is `default`.
    pub example: String,
    pub default: Option<String>,
    pub help: String,
    /// The words that it takes: all of them, or for a `bool` those beside true and false.
    pub choices: Vec<String>,
    /// The keys of its table. With another kind than `table`, that table is its long form.
    #[schema(no_recursion)]
    pub keys: Vec<KeyForm>,
    pub only_with: Option<OnlyWith>,
}

/// A key applies only if this other one is set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct OnlyWith {
    pub key: String,
    /// To one of these, if there are any.
    pub words: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Check {
    /// Why the cluster would refuse to start the plan; null if it would not.
    pub problem: Option<Mistake>,
    /// Exceptions to its guarantee, and likely mistakes.
    pub notes: Vec<String>,
    /// Those that come after one with a `problem` are left out.
    pub stages: Vec<CheckedStage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CheckedStage {
    pub name: String,
    /// The fields that its keys can name: those of its inputs, or a source's own.
    pub takes: Vec<Field>,
    /// Null for a sink, and if they are not known.
    pub emits: Option<Vec<Field>>,
    pub problem: Option<Mistake>,
}

/// Where a plan is wrong, why, and the likely fix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Mistake {
    /// All the rest, in one line.
    pub detail: String,
    pub line: Option<usize>,
    pub stage: Option<String>,
    pub key: Option<String>,
    pub cause: String,
    pub fix: Option<String>,
}

impl StageTypes {
    pub fn of(registry: &Registry) -> Self {
        let types = registry.types().into_iter().map(|known| StageType {
            name: known.name.to_owned(),
            role: known.role().into(),
            summary: known.summary.to_owned(),
            keys: forms(known.own_keys()),
        });
        let mut types = Vec::from_iter(types);
        types.sort_by_key(|known| (known.role as u8, known.name.clone()));
        Self {
            types,
            source_keys: forms(garua_plan::Role::Source.keys()),
            operator_keys: forms(garua_plan::Role::Operator.keys()),
            sink_keys: forms(garua_plan::Role::Sink.keys()),
            plan_keys: forms(PLAN_KEYS),
            field_types: FieldType::ALL.map(|kind| kind.name().to_owned()).into(),
        }
    }

    pub fn keys_of(&self, role: StageRole) -> &[KeyForm] {
        match role {
            StageRole::Source => &self.source_keys,
            StageRole::Operator => &self.operator_keys,
            StageRole::Sink => &self.sink_keys,
        }
    }
}

fn forms(keys: impl IntoIterator<Item = &'static Key>) -> Vec<KeyForm> {
    let owned = |words: &[&str]| words.iter().map(|word| (*word).to_owned()).collect();
    let form = |key: &Key| KeyForm {
        name: key.name.to_owned(),
        kind: key.kind.into(),
        need: match key.need {
            Need::Optional => KeyNeed::Optional,
            Need::Required => KeyNeed::Required,
            Need::Alternative => KeyNeed::Alternative,
        },
        example: key.example.to_owned(),
        default: key.default.map(String::from),
        help: key.help.to_owned(),
        choices: owned(key.choices),
        keys: forms(key.keys),
        only_with: key.only_with.map(|(key, words)| OnlyWith { key: key.to_owned(), words: owned(words) }),
    };
    keys.into_iter().map(form).collect()
}

impl From<PlanError> for Mistake {
    fn from(error: PlanError) -> Self {
        Self {
            detail: error.to_string(),
            line: error.line,
            stage: error.stage.clone(),
            key: error.key.clone(),
            cause: error.cause.clone(),
            fix: error.fix.clone(),
        }
    }
}

impl From<garua_plan::Role> for StageRole {
    fn from(role: garua_plan::Role) -> Self {
        match role {
            garua_plan::Role::Source => Self::Source,
            garua_plan::Role::Operator => Self::Operator,
            garua_plan::Role::Sink => Self::Sink,
        }
    }
}

impl From<garua_plan::Port> for Port {
    fn from(port: garua_plan::Port) -> Self {
        if port == garua_plan::Port::Main { Self::Main } else { Self::Rejected }
    }
}

impl From<Kind> for KeyKind {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Text => Self::Text,
            Kind::Texts => Self::Texts,
            Kind::Secret => Self::Secret,
            Kind::Path => Self::Path,
            Kind::Integer => Self::Integer,
            Kind::Number => Self::Number,
            Kind::Bool => Self::Bool,
            Kind::Duration => Self::Duration,
            Kind::Size => Self::Size,
            Kind::Choice => Self::Choice,
            Kind::Expression => Self::Expression,
            Kind::Expressions => Self::Expressions,
            Kind::Condition => Self::Condition,
            Kind::Field => Self::Field,
            Kind::Fields => Self::Fields,
            Kind::Computed => Self::Computed,
            Kind::Aggregates => Self::Aggregates,
            Kind::Schema => Self::Schema,
            Kind::Table => Self::Table,
            Kind::Any => Self::Any,
        }
    }
}
