//! Reads the `.env` file in the working directory.
//!
//! Values are literal. The usual libraries expand `$` and refuse a space, which would cut a token short.

use std::{collections::BTreeMap, env, path::Path};

use super::{SettingError, read_text};

/// The file may also serve other programs, so lines that start otherwise are not even parsed.
const PREFIXES: [&str; 5] = ["TIDEPOOL_", "POSEIDON_", "NOMAD_", "OTEL_", "KUBECONFIG"];

/// Sets the file's variables, except those that are set already. Call it before any thread starts.
#[allow(unsafe_code)] // libraries read `OTEL_*` and `KUBECONFIG` from the environment itself
pub fn load_dotenv() -> Result<(), SettingError> {
    let path = Path::new(".env");
    // Python projects often have a directory of that name.
    if !path.is_file() {
        return Ok(());
    }
    for (name, value) in parse(&read_text(path)?)? {
        if env::var_os(&name).is_none() {
            // SAFETY: `main` calls this first, so no other thread can be reading the environment.
            unsafe { env::set_var(name, value) };
        }
    }
    Ok(())
}

/// Returns our own variables, with their names in upper case.
fn parse(text: &str) -> Result<BTreeMap<String, String>, SettingError> {
    let mut variables = BTreeMap::new();
    let mut line_numbers = BTreeMap::new();
    for (number, line) in (1..).zip(text.lines()) {
        let refuse = |problem: &str| SettingError(format!("line {number} of .env {problem}"));
        let line = line.trim();
        let line = line.strip_prefix("export ").unwrap_or(line).trim_start();
        if !PREFIXES.iter().any(|prefix| line.to_uppercase().starts_with(prefix)) {
            continue;
        }
        let (name, written) = split_assignment(line).ok_or_else(|| refuse("must have the form NAME=value"))?;
        let value = unquote(written).map_err(refuse)?;
        if value.contains('\0') {
            return Err(refuse("holds a NUL character"));
        }
        let first = *line_numbers.entry(name.clone()).or_insert(number);
        if variables.get(&name).is_some_and(|earlier| *earlier != value) {
            return Err(refuse(&format!("sets {name} again, after line {first}; keep one")));
        }
        variables.insert(name, value);
    }
    Ok(variables)
}

fn split_assignment(line: &str) -> Option<(String, &str)> {
    let (name, value) = line.split_once('=')?;
    let name = name.trim().to_uppercase();
    let is_valid = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_valid.then_some((name, value))
}

/// Removes a value's quotes, and the comment after it.
fn unquote(written: &str) -> Result<String, &'static str> {
    let trimmed = written.trim_start();
    match trimmed.chars().next() {
        Some('\'') => Ok(up_to_closing_quote(&trimmed[1..], '\'')?.into()),
        Some('"') => Ok(up_to_closing_quote(&trimmed[1..], '"')?.replace("\\\"", "\"")),
        Some('“' | '”' | '„' | '‘' | '’') => Err("has typographic quotes; use \" or '"),
        _ => {
            let comment = [" #", "\t#"].iter().filter_map(|start| written.find(start)).min();
            Ok(written[..comment.unwrap_or(written.len())].trim().into())
        }
    }
}

/// The closing quote is the first one that is followed by nothing, or by a comment.
fn up_to_closing_quote(text: &str, quote: char) -> Result<&str, &'static str> {
    for (at, _) in text.match_indices(quote) {
        let rest = text[at + 1..].trim_start();
        if rest.is_empty() || rest.starts_with('#') {
            return Ok(&text[..at]);
        }
    }
    Err("lacks its closing quote")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Vec<(String, String)> {
        parse(text).unwrap().into_iter().collect()
    }

    crate::fuzz::target!(fuzzed_files_are_refused_or_give_our_own_variables);
    fn fuzzed_files_are_refused_or_give_our_own_variables() -> crate::fuzz::Target {
        let sample = "export TIDEPOOL_TOKEN=\"a\\\"$b\" # c\nOTHER=1\nnomad_addr = 'x y'\nOTEL_A=b\\ #c\n";
        crate::fuzz::text(3000, &[sample], |text| {
            let Ok(variables) = parse(text) else { return false };
            for (name, value) in variables {
                assert!(PREFIXES.iter().any(|prefix| name.starts_with(prefix)));
                // `set_var` panics on these.
                assert!(!name.contains(['=', '\0']) && !value.contains('\0'));
            }
            true
        })
    }

    #[test]
    fn values_are_taken_literally_however_they_are_typed() {
        for line in [
            "TIDEPOOL_TOKEN=a$b c'd",
            "  export tidepool_token = a$b c'd  # the admin's",
            "TIDEPOOL_TOKEN=\"a$b c'd\" # quoted\nOTHER=${X",
        ] {
            assert_eq!(read(line), [("TIDEPOOL_TOKEN".into(), "a$b c'd".into())], "{line}");
        }
    }

    #[test]
    fn a_backslash_stays_wherever_it_stands() {
        for value in [r"a\", r"\", r"a\'b", r"\\n\ c"] {
            let read = read(&format!("TIDEPOOL_TOKEN={value}\nOTEL_A=b"));
            assert_eq!(read, [("OTEL_A".into(), "b".into()), ("TIDEPOOL_TOKEN".into(), value.into())]);
        }
    }

    #[test]
    fn a_broken_line_is_named_and_not_quoted() {
        for (text, message) in [
            ("\nTIDEPOOL_TOKEN: secret", "line 2 of .env must have the form NAME=value"),
            ("TIDEPOOL_TOKEN=\"secret", "line 1 of .env lacks its closing quote"),
            ("TIDEPOOL_TOKEN=a\nTIDEPOOL_TOKEN=b", "line 2 of .env sets TIDEPOOL_TOKEN again, after line 1; keep one"),
        ] {
            assert_eq!(parse(text).unwrap_err().0, message);
        }
    }
}
