//! The plan as users write it: its text, its stages and their settings, each with its line.
//!
//! This crate checks what holds for any plan. What a stage's own settings mean is up to its type.
//!
//! ```
//! use garua_plan::{Plan, PlanText};
//!
//! let text = PlanText::toml("name = 'p'\n[sinks.out]\ntype = 'stdout'\ninputs = ['nowhere']");
//! let error = Plan::parse(&text, None).unwrap_err();
//! assert_eq!((error.line, error.stage.as_deref()), (Some(4), Some("out")));
//! ```

mod adapt;
mod confinement;
mod document;
mod error;
mod fleet;
pub mod form;
mod fragment;
mod limits;
mod needs;
mod order;
mod part;
mod placement;
mod plan;
mod settings;
mod stage;
mod stage_keys;
mod text;
mod variables;
mod waits;

pub use adapt::Adapt;
pub use error::{PlanError, PlanErrorDetails};
pub use fleet::{End, Fleet, Site, inbox_name, outbox_name};
pub use fragment::Fragment;
pub use limits::Limits;
pub use needs::Needs;
pub use part::{INBOX_TYPE, OUTBOX_TYPE, Part, share_name, split_share_name};
pub use placement::{Aim, Placement, Policy};
pub use plan::{Guarantee, MAX_STAGES, PLAN_KEYS, Plan, validate_name};
pub use settings::{FromSetting, Micros, Setting, Settings, Size};
pub use stage::{
    Grouping, Half, Input, MAX_PARALLELISM, Parallelism, Place, Port, Role, StagePlan, WhenFull,
};
pub use stage_keys::{TIME_KEYS, is_structural};
pub use text::{MAX_PLAN_BYTES, PlanText, Syntax};
pub use variables::SITE_NAME;
pub use waits::{RUN_ON_STEP, longest_wait};
