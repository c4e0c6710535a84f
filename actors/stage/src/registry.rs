//! The types of stage that a binary knows.

use garua_plan::form::{Key, names};
use garua_plan::{PLAN_KEYS, PlanError, Role, Settings, StagePlan};
use garua_record::Schema;
use garua_record::suggest::fix_for;

use crate::{
    Facts, Host, JoinInput, OperatorDefinition, SinkDefinition, SourceDefinition, SourceSetup, Timing,
};

/// One value of a stage's `type` key.
#[derive(Clone, Copy)]
pub struct StageType {
    pub name: &'static str,
    /// One line on what it does.
    pub summary: &'static str,
    /// Its own keys, in groups that types can share. Any other, beyond [`Role::keys`], is refused.
    pub keys: &'static [&'static [Key]],
    pub define: Define,
    pub inspect: Option<Inspect>,
}

/// Checks a stage's settings against its input's schema. It touches nothing outside, so that it gives the
/// same answer on every machine.
#[derive(Clone, Copy)]
pub enum Define {
    Source(fn(&SourceSetup<'_>) -> Result<SourceDefinition, PlanError>),
    Operator(DefineOperator),
    /// An operator that treats each record by itself, so that each site can have a copy.
    Stateless(DefineOperator),
    /// An operator that has [`OperatorDefinition::halves`] wherever its settings pass the test.
    Mergeable(DefineOperator, fn(&Settings) -> bool),
    /// An operator whose fields depend on what inspecting it has found.
    Informed(fn(&Settings, &Schema, &Facts) -> Result<OperatorDefinition, PlanError>),
    /// An operator with two inputs, whose fields it keeps apart.
    Join(fn(&Settings, &JoinInput) -> Result<OperatorDefinition, PlanError>),
    Sink(fn(&Settings, &Schema) -> Result<SinkDefinition, PlanError>),
}

type DefineOperator = fn(&Settings, &Schema) -> Result<OperatorDefinition, PlanError>;

/// Looks at what a stage needs on the machine where it is to run, and changes nothing there. An error
/// means that it cannot run there.
pub type Inspect = fn(&Settings, &Host) -> Result<Facts, PlanError>;

#[derive(Clone, Default)]
pub struct Registry {
    types: Vec<StageType>,
    painter: Option<Painter>,
}

/// Makes a JPEG of the last image in the named field of some records, if there is one.
pub type Painter = fn(&Schema, &garua_record::Batch, &str) -> Result<Option<Vec<u8>>, String>;

impl StageType {
    /// Users may write it. The others join the parts of a plan with `each`.
    fn is_public(&self) -> bool {
        !self.name.starts_with('@')
    }

    pub fn own_keys(&self) -> impl Iterator<Item = &'static Key> + use<> {
        self.keys.iter().copied().flatten()
    }

    pub fn role(&self) -> Role {
        match self.define {
            Define::Source(_) => Role::Source,
            Define::Operator(_) | Define::Stateless(_) | Define::Mergeable(..) => Role::Operator,
            Define::Informed(_) | Define::Join(_) => Role::Operator,
            Define::Sink(_) => Role::Sink,
        }
    }
}

impl Registry {
    pub fn new(types: impl IntoIterator<Item = StageType>) -> Self {
        Self { types: types.into_iter().collect(), painter: None }
    }

    /// The crate that knows images builds on this one.
    pub fn with_painter(self, painter: Painter) -> Self {
        Self { painter: Some(painter), ..self }
    }

    pub fn paint(
        &self,
        schema: &Schema,
        batch: &garua_record::Batch,
        field: &str,
    ) -> Result<Option<Vec<u8>>, String> {
        self.painter.map_or(Ok(None), |paint| paint(schema, batch, field))
    }

    /// Those that users may write.
    pub fn types(&self) -> Vec<&StageType> {
        self.types.iter().filter(|known| known.is_public()).collect()
    }

    /// The stage's type, provided that it takes all the stage's keys.
    pub fn type_of(&self, stage: &StagePlan) -> Result<&StageType, PlanError> {
        let of_role = || self.types.iter().filter(|known| known.role() == stage.role);
        let Some(found) = of_role().find(|known| known.name == stage.type_name) else {
            let fix = match self.types.iter().find(|known| known.name == stage.type_name) {
                Some(other) => format!("that type belongs under [{}s]", other.role()),
                None => fix_for(&stage.type_name, of_role().filter(|it| it.is_public()).map(|it| it.name)),
            };
            let cause = format!("unknown {} type `{}`", stage.role, stage.type_name);
            return Err(stage.settings.error_at("type", cause).with_fix(fix));
        };
        let keys = names(found.own_keys().chain(stage.role.keys()));
        let is_misplaced = |key: &&str| stage.settings.has(key) && !keys.contains(key);
        if let Some(key) = names(PLAN_KEYS).into_iter().filter(|key| *key != "name").find(is_misplaced) {
            let error = stage.settings.error_at(key, "this is a key of the plan, and not of a stage");
            return Err(error.with_fix("move it to the top, above the first line in [brackets]"));
        }
        stage.settings.allow_only(&keys)?;
        Ok(found)
    }

    /// The [`SourceDefinition::origin`] of a source; `None` for another stage, or one that is wrong.
    pub fn origin_of(&self, stage: &StagePlan) -> Option<String> {
        let Define::Source(define) = self.type_of(stage).ok()?.define else { return None };
        let (settings, timing) = (&stage.settings, Timing::from_settings(&stage.settings).ok()?);
        Some(
            define(&SourceSetup {
                name: &stage.name,
                ..SourceSetup::alone(settings, &timing, &Facts::default())
            })
            .ok()?
            .origin,
        )
    }

    /// What the stage finds on `host`, or why it cannot run there.
    pub fn inspect(&self, stage: &StagePlan, host: &Host) -> Result<Facts, PlanError> {
        self.type_of(stage)?
            .inspect
            .map_or_else(|| Ok(Facts::default()), |inspect| inspect(&stage.settings, host))
    }
}
