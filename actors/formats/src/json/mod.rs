//! Reading and writing JSON.

mod keys;
pub(crate) mod layout;
pub(crate) mod reader;
pub(crate) mod string;
pub(crate) mod syntax;
