//! Running plans that are changed, moved, scaled and saved.

mod elasticity;
mod moves;
mod savepoints;
mod scaling;
mod versions;
