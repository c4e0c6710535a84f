//! Images that are on the GPU, and are copied back only if something reads them.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use garua_record::{Image, ImageShape, Raster, Resident};
use garua_shaders::{Buffer, Gpu, Job, Outcome};

struct GpuImage {
    outcome: Outcome,
    shape: ImageShape,
    copy: OnceLock<Result<Raster, String>>,
}

impl Resident for GpuImage {
    fn shape(&self) -> ImageShape {
        self.shape
    }

    fn read(&self) -> Result<Raster, String> {
        self.copy.get_or_init(|| Raster::new(self.shape, self.outcome.read(<[u8]>::to_vec)?)).clone()
    }
}

/// The GPU that the image is on, if any.
pub(crate) fn gpu_of(image: &Image) -> Option<&Arc<Gpu>> {
    on_gpu(image).map(|image| &image.outcome.gpu)
}

fn on_gpu(image: &Image) -> Option<&GpuImage> {
    let Image::Resident(resident) = image else { return None };
    (&**resident as &dyn Any).downcast_ref()
}

/// Has `record` add the shaders that make an image of `shape` from the bytes of `source`. It does not wait for them.
pub(crate) fn compute(
    gpu: &Arc<Gpu>,
    source: &Image,
    shape: ImageShape,
    record: impl FnOnce(&mut Job<'_>, Buffer) -> Result<Buffer, String>,
) -> Result<Image, String> {
    let mut job = Job::begin(gpu)?;
    let source = match on_gpu(source).filter(|image| Arc::ptr_eq(&image.outcome.gpu, gpu)) {
        Some(image) => image.outcome.buffer.clone(),
        None => {
            let raster = crate::raster(source)?;
            job.upload(raster.pixels().len(), |bytes| bytes.copy_from_slice(raster.pixels()))?
        }
    };
    let buffer = record(&mut job, source)?;
    let outcome = Outcome::of(gpu, job, buffer)?;
    Ok(Image::Resident(Arc::new(GpuImage { outcome, shape, copy: OnceLock::new() })))
}
