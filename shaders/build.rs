//! Compiles each shader to SPIR-V, as a Rust array of its words.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use naga::back::spv;
use naga::valid::{Capabilities, ValidationFlags, Validator};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=wgsl");
    let out = env::var("OUT_DIR")?;
    for entry in fs::read_dir("wgsl")? {
        let entry = entry?;
        let (path, source) = (entry.path(), fs::read_to_string(entry.path())?);
        let explain = |text: String| -> ! { panic!("{}: {text}", path.display()) };
        let module =
            naga::front::wgsl::parse_str(&source).unwrap_or_else(|it| explain(it.emit_to_string(&source)));
        let info = Validator::new(ValidationFlags::all(), Capabilities::IMMEDIATES)
            .validate(&module)
            .unwrap_or_else(|it| explain(it.emit_to_string(&source)));
        // Counting a loop's rounds, in case it never ends, keeps drivers from unrolling it.
        let options = spv::Options { force_loop_bounding: false, ..spv::Options::default() };
        let words = spv::write_vec(&module, &info, &options, None)?;
        fs::write(Path::new(&out).join(entry.file_name()).with_extension("rs"), format!("{words:?}"))?;
    }
    Ok(())
}
