//! Writing to the terminal. `anstream` drops colour for a pipe and for `NO_COLOR`.

use std::borrow::Cow;
use std::io::{self, Write};
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;
use textwrap::{WordSeparator, WordSplitter};

pub const WIDTH: usize = 80;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const RED: Style = AnsiColor::Red.on_default().bold();
pub const YELLOW: Style = AnsiColor::Yellow.on_default().bold();
pub const GREEN: Style = AnsiColor::Green.on_default().bold();
pub const BLUE: Style = AnsiColor::Blue.on_default().bold();
pub const CYAN: Style = AnsiColor::Cyan.on_default();

/// Text on its way to the terminal. Names and messages come from files and clusters, so all
/// that goes in is stripped of its power over the terminal.
#[derive(Default)]
pub struct Page(String);

impl Page {
    /// One line, as it is.
    pub fn line(&mut self, indent: usize, spans: &[(Style, &str)]) {
        self.0.extend(std::iter::repeat_n(' ', indent));
        for (style, text) in spans {
            self.0 += &format!("{style}{}{style:#}", inert(text));
        }
        self.0.push('\n');
    }

    /// Prose, wrapped at spaces only so that names and flags stay whole.
    pub fn paragraph(&mut self, indent: usize, style: Style, text: &str) {
        let options = textwrap::Options::new(WIDTH - indent)
            .break_words(false)
            .word_separator(WordSeparator::AsciiSpace)
            .word_splitter(WordSplitter::NoHyphenation);
        for line in textwrap::wrap(&inert(text), options) {
            self.line(indent, &[(style, &line)]);
        }
    }

    pub fn gap(&mut self) {
        self.0.push('\n');
    }

    pub fn print(&self) -> io::Result<()> {
        print(&self.0)
    }

    /// To standard error, where standard output is for a program.
    pub fn print_as_note(&self) {
        let _ = write!(anstream::stderr(), "{}", self.0);
    }
}

/// Spells out control characters, and those that reorder text.
fn inert(text: &str) -> Cow<'_, str> {
    let is_active =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_active) {
        return text.into();
    }
    text.chars()
        .map(|c| if is_active(c) { c.escape_default().to_string() } else { c.into() })
        .collect()
}

/// A spinner, or a bar if the steps can be counted. It shows on a terminal only, and is gone
/// once dropped.
pub fn progress(message: &'static str, steps: Option<usize>) -> ProgressBar {
    let template =
        if steps.is_some() { "{msg} {bar:30} {pos}/{len}" } else { "{spinner} {wide_msg}" };
    let bar = ProgressBar::new(steps.unwrap_or_default() as u64)
        .with_style(ProgressStyle::with_template(template).expect("the templates are valid"))
        .with_message(message)
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    Ok(print(&(serde_json::to_string_pretty(value)? + "\n"))?)
}

pub fn print_yaml(value: &impl Serialize) -> anyhow::Result<()> {
    Ok(print(&serde_saphyr::to_string(value)?)?)
}

/// A remark that is no part of the output.
pub fn print_note(note: &str) {
    let _ = writeln!(anstream::stderr(), "{}", inert(note));
}

/// Writes to standard output. A reader that has left, as `head` does, is no error.
pub fn print(text: &str) -> io::Result<()> {
    let mut stdout = anstream::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

pub fn print_error(error: &anyhow::Error) {
    let mut message = String::new();
    for cause in error.chain().map(ToString::to_string) {
        // Many errors quote their cause as well as linking to it.
        if !message.contains(&cause) {
            message += if message.is_empty() { "" } else { ": " };
            message += &cause;
        }
    }
    let message = Vec::from_iter(message.lines().map(inert)).join("\n");
    let _ = writeln!(anstream::stderr(), "{RED}error:{RED:#} {message}");
}
