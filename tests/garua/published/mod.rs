//! Other projects' data, test cases and queries.

mod nexmark;
mod sensors;
mod suites;
