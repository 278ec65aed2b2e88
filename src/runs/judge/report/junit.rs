//! Reads JUnit's XML. Entities that a document defines are never expanded.

use quick_xml::{
    Reader,
    escape::{resolve_predefined_entity, unescape},
    events::{BytesStart, Event},
};

use super::entry::{self, Entry, MAX_DEPTH};
use crate::runs::outcome::TestStatus;

/// Node.js gives every test this class, and tells its suite by nesting.
const NO_CLASS: &str = "test";

/// Adds the tests of each document in `text`. Other output may stand before, between and after them.
pub fn read(mut text: &str, entries: &mut Vec<Entry>) -> Result<(), String> {
    while let Some(start) = text.find("<testsuite") {
        let length = Document { entries, suites: Vec::new(), open: Vec::new(), test: None }.read(&text[start..])?;
        text = &text[start + length..];
    }
    Ok(())
}

struct Document<'a> {
    entries: &'a mut Vec<Entry>,
    /// The names of the open suites.
    suites: Vec<String>,
    open: Vec<Element>,
    test: Option<Entry>,
}

#[derive(Clone, Copy, PartialEq)]
enum Element {
    Suite,
    Test,
    /// Its text says why the test did not pass.
    Reason,
    /// A failure of a whole suite, which counts as a test.
    SuiteFailure,
    Other,
}

impl Document<'_> {
    /// Reads the element with which `text` begins, and gives its length.
    fn read(mut self, text: &str) -> Result<usize, String> {
        let mut reader = Reader::from_str(text);
        reader.config_mut().expand_empty_elements = true;
        reader.config_mut().allow_dangling_amp = true;
        loop {
            // The parser's own error may quote the report at any length.
            match reader.read_event().map_err(|_| "it is not well-formed XML")? {
                Event::Start(element) => self.begin(&element)?,
                Event::End(_) => self.end()?,
                Event::Text(text) => self.add_text(&text),
                Event::CData(text) => self.add_text(&text),
                Event::GeneralRef(name) => match name.resolve_char_ref() {
                    Ok(Some(letter)) => self.add_text(letter.encode_utf8(&mut [0; 4])),
                    _ => self.add_text(resolve_predefined_entity(&name).unwrap_or("\u{fffd}")),
                },
                Event::Eof => return Err("its XML is cut off".into()),
                _ => {}
            }
            if self.open.is_empty() {
                return Ok(reader.buffer_position() as usize);
            }
        }
    }

    fn begin(&mut self, element: &BytesStart) -> Result<(), String> {
        if self.open.len() == MAX_DEPTH {
            return Err(format!("its XML has more than {MAX_DEPTH} levels"));
        }
        let value = |name| attribute(element, name).unwrap_or_default();
        let tag = element.name().0;
        let kind = match (tag, self.open.last(), &mut self.test) {
            ("testsuite", _, None) => {
                let mut name = value("name");
                name.truncate(name.floor_char_boundary(255));
                self.suites.push(name);
                Element::Suite
            }
            ("testcase", _, None) => {
                let class = Some(value("classname")).filter(|class| !class.is_empty() && class != NO_CLASS);
                // GoogleTest says so in one of two attributes.
                let has_run =
                    !matches!(&*value("status"), "notrun" | "disabled" | "skipped") && value("result") != "skipped";
                let status = if has_run { TestStatus::Passed } else { TestStatus::Skipped };
                let mut test = Entry::new(&value("name"), &class.unwrap_or_else(|| self.suites.join(".")), status);
                test.time_ms = entry::milliseconds(&value("time"), 1000.0);
                self.test = Some(test);
                Element::Test
            }
            ("failure" | "error" | "skipped", Some(Element::Test), Some(test)) => {
                if test.status != TestStatus::Failed {
                    test.status = if tag == "skipped" { TestStatus::Skipped } else { TestStatus::Failed };
                }
                test.add_to_message(&(value("message") + "\n"));
                Element::Reason
            }
            ("failure" | "error", Some(Element::Suite), None) => {
                let mut test = Entry::new(&self.suites.join("."), "", TestStatus::Failed);
                test.add_to_message(&(value("message") + "\n"));
                self.test = Some(test);
                Element::SuiteFailure
            }
            _ => Element::Other,
        };
        self.open.push(kind);
        Ok(())
    }

    fn end(&mut self) -> Result<(), String> {
        match self.open.pop() {
            Some(Element::Suite) => drop(self.suites.pop()),
            Some(Element::Test | Element::SuiteFailure) => {
                return self.test.take().map_or(Ok(()), |test| entry::push(self.entries, test));
            }
            _ => {}
        }
        Ok(())
    }

    fn add_text(&mut self, text: &str) {
        if let (Some(Element::Reason | Element::SuiteFailure), Some(test)) = (self.open.last(), &mut self.test) {
            test.add_to_message(text);
        }
    }
}

fn attribute(element: &BytesStart, name: &str) -> Option<String> {
    // The check for repeated names would take quadratic time.
    let found = element.attributes().with_checks(false).map_while(Result::ok).find(|found| found.key.0 == name)?;
    Some(unescape(&found.value).map_or_else(|_| found.value.to_string(), Into::into))
}
