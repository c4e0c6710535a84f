//! Reading and writing JSON.

mod keys;
pub(crate) mod layout;
pub(crate) mod reader;
mod shape;
pub(crate) mod string;
pub(crate) mod syntax;
mod value;
