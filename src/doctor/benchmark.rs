//! Timing the per-pixel stages on each device, with frames that are in memory already.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::path::Path;
use std::time::{Duration, Instant};

use garua_plan::{Plan, PlanText, Syntax};
use garua_record::{Batch, Column, FieldType, Image, ImageShape, Raster, Value};
use garua_shaders::Gpu;
use garua_stage::{
    Behaviour, Device, Graph, Host, Opening, Output, ReadRequest, Registry, SourceEvent, check,
};
use serde::Serialize;
use serde_json::json;

use crate::failure::Failure;
use crate::terminal;

const MADE_UP_FRAMES: usize = 40;
const MAX_RECORDED_BYTES: usize = 1 << 30;
const MEASURED_FOR: Duration = Duration::from_secs(2);
/// A result is read so many frames later, as the next stage would on its own thread.
const FRAMES_UNDER_WAY: usize = 2;

#[derive(Serialize)]
pub(super) struct Figures {
    gpu: Option<String>,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    frames: String,
    stages: String,
    cpu_fps: f64,
    gpu_fps: Option<f64>,
}

pub(super) fn measure(recording: Option<&Path>, registry: &Registry) -> Result<Figures, Failure> {
    let (gpu, mut rows) = (Gpu::shared(false).ok(), Vec::new());
    let scenes = match recording {
        Some(path) => vec![read(path, registry)?],
        None => vec![make_up(1280, 720)?, make_up(1920, 1080)?],
    };
    let (background, cleaning) =
        (json!({"type": "background"}), json!({"type": "morphology", "median": 5, "close": 7}));
    let chains =
        [vec![background.clone()], vec![background, cleaning], vec![json!({"type": "resize", "width": 640})]];
    for (frames, chain) in scenes.iter().flat_map(|frames| chains.iter().map(move |chain| (frames, chain))) {
        let on =
            |device| time(&graph(Path::new("."), chain, device, registry)?, frames).map_err(Failure::running);
        rows.push(Row {
            frames: frames[0].shape().to_string(),
            stages: Vec::from_iter(chain.iter().filter_map(|stage| stage["type"].as_str())).join(", "),
            cpu_fps: on("cpu")?,
            gpu_fps: gpu.as_ref().map(|_| on("gpu")).transpose()?,
        });
    }
    Ok(Figures { gpu: gpu.map(|gpu| gpu.adapter.name.clone()), rows })
}

impl Figures {
    pub(super) fn table(&self) -> String {
        let row = |it: &Row| {
            let on_gpu = it.gpu_fps.map_or(["-".into(), "-".into()], |fps| {
                [format!("{fps:.0}"), format!("{:.1}", fps / it.cpu_fps)]
            });
            [it.frames.clone(), it.stages.clone(), format!("{:.0}", it.cpu_fps)]
                .into_iter()
                .chain(on_gpu)
                .collect()
        };
        let table = terminal::table(
            &["frames", "stages", "cpu", "gpu", "times"],
            &Vec::from_iter(self.rows.iter().map(row)),
        );
        let gpu =
            self.gpu.as_ref().map_or("There is no GPU.".to_owned(), |name| format!("The GPU is {name}."));
        format!("{table}\nIn frames a second, with the copies to and from the GPU. {gpu}\n")
    }
}

/// A source of `path`, and then the operators of `chain`. Only a plan without operators is inspected.
fn graph(
    path: &Path,
    chain: &[serde_json::Value],
    device: &str,
    registry: &Registry,
) -> Result<Graph, Failure> {
    let mut plan = json!({"name": "doctor", "sources": {"s0": {"type": "video", "path": path.to_string_lossy()}}, "operators": {}});
    for (at, mut stage) in chain.iter().cloned().enumerate() {
        (stage["inputs"], stage["device"]) = (json!([format!("s{at}")]), json!(device));
        plan["operators"][format!("s{}", at + 1)] = stage;
    }
    plan["sinks"] = json!({"out": {"type": "stdout", "inputs": [format!("s{}", chain.len())]}});
    let check = || {
        let plan = Plan::parse(&PlanText::from_bytes(plan.to_string().as_bytes(), Syntax::Json)?, None)?;
        let facts = chain.is_empty().then(|| registry.inspect(&plan.stages[0], &here())).transpose()?;
        check::check(&plan, registry, facts.as_slice(), 1)
    };
    check().map_err(|error| Failure::usage(&error.cause))
}

fn here() -> Host {
    Host::unrestricted(Path::new("."))
}

fn read(path: &Path, registry: &Registry) -> Result<Vec<Image>, Failure> {
    let (graph, mut frames) = (graph(path, &[], "cpu", registry)?, Vec::<Image>::new());
    let Behaviour::Source(definition, _) = &graph.stages[0].behaviour else {
        unreachable!("sources come first")
    };
    let host = here();
    let opening = Opening::alone(&host);
    let mut source = (definition.open)(&opening).map_err(Failure::usage)?;
    let request = ReadRequest { max_records: 1, partition: None, peek: false, due: 0, spacing: 0.0 };
    crate::main_thread::block_on(async {
        while frames.first().is_none_or(|first| frames.len() * first.shape().bytes() < MAX_RECORDED_BYTES)
            && let SourceEvent::Records(records) =
                poll_fn(|task| source.poll_read(task, &request)).await.map_err(Failure::running)?
        {
            frames.extend(last_image(&records.columns));
        }
        Ok(())
    })?;
    if frames.is_empty() {
        Err(Failure::usage(format!("{} has no frame that can be read", path.display())))
    } else {
        Ok(frames)
    }
}

fn last_image(columns: &[Column]) -> Option<Image> {
    let Column::Image(images) = columns.last()? else { return None };
    images.values().first()?.clone()
}

/// A patterned ground with a sensor's noise, and boxes that cover a tenth of it and move across.
fn make_up(width: usize, height: usize) -> Result<Vec<Image>, Failure> {
    let (shape, mut noise) = (ImageShape { width, height, has_colour: true }, 1_u32);
    let frame = |number: usize| {
        let pixels = (0..shape.bytes()).map(|at| {
            let (x, y, channel) = (at / 3 % width, at / 3 / width, at % 3);
            let is_box = (x + number * width / MADE_UP_FRAMES) % (width / 2) < width / 8
                && y % (height / 2) < height / 5;
            noise = noise.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (if is_box { 240 - 100 * channel } else { 40 + (x / 9 + y / 7 + 20 * channel) % 120 }) as u8
                + (noise >> 29) as u8
        });
        Raster::new(shape, Vec::from_iter(pixels)).map(Image::Raster).map_err(Failure::running)
    };
    (0..MADE_UP_FRAMES).map(frame).collect()
}

/// Frames a second, over whole rounds of `frames` after the first.
fn time(graph: &Graph, frames: &[Image]) -> Result<f64, String> {
    let stages = graph
        .stages
        .iter()
        .filter_map(|it| Some((it.operator()?.instantiate(), Output::new(it.input.clone()))));
    let mut stages = Vec::from_iter(stages);
    let mut round = || {
        let mut under_way = VecDeque::new();
        for frame in frames {
            let values = [
                (FieldType::Text, Value::Text("camera")),
                (FieldType::Int, Value::Null),
                (FieldType::Timestamp, Value::Null),
                (FieldType::Image, Value::Image(frame)),
            ];
            let mut batch =
                Batch::new(values.map(|(kind, value)| Column::from_values(kind, [value])).into(), vec![0]);
            for (operator, output) in &mut stages {
                operator.process(&batch, 0, output);
                if let Some(Device::NoGpu(cause)) = operator.device().map(|status| status.device) {
                    return Err(cause);
                }
                batch = output
                    .batches
                    .pop()
                    .ok_or_else(|| output.rejects.pop().map(|it| it.reason).unwrap_or_default())?;
            }
            under_way.extend(last_image(&batch.columns));
            under_way
                .drain(..under_way.len().saturating_sub(FRAMES_UNDER_WAY))
                .try_for_each(|it| garua_video::raster(&it).map(drop))?;
        }
        under_way.iter().try_for_each(|it| garua_video::raster(it).map(drop))
    };
    round()?;
    let (began, mut count) = (Instant::now(), 0);
    while began.elapsed() < MEASURED_FOR {
        round()?;
        count += frames.len();
    }
    Ok(count as f64 / began.elapsed().as_secs_f64())
}
