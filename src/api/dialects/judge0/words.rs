//! Splits `compiler_options` and `command_line_arguments` into words.
//!
//! Judge0 drops a few characters and hands the rest to bash, so a newline or a bracket there runs commands. Here quotes,
//! backslashes and the patterns `*` and `?` work as in bash, and everything else is plain text.

use crate::languages::quote;

/// What Judge0 drops, also between quotes.
const DROPPED: &str = "$&;<>|`";

/// The words of `text`, quoted for the shell. The error completes the sentence "this field …".
pub fn shell_words(text: &str) -> Result<String, &'static str> {
    let mut letters = text.chars().filter(|letter| !DROPPED.contains(*letter)).peekable();
    let mut words = Vec::new();
    loop {
        while letters.next_if(char::is_ascii_whitespace).is_some() {}
        if letters.peek().is_none() {
            return Ok(words.join(" "));
        }
        // `word` is ready for the shell, and `plain` is the text after it.
        let (mut word, mut plain, mut open_quote) = (String::new(), String::new(), None);
        while let Some(letter) = letters.next() {
            match (open_quote, letter) {
                (None, _) if letter.is_ascii_whitespace() => break,
                (None, '\'' | '"') => open_quote = Some(letter),
                (Some(open), _) if open == letter => open_quote = None,
                (None, '\\') => plain.push(letters.next().unwrap_or('\\')),
                (Some('"'), '\\') => plain.push(letters.next_if(|next| "\"\\".contains(*next)).unwrap_or('\\')),
                (None, '*' | '?') => {
                    if !plain.is_empty() {
                        word += &quote(&std::mem::take(&mut plain));
                    }
                    word.push(letter);
                }
                _ => plain.push(letter),
            }
        }
        if open_quote.is_some() {
            return Err("has a quote that is not closed");
        }
        if word.is_empty() || !plain.is_empty() {
            word += &quote(&plain);
        }
        words.push(word);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_patterns_work_and_nothing_else_reaches_the_shell() {
        for (text, line) in [
            ("  -O2\t-Wall ", "-O2 -Wall"),
            (r#"a "b c" '' d\ e "f\"g\n""#, r#"a 'b c' '' 'd e' 'f"g\n'"#),
            ("src/*.c '*' a?", "src/*.c '*' a?"),
            ("a\ntouch b; $(id) `id` #c ~ {d,e}", "a touch b '(id)' id '#c' '~' '{d,e}'"),
            ("", ""),
        ] {
            assert_eq!(shell_words(text).as_deref(), Ok(line));
        }
        assert!(shell_words("it's").is_err());
    }

    crate::fuzz::target!(fuzzed_options_leave_only_plain_characters_outside_quotes);
    fn fuzzed_options_leave_only_plain_characters_outside_quotes() -> crate::fuzz::Target {
        crate::fuzz::text(2000, &[r#"-O2 "a b" 'c' d\ e *.c"#], |text| {
            let Ok(line) = shell_words(text) else { return false };
            let unquoted: String = line.split('\'').scan(false, outside_quotes).collect();
            assert!(unquoted.chars().all(|c| c.is_ascii_alphanumeric() || " ._/-*?".contains(c)), "{line}");
            true
        })
    }

    /// The part of `piece`, which ends at a single quote, that the shell reads outside quotes.
    fn outside_quotes<'a>(is_quoted: &mut bool, piece: &'a str) -> Option<&'a str> {
        if !*is_quoted && piece == "\\" {
            return Some("");
        }
        *is_quoted = !*is_quoted;
        Some(if *is_quoted { piece } else { "" })
    }
}
