//! Limits on an expression. Together they bound the time and the stack that it takes.

pub const MAX_EXPRESSION_BYTES: usize = 128 << 10;

/// The most operators, brackets and calls. The constants of a list do not count.
pub const MAX_OPERATORS: usize = 1000;

/// How deep brackets, calls and right-hand operands may lie inside each other. In a debug build a level
/// can take 60 KiB of the parser's stack.
pub const MAX_NESTING: usize = 24;

/// How many operations may each take the result of the last, as in `a + b + c`. A chain of `AND` or of `OR`
/// counts as one.
pub const MAX_DEPTH: usize = 128;

/// The most arguments of one call.
pub(crate) const MAX_ARGUMENTS: usize = 100;

/// The longest `LIKE` pattern. Matching takes at worst the pattern's length times the text's.
pub(crate) const MAX_PATTERN_BYTES: usize = 1024;
