//! The built-in operators.
