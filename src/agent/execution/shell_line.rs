//! Just enough of the shell's grammar to find the programs that a command line starts.
//!
//! A line with anything that this does not understand, such as a subshell, a function or a here-document,
//! is left alone.

use std::{iter::Peekable, str::CharIndices};

/// Words after which a command follows, or which end a compound command.
const KEYWORDS: &str = "! { } if then elif else fi while until do done time exec";
/// Words after which the grammar differs.
const UNSUPPORTED: &str = "[[ case coproc function select";
/// Builtins that can define functions, traps or aliases, which need the shell to stay.
const SHELL_CHANGERS: &str = ". alias builtin command enable eval source trap";
const OTHER_BUILTINS: &str = ": [ bg bind break caller cd compgen complete compopt continue declare dirs disown echo \
    exit export false fc fg for getopts hash help history jobs kill let local logout mapfile popd printf pushd pwd \
    read readarray readonly return set shift shopt suspend test times true type typeset ulimit umask unalias unset wait";
/// How deep substitutions may be nested.
const MAX_DEPTH: usize = 16;

fn is_in(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|entry| entry == word)
}

/// A parsed command line.
pub struct ShellLine<'a> {
    text: &'a str,
    commands: Vec<SimpleCommand>,
}

#[derive(Default)]
struct SimpleCommand {
    program: Option<Word>,
    redirected: bool,
    /// It follows a keyword, or is part of a pipeline or of a background job.
    in_compound: bool,
}

struct Word {
    /// Its offset in the line.
    start: usize,
    /// Without quotes and expansions.
    text: String,
    /// Whether the shell would use `text` as it is.
    literal: bool,
}

impl Word {
    fn is_builtin(&self) -> bool {
        is_in(SHELL_CHANGERS, &self.text) || is_in(OTHER_BUILTINS, &self.text)
    }
}

impl<'a> ShellLine<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let commands = Parser { text, chars: text.char_indices().peekable() }.commands()?;
        Some(Self { text, commands })
    }

    /// The names and paths of the programs that the line starts, where they are written out.
    pub fn programs(&self) -> impl Iterator<Item = &str> {
        let words = self.commands.iter().filter_map(|command| command.program.as_ref());
        words.filter(|word| word.literal && !word.is_builtin()).map(|word| word.text.as_str())
    }

    /// Puts `exec` before the last program, so that it replaces the shell.
    ///
    /// A shell that stays turns a fatal signal into an exit code, which `exit 139` gives too. Shells
    /// replace themselves with a lone program, but not if it has a redirection.
    pub fn with_exec(&self, is_installed: impl Fn(&str) -> bool) -> Option<String> {
        let (last, earlier) = self.commands.split_last()?;
        let program = last.program.as_ref()?;
        let changes_shell =
            |command: &SimpleCommand| command.program.as_ref().is_some_and(|word| is_in(SHELL_CHANGERS, &word.text));
        if last.in_compound || earlier.is_empty() && !last.redirected || earlier.iter().any(changes_shell) {
            return None;
        }
        let is_path = program.text.contains('/') && !program.text.starts_with('-');
        let is_program = is_path || program.literal && !program.is_builtin() && is_installed(&program.text);
        let (before, after) = self.text.split_at(program.start);
        is_program.then(|| format!("{before}exec {after}"))
    }
}

/// The words of a line that only starts a program, such as `./main 'a b'` or `python3 main.py`.
///
/// Starting a shell takes several times as long as a small program does.
pub fn plain_words(text: &str) -> Option<Vec<String>> {
    let mut parser = Parser { text, chars: text.char_indices().peekable() };
    let mut words = Vec::new();
    while parser.peek().is_some_and(|next| !"\t\n;&|<>#\\".contains(next)) {
        words.push(parser.word().filter(|word| word.literal)?.text);
        while parser.accept(" ") {}
    }
    let line = ShellLine::parse(text).filter(|_| parser.peek().is_none())?;
    let program = line.commands.first()?.program.as_ref()?;
    // A program that stands later follows a keyword or an assignment.
    (program.start == 0 && !program.is_builtin() && !program.text.is_empty()).then_some(words)
}

struct Parser<'a> {
    text: &'a str,
    chars: Peekable<CharIndices<'a>>,
}

impl Parser<'_> {
    fn peek(&mut self) -> Option<char> {
        self.chars.peek().map(|(_, next)| *next)
    }

    fn next(&mut self) -> Option<char> {
        self.chars.next().map(|(_, next)| next)
    }

    /// Consumes the next character if it is one of `wanted`.
    fn accept(&mut self, wanted: &str) -> bool {
        self.chars.next_if(|(_, next)| wanted.contains(*next)).is_some()
    }

    fn rest(&mut self) -> &str {
        let offset = self.chars.peek().map_or(self.text.len(), |(offset, _)| *offset);
        &self.text[offset..]
    }

    fn commands(mut self) -> Option<Vec<SimpleCommand>> {
        let mut commands = Vec::new();
        let mut current = SimpleCommand::default();
        // Whether `current` has a word or a redirection yet.
        let mut begun = false;
        while let Some(next) = self.peek() {
            let rest = self.rest();
            let after_digits = rest.trim_start_matches(|digit: char| digit.is_ascii_digit());
            if after_digits.starts_with(['<', '>']) || rest.starts_with("&>") {
                self.redirection()?;
                current.redirected = true;
                begun = true;
            } else if rest.starts_with("\\\n") {
                self.chars.nth(1);
            } else if matches!(next, ' ' | '\t') || next == '\n' && !begun {
                self.next();
            } else if next == '#' {
                while self.chars.next_if(|(_, next)| *next != '\n').is_some() {}
            } else if self.accept(";\n&|") {
                let is_list = matches!(next, ';' | '\n') || self.chars.next_if(|(_, second)| *second == next).is_some();
                let is_pipe = next == '|' && !is_list;
                if is_pipe {
                    self.accept("&");
                }
                current.in_compound |= !is_list;
                commands.push(std::mem::replace(
                    &mut current,
                    SimpleCommand { in_compound: is_pipe, ..Default::default() },
                ));
                begun = false;
            } else {
                let assigns = is_assignment(self.rest());
                let word = self.word()?;
                begun = true;
                if current.program.is_some() || assigns {
                    continue;
                } else if is_in(UNSUPPORTED, &word.text) {
                    return None;
                } else if is_in(KEYWORDS, &word.text) || current.in_compound && word.text.starts_with('-') {
                    current.in_compound = true;
                } else {
                    current.program = Some(word);
                }
            }
        }
        if begun {
            commands.push(current);
        }
        Some(commands)
    }

    fn redirection(&mut self) -> Option<()> {
        while self.accept("0123456789") {}
        let rest = self.rest();
        if rest.starts_with("<<") && !rest.starts_with("<<<") {
            return None;
        }
        while self.accept("<>&|") {}
        while self.accept(" \t") {}
        self.word().map(drop)
    }

    fn word(&mut self) -> Option<Word> {
        let start = self.chars.peek()?.0;
        let mut word = Word { start, text: String::new(), literal: true };
        while let Some((_, next)) = self.chars.next_if(|(_, next)| !" \t\n;&|<>".contains(*next)) {
            match next {
                '(' | ')' => return None,
                '\'' | '"' => self.quoted(next, &mut word, 0)?,
                '\\' => word.text.extend(self.next().filter(|escaped| *escaped != '\n')),
                // Its escapes differ from those of other quotes.
                '$' if self.peek() == Some('\'') => return None,
                '$' | '`' => self.expansion(next, &mut word, 0)?,
                _ => {
                    let is_pattern = "*?~".contains(next) || "[{".contains(next) && !self.ends_word();
                    word.literal &= !is_pattern;
                    word.text.push(next);
                }
            }
        }
        Some(word)
    }

    fn ends_word(&mut self) -> bool {
        self.peek().is_none_or(char::is_whitespace)
    }

    /// Reads up to the closing `quote`.
    fn quoted(&mut self, quote: char, word: &mut Word, depth: usize) -> Option<()> {
        loop {
            match self.next()? {
                next if next == quote => return Some(()),
                '\\' if quote != '\'' => {
                    word.literal = false;
                    self.next()?;
                }
                next @ ('$' | '`') if quote == '"' => self.expansion(next, word, depth)?,
                next => word.text.push(next),
            }
        }
    }

    /// Skips the substitution that `first` begins.
    fn expansion(&mut self, first: char, word: &mut Word, depth: usize) -> Option<()> {
        word.literal = false;
        let mut skipped = Word { start: 0, text: String::new(), literal: false };
        let (open, close) = match (first, self.peek()) {
            _ if depth > MAX_DEPTH => return None,
            ('`', _) => return self.quoted('`', &mut skipped, depth + 1),
            (_, Some('(')) => ('(', ')'),
            (_, Some('{')) => ('{', '}'),
            _ => return Some(()),
        };
        let mut unclosed = 0usize;
        loop {
            match self.next()? {
                '\\' => _ = self.next()?,
                quote @ ('\'' | '"') => self.quoted(quote, &mut skipped, depth + 1)?,
                next if next == open => unclosed += 1,
                next if next == close && unclosed == 1 => return Some(()),
                next if next == close => unclosed -= 1,
                _ => {}
            }
        }
    }
}

fn is_assignment(text: &str) -> bool {
    let after_name = text.trim_start_matches(|letter: char| letter.is_ascii_alphanumeric() || letter == '_');
    after_name.len() < text.len() && (after_name.starts_with('=') || after_name.starts_with("+="))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_line_that_needs_no_shell_gives_plain_words() {
        assert_eq!(plain_words(r"./main  'it'\''s' '' a=b ").unwrap(), ["./main", "it's", "", "a=b"]);
        assert_eq!(plain_words("python3 -I a.py").unwrap(), ["python3", "-I", "a.py"]);
        for line in
            ["", " a", "echo hi", "'kill' 1", "A=1 ./a", "A=/b", "time ./a", "! ./a", "exec ./a", "[ a ]", "~/a"]
        {
            assert_eq!(plain_words(line), None, "{line}");
        }
        for line in ["./a <in", "./a 2>&1", "./a; ./b", "./a $b", "./a *", "./a # b", "./a\nb", "./a {b,c}", "./a 'b"] {
            assert_eq!(plain_words(line), None, "{line}");
        }
    }

    fn with_exec(line: &str) -> Option<String> {
        ShellLine::parse(line)?.with_exec(|name| name != "absent")
    }

    #[test]
    fn the_last_program_replaces_the_shell() {
        for expected in [
            "exec ./a.out < in",
            "exec ./a.out<in>out 2>&1\n",
            "<in 2>/dev/null exec python3 'my file.py' # a; comment",
            "A=1 B='x y' exec \"./a b\" \"$(echo ')' \")\")\" &>log",
            "cd out && exec ./main",
            "ulimit -c 0; a | b || exec $HOME/main <<<text;",
            "if true; then cd x; fi\nexec java \\\n Main <in",
        ] {
            assert_eq!(with_exec(&expected.replace("exec ", "")).as_deref(), Some(expected));
        }
    }

    #[test]
    fn a_line_that_needs_its_shell_is_left_alone() {
        for line in [
            "./a.out",
            "exit 139 <in",
            "echo hi >out",
            "absent <in",
            "$COMMAND <in",
            "A=1 <in",
            "exec ./a.out <in",
            "cat in | ./a.out",
            "cat in |\n ./a.out >out",
            "./a.out <in &",
            "! ./a.out <in",
            "time -p ./a.out <in",
            "./a.out <in; echo done",
            "trap 'echo bye' EXIT; ./a.out <in",
            "cat() { :; }; cat <in",
            "(./a.out <in)",
            "{ true; ./a.out; } <in",
            "for i in 1 2; do true; ./a.out <in; done",
            "[[ -e a && ./b ]]",
            "cat <<END\n./a.out <in",
            "./a.out <'in",
        ] {
            assert_eq!(with_exec(line), None, "{line}");
        }
    }

    #[test]
    fn programs_are_found_wherever_a_command_begins() {
        let line =
            "mkdir -p o && CC=x 'gcc' a.c 2>&1 | tee log; if [ -e a ]; then exec /bin/java $(which no); fi; $X y";
        assert_eq!(Vec::from_iter(ShellLine::parse(line).unwrap().programs()), ["mkdir", "gcc", "tee", "/bin/java"]);
    }

    crate::fuzz::target!(fuzzed_lines_gain_nothing_but_one_exec);
    fn fuzzed_lines_gain_nothing_but_one_exec() -> crate::fuzz::Target {
        crate::fuzz::text(3000, &["A=é \"$(a ')')\" && ./b `c` ${d} <in 2>&1 # e\n"], |line| {
            let Some(rewritten) = with_exec(line) else { return false };
            assert_eq!(rewritten.len(), line.len() + "exec ".len());
            true
        })
    }
}
