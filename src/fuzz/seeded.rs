//! Runs a target as a test, on damaged inputs that follow from a seed.
//!
//! If the check panics, the test shows the simplest input that still fails. `TIDEPOOL_TEST_FUZZ` multiplies the
//! counts, and `TIDEPOOL_TEST_SEED` gives other inputs.

use std::{
    cell::{Cell, RefCell},
    fmt::Debug,
    sync::mpsc::{self, RecvTimeoutError},
    time::Duration,
};

use proptest::{
    strategy::BoxedStrategy,
    test_runner::{Config, RngSeed, TestRunner},
};

use super::{
    damage::{damaged_bytes, damaged_json, damaged_text},
    target::{Parser, Target},
};

/// A check that takes longer than this for one input counts as hung.
const CHECK_TIMEOUT: Duration = Duration::from_secs(120);

/// Makes a test of a function that returns a `Target`.
macro_rules! target {
    ($name:ident) => {
        mod $name {
            #[test]
            fn seeded() {
                super::$name().test();
            }
        }
    };
}
pub(crate) use target;

impl Target {
    /// Checks the samples, which must be accepted, and then damaged forms of them.
    pub fn test(self) {
        match self {
            Self::Bytes(parser) => run(parser, damaged_bytes),
            Self::Text(parser) => run(parser, damaged_text),
            Self::Json(parser) => run(parser, damaged_json),
        }
    }
}

/// Runs the checks on a thread of their own, so that this one can report an input on which they hang.
fn run<T: Clone + Debug + Send + 'static>(
    Parser { count, samples, check }: Parser<T>,
    damaged: fn(Vec<T>) -> BoxedStrategy<T>,
) {
    let (announce, inputs) = mpsc::channel();
    let worker = std::thread::spawn(move || {
        let check = RefCell::new(check);
        let accepts = |input: &T| announce.send(input.clone()).is_ok() && check.borrow_mut()(input);
        for sample in &samples {
            assert!(accepts(sample), "the sample {sample:?} was refused");
        }
        let accepted = Cell::new(0);
        let outcome = TestRunner::new(config(count)).run(&damaged(samples), |input| {
            accepted.set(accepted.get() + u64::from(accepts(&input)));
            Ok(())
        });
        outcome.map(|()| accepted.get())
    });
    let mut last = None;
    loop {
        match inputs.recv_timeout(CHECK_TIMEOUT) {
            Ok(input) => last = Some(input),
            Err(RecvTimeoutError::Timeout) => panic!("the check hangs on {last:?}"),
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    match worker.join() {
        Ok(Ok(accepted)) => assert!(accepted > 0, "no input got past the first checks"),
        Ok(Err(failure)) => panic!("{failure}"),
        Err(_) => panic!("the check fails on the sample {last:?}"),
    }
}

fn config(count: u64) -> Config {
    let number = |name| std::env::var(name).map_or(1, |text| text.parse::<u64>().expect(name));
    Config {
        cases: (count * number("TIDEPOOL_TEST_FUZZ")).try_into().expect("TIDEPOOL_TEST_FUZZ is too large"),
        rng_seed: RngSeed::Fixed(number("TIDEPOOL_TEST_SEED")),
        // The seed repeats a failure, so none is written into the sources.
        failure_persistence: None,
        max_shrink_time: 30_000,
        ..Config::default()
    }
}

#[test]
fn a_failure_shows_an_input_that_was_shrunk_to_one_edit() {
    let refuse_dollars = || {
        super::target::text(1000, &["abc"], |input| {
            assert!(!input.contains('$'));
            true
        })
        .test()
    };
    let failure = std::panic::catch_unwind(refuse_dollars).unwrap_err();
    let message = failure.downcast_ref::<String>().unwrap();
    let input = message.rsplit_once("minimal failing input: ").unwrap().1;
    assert!(input.contains('$') && input.len() <= r#""${abc""#.len(), "{message}");
}
