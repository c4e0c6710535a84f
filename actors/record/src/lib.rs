//! Records as batches of Arrow columns, and the values in them.
//!
//! Every other crate speaks in these types. A [`Schema`] is fixed when a plan is checked, so a
//! [`Batch`] carries only its columns, with each record's event time and origin beside them.

mod batch;
mod builder;
mod column;
pub mod encoding;
mod image;
pub mod limits;
pub mod number;
mod packed;
mod passwords;
mod reject;
mod row;
mod schema;
pub mod suggest;
pub mod time;

pub use batch::{Batch, Origin};
pub use builder::ColumnBuilder;
pub use column::{Column, Value};
pub use image::{Image, ImageShape, Images, Raster, Resident};
pub use passwords::hide_passwords;
pub use reject::Reject;
pub use row::{Row, Rows};
pub use schema::{Field, FieldType, OTHER_FIELDS, Schema};
