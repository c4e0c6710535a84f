//! Where instances start, and where they go by themselves.

mod needs;
mod simulation;
mod steering;
