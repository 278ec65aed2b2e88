//! Lists the targets for libFuzzer, whose inputs are bytes. It is built only by `cargo fuzz`.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::target::Target;

/// The functions that make the targets, by their tests' names.
type Targets = BTreeMap<&'static str, fn() -> Target>;

static TARGETS: Mutex<Targets> = Mutex::new(BTreeMap::new());

/// Registers a function that returns a `Target` when the program is loaded, since its module is private.
macro_rules! target {
    ($name:ident) => {
        #[allow(unsafe_code)]
        const _: () = {
            extern "C" fn register() {
                crate::fuzz::registry::add(concat!(module_path!(), "::", stringify!($name)), $name);
            }
            #[used]
            #[unsafe(link_section = ".init_array")]
            static AT_START: extern "C" fn() = register;
        };
    };
}
pub(crate) use target;

pub(crate) fn add(path: &'static str, make: fn() -> Target) {
    TARGETS.lock().insert(path.trim_start_matches("tidepool::"), make);
}

pub fn targets() -> Targets {
    TARGETS.lock().clone()
}

impl Target {
    /// The samples, as `check` takes them.
    pub fn samples(&self) -> Vec<Vec<u8>> {
        match self {
            Self::Bytes(parser) => parser.samples.clone(),
            Self::Text(parser) => parser.samples.iter().map(|text| text.clone().into()).collect(),
            Self::Json(parser) => parser.samples.iter().map(|value| value.to_string().into()).collect(),
        }
    }

    /// Checks one input, and says whether it was accepted.
    pub fn check(&mut self, input: &[u8]) -> bool {
        match self {
            Self::Bytes(parser) => (parser.check)(&input.to_vec()),
            Self::Text(parser) => (parser.check)(&String::from_utf8_lossy(input).into_owned()),
            Self::Json(parser) => serde_json::from_slice(input).is_ok_and(|value| (parser.check)(&value)),
        }
    }
}
