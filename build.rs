//! Builds what the server embeds. Each part has a module in `build/`.

#[path = "build/agent.rs"]
mod agent;
#[path = "build/console.rs"]
mod console;

use std::{
    env,
    error::Error,
    fs,
    path::{Path, PathBuf},
};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(fuzzing, test_support_in_library)");
    // The agent's own build runs this script too, without the feature.
    if env::var_os("CARGO_FEATURE_SERVER").is_none() {
        return Ok(());
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    // `cargo fuzz` runs the checks that stand in the test modules, and they need neither the agent nor the console.
    if env::var_os("CARGO_CFG_FUZZING").is_some() {
        println!("cargo::rustc-cfg=test");
        fs::write(out.join("agent"), [])?;
        return Ok(fs::create_dir_all(out.join("console"))?);
    }
    agent::build(&out)?;
    console::build(&out)?;
    // Every suite links the library, so the test support is compiled there, once. A feature would do the
    // same, but `cargo build` and `cargo test` would then each need a library of their own.
    if env::var("PROFILE")? == "debug" && Path::new("tests/support").exists() {
        println!("cargo::rustc-cfg=test_support_in_library");
    }
    Ok(())
}
