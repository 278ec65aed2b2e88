//! Reads as much of a Java source as is needed to name its file and to start it.

/// Deeper than any real program nests its classes. Classes below that are not looked at.
const MAX_DEPTH: usize = 16;
/// Longer than any name that a file system takes.
const MAX_NAME_BYTES: usize = 250;

/// What a Java source declares.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Declarations {
    /// The public top-level type, after which the file must be named.
    pub public_type: Option<String>,
    /// The first class with a `main` method, as `java` takes its name.
    pub main_class: Option<String>,
    /// The package with a final dot, or nothing.
    pub package_prefix: String,
}

pub(super) fn declarations(source: &[u8]) -> Declarations {
    let text = String::from_utf8_lossy(source);
    let mut found = Declarations::default();
    let mut tokens = Tokens { rest: &text };
    // The named types that are open, each with the depth of its body.
    let mut types: Vec<(&str, usize)> = Vec::new();
    let mut declared = None;
    let mut is_public = false;
    let mut depth = 0;
    let mut previous = ["", ""];
    while let Some(token) = tokens.next() {
        let is_in_type_body = depth == types.last().map_or(0, |(_, body)| *body);
        match (previous, token) {
            (_, "package") if depth == 0 && found.package_prefix.is_empty() => {
                found.package_prefix = tokens.by_ref().take_while(|part| *part != ";").chain(["."]).collect();
            }
            (_, "public") if depth == 0 => is_public = true,
            ([before, "class" | "interface" | "enum" | "record"], name)
                if before != "." && is_in_type_body && is_name(name) =>
            {
                declared = Some(name);
                if std::mem::take(&mut is_public) {
                    found.public_type.get_or_insert_with(|| name.into());
                }
            }
            (_, ";") => declared = None,
            (_, "{") => {
                depth += 1;
                types.extend(declared.take().filter(|_| depth <= MAX_DEPTH).map(|name| (name, depth)));
            }
            (_, "}") => {
                types.pop_if(|(_, body)| *body == depth);
                depth = depth.saturating_sub(1);
            }
            (["void", "main"], "(") if is_in_type_body && !types.is_empty() && found.main_class.is_none() => {
                let names: Vec<&str> = types.iter().map(|(name, _)| *name).collect();
                found.main_class = Some(format!("{}{}", found.package_prefix, names.join("$")));
            }
            _ => {}
        }
        previous = [previous[1], token];
    }
    found
}

fn is_name_part(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_' || letter == '$'
}

fn is_name(token: &str) -> bool {
    token.starts_with(is_name_part) && token.len() <= MAX_NAME_BYTES
}

/// The words and punctuation of a source, without its comments and literals.
struct Tokens<'a> {
    rest: &'a str,
}

impl Tokens<'_> {
    /// Skips a comment or a literal if one starts here, and tells whether it did.
    fn skip_enclosed(&mut self) -> bool {
        let kinds = [("//", "\n"), ("/*", "*/"), ("\"\"\"", "\"\"\""), ("\"", "\""), ("'", "'")];
        let Some((start, end)) = kinds.into_iter().find(|(start, _)| self.rest.starts_with(start)) else {
            return false;
        };
        let has_escapes = start == end;
        let mut letters = self.rest[start.len()..].chars();
        while !letters.as_str().is_empty() && !letters.as_str().starts_with(end) {
            if letters.next() == Some('\\') && has_escapes {
                letters.next();
            }
        }
        self.rest = letters.as_str().strip_prefix(end).unwrap_or_default();
        true
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        self.rest = self.rest.trim_start();
        while self.skip_enclosed() {
            self.rest = self.rest.trim_start();
        }
        let first = self.rest.chars().next()?;
        let word_length = self.rest.find(|letter| !is_name_part(letter)).unwrap_or(self.rest.len());
        let (token, rest) = self.rest.split_at(word_length.max(first.len_utf8()));
        self.rest = rest;
        Some(token)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_main_class_is_found_past_comments_literals_and_other_types() {
        let main = "public static void main(String[] a) {}";
        for (source, public_type, main_class) in [
            (format!("class A {{ {main} }}"), None, Some("A")),
            (format!("package a . b; public final class Größe<T> {{ {main} }}"), Some("Größe"), Some("a.b.Größe")),
            (format!("class H {{ public class I {{}} }} public enum E {{ X; {main} }}"), Some("E"), Some("E")),
            (format!("class A {{ static class B {{ {main} }} }}"), None, Some("A$B")),
            (format!("// public class X {{\n/* package p; */ class A {{ char c = '}}'; {main} }}"), None, Some("A")),
            (
                format!(r#"class A {{ String s = "\"}}", t = """ }} " """; Object o = A.class; {main} }}"#),
                None,
                Some("A"),
            ),
            (format!("@Tag({{X.class}}) public record R(int a) {{ {main} }}"), Some("R"), Some("R")),
            (format!("public class A {{ /* {main} */ }}"), Some("A"), None),
        ] {
            let found = declarations(source.as_bytes());
            assert_eq!(
                (found.public_type.as_deref(), found.main_class.as_deref()),
                (public_type, main_class),
                "{source}"
            );
        }
    }

    crate::fuzz::target!(fuzzed_sources_give_plain_file_names);
    fn fuzzed_sources_give_plain_file_names() -> crate::fuzz::Target {
        crate::fuzz::bytes(
            3000,
            &["package a.b; /* é */ public class A { char c = '\\''; void main(\"x\") {} }"],
            |bytes| declarations(bytes).public_type.inspect(|name| assert!(name.chars().all(is_name_part))).is_some(),
        )
    }
}
