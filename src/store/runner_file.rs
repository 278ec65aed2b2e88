//! The file that holds one runner's record, where no engine stores it. The calls block.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::read::{ReadError, read_text, read_text_strictly};
use crate::{
    config::write_atomically,
    model::{Record, stored},
};

/// The length of the first line in `Layout::InPlace`, which lies within one page. A file of an earlier release
/// keeps its shorter line.
const RECORD_LINE: usize = 3584;

/// How a runner's file is laid out and written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// For sandboxes that end with this machine. The first line is the record, padded to a fixed
    /// length, and the second holds the details. A record is replaced by one write to the page cache,
    /// which a killed server cannot leave half done and a full disk cannot refuse.
    InPlace,
    /// For sandboxes that outlive this machine: one JSON object, replaced atomically and synced.
    Synced,
}

/// Why a runner's file was not changed.
#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error("the runner is gone")]
    Gone,
    #[error("the stored record is not the expected one")]
    Conflict,
    #[error("the record is too long for the runner's file")]
    TooLong,
    #[error("cannot write {}: {error}", path.display())]
    Io { path: PathBuf, error: io::Error },
}

#[derive(Clone, Serialize, Deserialize)]
struct Content<D> {
    record: Record,
    #[serde(flatten)]
    details: D,
}

/// A runner's record, and the details `D` that its backend keeps beside it.
pub struct RunnerFile<D> {
    path: PathBuf,
    layout: Layout,
    record_line: usize,
    /// Held during a write. It is true once the runner is being destroyed.
    sealed: Mutex<bool>,
    /// What the file holds. It has a lock of its own, so that readers never wait for the disk.
    content: Mutex<Content<D>>,
}

impl<D: Clone + Serialize + DeserializeOwned> RunnerFile<D> {
    /// A file that is not on disk until `save` is called.
    pub fn new(path: PathBuf, layout: Layout, record: Record, details: D) -> Self {
        Self {
            path,
            layout,
            record_line: RECORD_LINE,
            sealed: Mutex::new(false),
            content: Mutex::new(Content { record, details }),
        }
    }

    /// Reads the file that an earlier server left. A missing or damaged one gives `None`: the backend
    /// then removes that runner, and recovers the others. In `Layout::Synced` a read that fails
    /// is an error, since the sandbox may well be alive and leased.
    pub fn recover(path: PathBuf, layout: Layout) -> io::Result<Option<Self>> {
        match Self::load(path.clone(), layout) {
            Ok(file) => Ok(Some(file)),
            Err(ReadError::Missing) => Ok(None),
            Err(ReadError::Damaged(problem)) => {
                tracing::warn!(file = %path.display(), problem, "a runner's file is damaged, so that runner is removed");
                Ok(None)
            }
            Err(ReadError::Transient(error)) => Err(error),
        }
    }

    fn load(path: PathBuf, layout: Layout) -> Result<Self, ReadError> {
        let text = match layout {
            Layout::Synced => read_text_strictly(&path)?,
            Layout::InPlace => read_text(&path)?,
        };
        let content = match layout {
            Layout::Synced => stored::decode(&text)?,
            Layout::InPlace => {
                let (record, details) = text.split_once('\n').ok_or(ReadError::Damaged("it is cut off".into()))?;
                Content { record: Record::decode(record), details: stored::decode(details)? }
            }
        };
        let file = Self::new(path, layout, content.record, content.details);
        // Decoding a damaged byte changes the length of its line, so the next record would overwrite the details.
        if layout == Layout::InPlace && fs::read(&file.path).is_ok_and(|bytes| bytes != text.as_bytes()) {
            file.save().map_err(|error| ReadError::Damaged(error.to_string()))?;
            return Ok(file);
        }
        Ok(Self { record_line: text.find('\n').map_or(RECORD_LINE, |end| end + 1), ..file })
    }

    pub fn record(&self) -> Record {
        self.content.lock().record.clone()
    }

    pub fn details(&self) -> D {
        self.content.lock().details.clone()
    }

    /// Writes the whole file.
    pub fn save(&self) -> Result<(), WriteError> {
        self.update_details(|_| {})
    }

    /// Writes the whole file with the details as `edit` leaves them. Readers see them only afterwards.
    pub fn update_details(&self, edit: impl FnOnce(&mut D)) -> Result<(), WriteError> {
        let sealed = self.sealed.lock();
        if *sealed {
            return Err(WriteError::Gone);
        }
        let mut content = self.content.lock().clone();
        edit(&mut content.details);
        self.write_whole(&content)?;
        *self.content.lock() = content;
        Ok(())
    }

    /// Stores `new` if the stored record equals `expected`.
    pub fn swap_record(&self, expected: &Record, new: &Record) -> Result<(), WriteError> {
        let sealed = self.sealed.lock();
        if *sealed {
            return Err(WriteError::Gone);
        }
        if self.content.lock().record != *expected {
            return Err(WriteError::Conflict);
        }
        match self.layout {
            Layout::Synced => self.write_whole(&Content { record: new.clone(), details: self.details() })?,
            Layout::InPlace => {
                let line = record_line(new, self.record_line)?;
                match File::options().write(true).open(&self.path) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(WriteError::Gone),
                    opened => opened.and_then(|file| file.write_all_at(&line, 0)).map_err(failed(&self.path))?,
                }
            }
        }
        self.content.lock().record = new.clone();
        Ok(())
    }

    /// The first step of destroying the runner: refuses all later writes, provided that the stored
    /// record permits a destroy by someone who has seen `expected`.
    pub fn seal(&self, expected: &Record) -> Result<(), WriteError> {
        let mut sealed = self.sealed.lock();
        if !*sealed && !self.content.lock().record.permits_destroy(expected) {
            return Err(WriteError::Conflict);
        }
        *sealed = true;
        Ok(())
    }

    /// Seals and removes the file. Succeeds if it is already gone.
    pub fn remove(&self) -> Result<(), WriteError> {
        let mut sealed = self.sealed.lock();
        *sealed = true;
        match fs::remove_file(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other.map_err(failed(&self.path)),
        }
    }

    fn write_whole(&self, content: &Content<D>) -> Result<(), WriteError> {
        let written = match self.layout {
            Layout::Synced => write_atomically(&self.path, stored::encode(content).as_bytes()),
            Layout::InPlace => {
                let mut bytes = record_line(&content.record, self.record_line)?;
                bytes.extend(stored::encode(&content.details).bytes());
                bytes.push(b'\n');
                File::create(&self.path).and_then(|mut file| file.write_all(&bytes))
            }
        };
        written.map_err(failed(&self.path))
    }
}

fn failed(path: &Path) -> impl FnOnce(io::Error) -> WriteError {
    move |error| WriteError::Io { path: path.into(), error }
}

fn record_line(record: &Record, length: usize) -> Result<Vec<u8>, WriteError> {
    let mut line = record.encode().into_bytes();
    if line.len() >= length {
        return Err(WriteError::TooLong);
    }
    line.resize(length - 1, b' ');
    line.push(b'\n');
    Ok(line)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Lease;

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Details {
        pid: u32,
    }

    fn leased() -> Record {
        Record { used: true, lease: Some(Lease::default()), ..Record::default() }
    }

    fn for_each_layout(test: impl Fn(RunnerFile<Details>)) {
        for layout in [Layout::InPlace, Layout::Synced] {
            let directory = tempfile::tempdir().unwrap();
            let file = RunnerFile::new(directory.path().join("runner"), layout, Record::default(), Details { pid: 7 });
            file.save().unwrap();
            test(file);
        }
    }

    #[test]
    fn both_layouts_are_written_as_format_1_has_them() {
        let record = r#""fingerprint":null,"used":false,"lease":null,"idleBehavior":"run""#;
        for_each_layout(|file| {
            let expected = match file.layout {
                Layout::InPlace => {
                    format!("{:3583}\n{{\"format\":1,\"pid\":7}}\n", format!("{{\"format\":1,{record}}}"))
                }
                Layout::Synced => format!("{{\"format\":1,\"record\":{{{record}}},\"pid\":7}}"),
            };
            assert_eq!(fs::read_to_string(&file.path).unwrap(), expected);
        });
    }

    #[test]
    fn of_two_writes_from_one_record_the_second_conflicts() {
        for_each_layout(|file| {
            file.swap_record(&Record::default(), &leased()).unwrap();
            assert!(matches!(file.swap_record(&Record::default(), &leased()), Err(WriteError::Conflict)));
            let read = RunnerFile::<Details>::load(file.path.clone(), file.layout).unwrap();
            assert_eq!((read.record(), read.details()), (leased(), Details { pid: 7 }));
        });
    }

    #[test]
    fn a_runner_is_leased_or_destroyed_as_idle_but_never_both() {
        for_each_layout(|file| {
            file.swap_record(&Record::default(), &leased()).unwrap();
            assert!(matches!(file.seal(&Record::default()), Err(WriteError::Conflict)));
        });
        for_each_layout(|file| {
            file.seal(&Record::default()).unwrap();
            assert!(matches!(file.swap_record(&Record::default(), &leased()), Err(WriteError::Gone)));
        });
    }

    #[test]
    fn a_file_that_is_cut_off_reads_as_damaged() {
        for_each_layout(|file| {
            let whole = fs::read(&file.path).unwrap();
            for length in [0, 20, whole.len() - 3] {
                fs::write(&file.path, &whole[..length]).unwrap();
                let read = RunnerFile::<Details>::load(file.path.clone(), file.layout);
                assert!(matches!(read, Err(ReadError::Damaged(_))), "{length}");
            }
        });
    }

    #[test]
    fn a_read_that_fails_does_not_give_up_a_sandbox_that_outlives_this_machine() {
        for_each_layout(|file| {
            let recover = || RunnerFile::<Details>::recover(file.path.clone(), file.layout);
            fs::remove_file(&file.path).unwrap();
            assert!(recover().unwrap().is_none());
            // Not even root can read a link to itself.
            std::os::unix::fs::symlink(&file.path, &file.path).unwrap();
            assert_eq!(recover().is_err(), file.layout == Layout::Synced);
        });
    }

    #[test]
    fn a_damaged_byte_in_the_record_does_not_cost_the_details_at_the_next_write() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("runner");
        RunnerFile::new(path.clone(), Layout::InPlace, leased(), Details { pid: 7 }).save().unwrap();
        File::options().write(true).open(&path).unwrap().write_all_at(b"\x80", 0).unwrap();
        let recover = || RunnerFile::<Details>::recover(path.clone(), Layout::InPlace).unwrap().unwrap();
        let file = recover();
        file.swap_record(&file.record(), &leased()).unwrap();
        assert_eq!((recover().record(), recover().details()), (leased(), Details { pid: 7 }));
    }

    crate::fuzz::target!(fuzzed_files_of_runners_are_damaged_or_can_be_written_again);
    fn fuzzed_files_of_runners_are_damaged_or_can_be_written_again() -> crate::fuzz::Target {
        let directory = tempfile::tempdir().unwrap();
        let sample = format!("{:200}\n{}", leased().encode(), stored::encode(&Details { pid: 7 }));
        crate::fuzz::bytes(300, &[sample], move |bytes| {
            let path = directory.path().join("runner");
            fs::write(&path, bytes).unwrap();
            let recover = || RunnerFile::<Details>::recover(path.clone(), Layout::InPlace).unwrap();
            let Some(file) = recover() else { return false };
            let is_written = file.swap_record(&file.record(), &leased()).is_ok();
            let again = recover().unwrap();
            assert_eq!((again.record(), again.details()), (file.record(), file.details()));
            is_written
        })
    }
}
