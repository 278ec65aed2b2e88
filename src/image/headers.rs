//! Reads the headers of one tar entry.
//!
//! The `tar` crate splits PAX records at line breaks, although a value may hold any byte. After an
//! extended attribute with line breaks it misses the records that follow, such as a long name.

use std::{collections::HashMap, io::Read};

use tar::EntryType;

use super::{Result, damaged, rejected};

/// What an entry's header says, with its PAX records and GNU long names applied.
pub struct Headers {
    pub path: Vec<u8>,
    /// Empty unless the entry is a link.
    pub link_target: Vec<u8>,
    pub size: u64,
    pub uid: u64,
    pub gid: u64,
    pub is_pax_sparse: bool,
}

impl Headers {
    /// `blocks` starts with the entry's extension headers, if it has any, and holds its own header.
    pub fn parse(blocks: &[u8]) -> Result<Self> {
        let (mut pax, mut long_name, mut long_link) = (Vec::new(), None, None);
        let mut archive = tar::Archive::new(blocks);
        for entry in archive.entries().map_err(damaged)?.raw(true) {
            let mut entry = entry.map_err(damaged)?;
            let content = match entry.header().entry_type() {
                EntryType::XHeader => &mut pax,
                EntryType::GNULongName => long_name.insert(Vec::new()),
                EntryType::GNULongLink => long_link.insert(Vec::new()),
                _ => return Self::combine(entry.header(), &pax, long_name, long_link),
            };
            entry.read_to_end(content).map_err(damaged)?;
        }
        Err(rejected("an extension header belongs to no entry"))
    }

    fn combine(header: &tar::Header, pax: &[u8], name: Option<Vec<u8>>, link: Option<Vec<u8>>) -> Result<Self> {
        let malformed = || rejected("an entry has a malformed PAX header");
        let records = records(pax).ok_or_else(malformed)?;
        // An empty value leaves the header's own field in force.
        let record = |key: &str| records.get(key.as_bytes()).copied().filter(|value| !value.is_empty());
        let text = |long: Option<Vec<u8>>, key, short: &[u8]| match long {
            Some(long) => long.strip_suffix(&[0]).unwrap_or(&long).to_vec(),
            None => record(key).unwrap_or(short).to_vec(),
        };
        let number = |key, short: std::io::Result<u64>| match record(key) {
            Some(digits) => decimal(digits).ok_or_else(malformed),
            // Some tools leave these fields blank.
            None => Ok(short.unwrap_or(0)),
        };
        Ok(Self {
            path: text(name, "path", &header.path_bytes()),
            link_target: text(link, "linkpath", &header.link_name_bytes().unwrap_or_default()),
            size: number("size", header.size())?,
            uid: number("uid", header.uid())?,
            gid: number("gid", header.gid())?,
            is_pax_sparse: records.keys().any(|key| key.starts_with(b"GNU.sparse.")),
        })
    }
}

/// Splits records of the form `LENGTH KEY=VALUE\n`, where the length counts the whole record.
fn records(mut rest: &[u8]) -> Option<HashMap<&[u8], &[u8]>> {
    let mut records = HashMap::new();
    while !rest.is_empty() {
        let space = rest.iter().position(|byte| *byte == b' ')?;
        let (record, after) = rest.split_at_checked(decimal(&rest[..space])?.try_into().ok()?)?;
        let pair = record.get(space + 1..)?.strip_suffix(b"\n")?;
        let equals = pair.iter().position(|byte| *byte == b'=')?;
        records.insert(&pair[..equals], &pair[equals + 1..]);
        rest = after;
    }
    Some(records)
}

fn decimal(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.parse().ok()
}
