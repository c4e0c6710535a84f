//! The built-in operators.

pub const STAGE_TYPES: &[garua_stage::StageType] = &[];
