//! Compute shaders for images, and what runs them on Vulkan.
//!
//! A [`Job`] copies bytes to the [`Gpu`] and runs [`Shader`]s on them. Submitting it does not wait, so the next frame
//! is copied while this one is worked on. Jobs run in order, and [`Gpu::read`] waits for those before it.
//!
//! Vulkan is loaded at the first use, so a machine without it runs everything else.

mod adapters;
mod gpu;
mod job;
mod outcome;
mod shader;

pub use adapters::{Adapter, Allowance, adapters, allow};
pub use gpu::Gpu;
pub use job::{Buffer, Job};
pub use outcome::Outcome;
pub use shader::Shader;

/// vulkano keeps the cause of an error in its source.
fn explain(error: impl std::error::Error) -> String {
    let causes = std::iter::successors(error.source(), |cause| cause.source());
    causes.last().map_or_else(|| error.to_string(), ToString::to_string)
}
