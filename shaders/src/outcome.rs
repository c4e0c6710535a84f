//! What a job has made, and getting it back to the host.
//!
//! A copy that is asked for later waits behind every job that has come since. So where the last outcome of a shader was
//! read, the next is copied by its own job.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use vulkano::buffer::Subbuffer;

use crate::gpu::Submitted;
use crate::{Buffer, Gpu, Job, Shader, explain};

pub struct Outcome {
    pub gpu: Arc<Gpu>,
    pub buffer: Buffer,
    /// The last that its job ran.
    shader: Option<Shader>,
    early_copy: Option<(Subbuffer<[u8]>, Arc<Submitted>)>,
    is_read: AtomicBool,
}

impl Outcome {
    /// Submits the job that fills `buffer`, and does not wait for it.
    pub fn of(gpu: &Arc<Gpu>, mut job: Job<'_>, buffer: Buffer) -> Result<Self, String> {
        let shader = job.last_shader;
        let is_wanted = shader.is_some_and(|shader| gpu.are_read[shader as usize].load(Ordering::Relaxed));
        let copy = is_wanted.then(|| job.download(&buffer)).transpose()?;
        let early_copy = copy.zip(Some(job.send()?));
        Ok(Self { gpu: gpu.clone(), buffer, shader, early_copy, is_read: AtomicBool::new(false) })
    }

    pub fn read<T>(&self, take: impl FnOnce(&[u8]) -> T) -> Result<T, String> {
        self.is_read.store(true, Ordering::Relaxed);
        self.note_use(true);
        let Some((copy, job)) = self.early_copy.as_ref().filter(|_| self.gpu.loss().is_none()) else {
            return self.gpu.read(&self.buffer, take);
        };
        self.gpu.wait_for(job)?;
        Ok(take(&copy.read().map_err(explain)?[..self.buffer.bytes]))
    }

    fn note_use(&self, is_read: bool) {
        self.shader
            .iter()
            .for_each(|shader| self.gpu.are_read[*shader as usize].store(is_read, Ordering::Relaxed));
    }
}

impl Drop for Outcome {
    fn drop(&mut self) {
        if self.early_copy.is_some() && !*self.is_read.get_mut() {
            self.note_use(false);
        }
    }
}
