//! The operators. Each module holds an operator's typing rule beside the code that computes it.

pub(crate) mod arithmetic;
pub(crate) mod cast;
pub(crate) mod compare;
pub(crate) mod like;
pub(crate) mod logic;
pub(crate) mod membership;
