//! The `garua` binary.

fn main() -> std::process::ExitCode {
    garua::Garua::new().main()
}
