//! Damaged inputs from `proptest`. An input is a sample with a few edits, which shrinking drops and simplifies.

use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
};
use serde_json::{Value, json};

const PUNCTUATION: &[u8] = b"\0\t\n\r !\"#$%&'()*+,-./:;<=>?@[\\]_`{|}~\x7f\x80\xff";
/// Characters of each length, those whose other letter case has another length, and what formats reserve.
const WORDS: &str = "é € 🌊 İ ß \u{212a} \u{a0} \u{2028} \u{feff} “ \r\n .. ../ // %00 %2f %ff \\u0000 \\ud800 \
    ${ &a *a <<: --- null true nan inf 1e999 1e-999 -0 0x10";
/// The edges of the integer types.
const NUMBERS: &str = "0 1 -1 255 256 65535 65536 2147483648 4294967295 4294967296 9223372036854775807 \
    9223372036854775808 18446744073709551615 18446744073709551616";

/// The bytes that an edit puts in.
#[derive(Clone, Debug)]
enum Fragment {
    Literal(Vec<u8>),
    /// A piece of a sample.
    Copied {
        start: Index,
        length: usize,
    },
}

impl Fragment {
    fn resolve<'a>(&'a self, sample: &'a [u8]) -> &'a [u8] {
        match self {
            Self::Literal(bytes) => bytes,
            Self::Copied { start, length } => {
                let rest = &sample[start.index(sample.len() + 1)..];
                &rest[..rest.len().min(*length)]
            }
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Action {
    Insert,
    /// Keeps the offsets of a binary format.
    Overwrite,
    Delete,
    ReplaceWord,
    ReplaceRest,
}

#[derive(Clone, Debug)]
struct Edit {
    action: Action,
    position: Index,
    fragment: Fragment,
}

fn literal() -> BoxedStrategy<Vec<u8>> {
    let one_of = |words: &'static str| select(words.split(' ').map(Vec::from).collect::<Vec<_>>());
    prop_oneof![
        2 => select(PUNCTUATION).prop_map(|byte| vec![byte]),
        1 => one_of(WORDS),
        1 => one_of(NUMBERS),
        1 => vec(any::<u8>(), 1..5),
    ]
    .boxed()
}

fn fragment() -> BoxedStrategy<Fragment> {
    prop_oneof![
        40 => literal().prop_map(Fragment::Literal),
        23 => (any::<Index>(), 0..=40usize).prop_map(|(start, length)| Fragment::Copied { start, length }),
        1 => (literal(), 0..300usize).prop_map(|(bytes, times)| Fragment::Literal(bytes.repeat(times))),
    ]
    .boxed()
}

fn edits() -> BoxedStrategy<Vec<Edit>> {
    let action = prop_oneof![
        3 => Just(Action::Insert),
        3 => Just(Action::Overwrite),
        2 => Just(Action::Delete),
        3 => Just(Action::ReplaceWord),
        1 => Just(Action::ReplaceRest),
    ];
    let edit = (action, any::<Index>(), fragment());
    vec(edit.prop_map(|(action, position, fragment)| Edit { action, position, fragment }), 1..4).boxed()
}

/// Applies `edits` to `sample`. Copied fragments come from `other`.
fn apply(edits: &[Edit], sample: &[u8], other: &[u8]) -> Vec<u8> {
    let mut bytes = sample.to_vec();
    for edit in edits {
        let at = edit.position.index(bytes.len() + 1);
        let new = edit.fragment.resolve(other);
        let covered = at..bytes.len().min(at + new.len());
        let (removed, inserted) = match edit.action {
            Action::Insert => (at..at, new),
            Action::Overwrite => (covered, new),
            Action::Delete => (covered, &[][..]),
            Action::ReplaceWord => {
                let before = bytes[..at].iter().rev().take_while(|byte| byte.is_ascii_alphanumeric()).count();
                let after = bytes[at..].iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
                (at - before..at + after, new)
            }
            Action::ReplaceRest => (at..bytes.len(), new),
        };
        bytes.splice(removed, inserted.iter().copied());
    }
    bytes
}

fn lossy(bytes: Vec<u8>) -> String {
    String::from_utf8_lossy(&bytes).into_owned()
}

/// A sample with a few edits, or at times an input made of fragments alone.
pub(super) fn damaged_bytes(samples: Vec<Vec<u8>>) -> BoxedStrategy<Vec<u8>> {
    let sample = select(samples);
    let edited = (sample.clone(), sample.clone(), edits());
    let assembled = (sample, vec(fragment(), 0..12));
    prop_oneof![
        7 => edited.prop_map(|(sample, other, edits)| apply(&edits, &sample, &other)),
        1 => assembled.prop_map(|(sample, parts)| parts.iter().flat_map(|part| part.resolve(&sample)).copied().collect()),
    ]
    .boxed()
}

pub(super) fn damaged_text(samples: Vec<String>) -> BoxedStrategy<String> {
    damaged_bytes(samples.into_iter().map(String::into_bytes).collect()).prop_map(lossy).boxed()
}

/// A change to one value within a JSON document.
#[derive(Clone, Debug)]
enum Change {
    /// Edits a string, or gives a number another value.
    WithinType(Vec<Edit>, Value),
    Replace(Value),
    /// Removes an item from an array, or a field from an object.
    Remove(Index),
    /// Appends a copy of one of an array's items.
    Repeat(Index),
}

pub(super) fn damaged_json(samples: Vec<Value>) -> BoxedStrategy<Value> {
    let change = prop_oneof![
        6 => (edits(), number()).prop_map(|(edits, number)| Change::WithinType(edits, number)),
        3 => any_value().prop_map(Change::Replace),
        2 => any::<Index>().prop_map(Change::Remove),
        1 => any::<Index>().prop_map(Change::Repeat),
    ];
    let changed = |(mut document, changes): (Value, Vec<(Index, Change)>)| {
        for (place, change) in changes {
            change_document(&mut document, place, change);
        }
        document
    };
    (select(samples), vec((any::<Index>(), change), 1..4)).prop_map(changed).boxed()
}

fn number() -> BoxedStrategy<Value> {
    select(NUMBERS.split(' ').map(|text| text.parse().expect("a number")).collect::<Vec<Value>>()).boxed()
}

fn any_value() -> BoxedStrategy<Value> {
    let string = || literal().prop_map(lossy);
    let special = [Value::Null, json!(true), json!(false), json!(""), json!([]), json!({}), json!(0.5)];
    let extreme = [json!(f64::MAX), json!(f64::MIN_POSITIVE)];
    let leaf = prop_oneof![select([&special[..], &extreme].concat()), number(), string().prop_map(Value::from)].boxed();
    prop_oneof![
        6 => leaf.clone(),
        1 => leaf.clone().prop_map(|item| json!([item])),
        1 => (string(), leaf).prop_map(|(name, field)| json!({name: field})),
    ]
    .boxed()
}

/// Applies `change` at one of the places where it fits, if there is any.
fn change_document(document: &mut Value, place: Index, change: Change) {
    let fits = |value: &Value| match (&change, value) {
        (Change::Replace(_), _) | (Change::WithinType(..), Value::String(_) | Value::Number(_)) => true,
        (Change::Remove(_) | Change::Repeat(_), Value::Array(items)) => !items.is_empty(),
        (Change::Remove(_), Value::Object(fields)) => !fields.is_empty(),
        _ => false,
    };
    let mut pointers = Vec::new();
    find_pointers(document, String::new(), &fits, &mut pointers);
    if pointers.is_empty() {
        return;
    }
    let target = document.pointer_mut(&pointers[place.index(pointers.len())]).expect("the pointer was just found");
    match (change, target) {
        (Change::WithinType(edits, _), Value::String(text)) => {
            *text = lossy(apply(&edits, text.as_bytes(), text.as_bytes()));
        }
        (Change::WithinType(_, new) | Change::Replace(new), target) => *target = new,
        (Change::Remove(which), Value::Array(items)) => drop(items.remove(which.index(items.len()))),
        (Change::Repeat(which), Value::Array(items)) => items.push(items[which.index(items.len())].clone()),
        (Change::Remove(which), Value::Object(fields)) => {
            let name = fields.keys().nth(which.index(fields.len())).cloned().unwrap_or_default();
            fields.remove(&name);
        }
        _ => unreachable!("the change fits its target"),
    }
}

/// Collects the JSON pointers of `value` and of all within it, where `wanted` holds.
fn find_pointers(value: &Value, pointer: String, wanted: &dyn Fn(&Value) -> bool, found: &mut Vec<String>) {
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        find_pointers(item, format!("{pointer}/{index}"), wanted, found);
    }
    for (name, field) in value.as_object().into_iter().flatten() {
        find_pointers(field, format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1")), wanted, found);
    }
    if wanted(value) {
        found.push(pointer);
    }
}
