//! Puts text into a command line.

/// Quotes any text as one word for a POSIX shell. A CR LF is split, since the agent would read it as an LF.
pub fn quote(word: impl AsRef<str>) -> String {
    format!("'{}'", word.as_ref().replace('\'', r"'\''").replace("\r\n", "\r''\n"))
}

/// The line with which a shell runs exactly these words.
pub fn quote_all(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    words.into_iter().map(quote).collect::<Vec<_>>().join(" ")
}
