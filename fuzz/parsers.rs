//! Gives libFuzzer's inputs to the `fuzzed_` test that `TIDEPOOL_TEST_PARSER` names. `fuzz/run` starts it.
//!
//! Without that variable it lists the tests. With `TIDEPOOL_TEST_CORPUS` it first writes the test's samples there.

#![no_main]

use std::{env, fs, path::Path, process, sync::Mutex};

use libfuzzer_sys::fuzz_target;
use tidepool::fuzz::{Target, registry};

static TARGET: Mutex<Option<Target>> = Mutex::new(None);

fn choose() -> Target {
    let targets = registry::targets();
    let Ok(name) = env::var("TIDEPOOL_TEST_PARSER") else {
        targets.keys().for_each(|name| println!("{name}"));
        process::exit(0);
    };
    let mut target = targets.get(name.as_str()).expect("TIDEPOOL_TEST_PARSER names no test")();
    if let Some(corpus) = env::var_os("TIDEPOOL_TEST_CORPUS") {
        for (index, sample) in target.samples().iter().enumerate() {
            assert!(target.check(sample), "sample {index} was refused");
            fs::write(Path::new(&corpus).join(format!("sample-{index}")), sample).expect("the corpus is writable");
        }
    }
    target
}

fuzz_target!(init: *TARGET.lock().unwrap() = Some(choose()), |input: &[u8]| {
    TARGET.lock().unwrap().as_mut().expect("init has chosen it").check(input);
});
