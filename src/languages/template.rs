//! Commands with `{{placeholders}}`, and the quoting of what fills them.

/// Replaces each placeholder with the text that `value` gives for its name.
pub(super) fn fill<E>(template: &str, mut value: impl FnMut(&str) -> Result<String, E>) -> Result<String, E> {
    let mut line = String::new();
    let mut rest = template;
    while let Some((before, placeholder, after)) = split_at_placeholder(rest) {
        line += before;
        line += &value(placeholder)?;
        rest = after;
    }
    Ok(line + rest)
}

/// Says what is wrong with a command that may hold these placeholders, if anything is.
pub(super) fn check(template: &str, placeholders: &[&str]) -> Result<(), String> {
    if template.trim().is_empty() || template.contains('\0') {
        return Err("a command cannot be empty or hold NUL".into());
    }
    let known = |name: &str| {
        if !placeholders.contains(&name) {
            return Err(format!("{name:?} is none of the placeholders {}", placeholders.join(", ")));
        }
        Ok(String::new())
    };
    fill(template, known).map(drop)
}

/// The text before the first `{{placeholder}}`, its name, and the text after it.
fn split_at_placeholder(template: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = template.split_once("{{")?;
    let (name, after) = rest.split_once("}}")?;
    Some((before, name.trim(), after))
}

/// A path as a word of the shell that no program takes for an option.
pub(super) fn quote_path(path: &str) -> String {
    let is_plain = path.starts_with(|first: char| first.is_alphanumeric() || first == '_');
    if is_plain { quote(path) } else { quote(&format!("./{path}")) }
}

/// A text as one word of the shell, quoted only if it must be.
pub fn quote(word: &str) -> String {
    if !word.is_empty() && word.chars().all(|letter| letter.is_ascii_alphanumeric() || "._/-".contains(letter)) {
        return word.into();
    }
    crate::shell::quote(word)
}
