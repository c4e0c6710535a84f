//! The built-in sources and sinks.

pub const STAGE_TYPES: &[garua_stage::StageType] = &[];
