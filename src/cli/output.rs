//! Tables, JSON and progress on the user's terminal.

use std::{
    fmt::Display,
    io::{self, Write},
    sync::OnceLock,
    time::Duration,
};

use indicatif::ProgressBar;
use serde::Serialize;
use serde_json::Value;

/// The first failure to write standard output.
static WRITE_ERROR: OnceLock<io::Error> = OnceLock::new();

/// Replaces control characters, so that a server's or a sandbox's text cannot steer the terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() && c != '\n' { char::REPLACEMENT_CHARACTER } else { c }).collect()
}

/// Prints a line on standard output.
pub fn line(text: impl Display) {
    bytes(format!("{text}\n").as_bytes());
}

/// Writes to standard output. The command goes on after a failure, and `check_written` reports it.
pub fn bytes(content: &[u8]) {
    if let Err(error) = write_whole(io::stdout(), content) {
        WRITE_ERROR.get_or_init(|| error);
    }
}

/// Fails if a part of standard output was lost, as on a full disk.
pub fn check_written() -> anyhow::Result<()> {
    WRITE_ERROR.get().map_or(Ok(()), |error| Err(anyhow::anyhow!("cannot write to standard output: {error}")))
}

fn write_whole(mut writer: impl Write, content: &[u8]) -> io::Result<()> {
    match writer.write_all(content).and_then(|()| writer.flush()) {
        // A reader such as `head` may have gone, which is no failure of the command.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

pub fn json(value: &impl Serialize) {
    line(serde_json::to_string_pretty(value).unwrap_or_default());
}

/// Prints a table. An empty `header` leaves the heading out.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING);
    if !header.is_empty() {
        table.set_header(header);
    }
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| printable(cell)).collect::<Vec<_>>()));
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    line(table.trim_fmt());
}

/// Formats a JSON value as a table's cell.
pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Formats a score as `7.5/10`, with at most three decimals.
pub fn score(earned: Option<f64>, max: Option<f64>) -> String {
    let short = |points: f64| (points * 1000.0).round() / 1000.0;
    match (earned, max) {
        (Some(earned), Some(max)) => format!("{}/{}", short(earned), short(max)),
        (earned, _) => earned.map(|earned| short(earned).to_string()).unwrap_or_default(),
    }
}

/// Prints a table with a row for each of `items`. A column is a heading and a JSON pointer.
pub fn list(items: &Value, columns: &[(&str, &str)]) {
    let row =
        |item: &Value| columns.iter().map(|(_, pointer)| cell(item.pointer(pointer).unwrap_or_default())).collect();
    table(
        &columns.iter().map(|(heading, _)| *heading).collect::<Vec<_>>(),
        items.as_array().into_iter().flatten().map(row),
    );
}

/// Prints one object, as JSON or with a row for each field.
pub fn show(object: &Value, as_json: bool) {
    if as_json {
        json(object);
    } else {
        table(&[], object.as_object().into_iter().flatten().map(|(name, value)| vec![name.clone(), cell(value)]));
    }
}

/// Starts a spinner. It shows only on a terminal, and is cleared when dropped.
pub fn spinner(message: impl Into<String>) -> ProgressBar {
    let spinner =
        ProgressBar::new_spinner().with_message(message.into()).with_finish(indicatif::ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}

/// Prints `result` for each of `items`. The field `key` holds the name of an item.
pub fn done(as_json: bool, items: impl IntoIterator<Item = Value>, key: &str, result: &str) {
    let mut items: Vec<Value> = items.into_iter().collect();
    for item in &mut items {
        item["result"] = result.into();
    }
    if as_json {
        json(&items);
    } else {
        items.iter().for_each(|item| line(printable(&format!("{}: {result}", cell(&item[key])))));
    }
}

/// Prints an error and its causes on standard error.
pub fn error(error: &anyhow::Error) {
    eprintln!("tidepool: {}", printable(&format!("{error:#}")));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lack_of_room_is_an_error_and_a_reader_that_left_is_none() {
        let mut room = [0_u8; 4];
        assert!(write_whole(room.as_mut_slice(), b"1,2\n").is_ok());
        assert!(write_whole(room.as_mut_slice(), b"1,2\n3,4\n").is_err());
        let (writer, reader) = std::os::unix::net::UnixStream::pair().unwrap();
        drop(reader);
        assert!(write_whole(writer, b"1,2\n").is_ok());
    }
}
