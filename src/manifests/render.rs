//! Running the programs that render charts and kustomizations.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};

use super::input::{MAX_FILE_BYTES, Text};
use super::omissions::Obstacle;

const LONGEST_MESSAGE: usize = 300;

pub enum Failure {
    /// `--no-render`.
    NotAllowed,
    NoProgram,
    Obstacle(Obstacle),
}

impl Failure {
    /// `no_program` is the reason to give if none of the programs is installed.
    pub fn explained(self, no_program: &'static str) -> Obstacle {
        match self {
            Self::NotAllowed => "Rendering is turned off, so pipe in the output of `helm template` or `kustomize build`".into(),
            Self::NoProgram => no_program.into(),
            Self::Obstacle(obstacle) => obstacle,
        }
    }
}

/// The output of the first of these programs that is installed. Without a time limit, none is run.
pub async fn output_of(
    commands: impl IntoIterator<Item = Command>,
    time_limit: Option<Duration>,
) -> Result<String, Failure> {
    let time_limit = time_limit.ok_or(Failure::NotAllowed)?;
    for mut command in commands {
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let output = match command.kill_on_drop(true).spawn() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            Err(error) => Ok(Err(error)),
            Ok(child) => tokio::time::timeout(time_limit, finish(child)).await,
        };
        let obstacle = match output {
            Ok(Ok(text)) => return Ok(text),
            Ok(Err(error)) => Obstacle::new("Rendering failed", error.to_string()),
            Err(_) => Obstacle::new(
                "Rendering took longer than --render-timeout",
                format!("stopped after {}", humantime::format_duration(time_limit)),
            ),
        };
        return Err(Failure::Obstacle(obstacle));
    }
    Err(Failure::NoProgram)
}

async fn finish(mut child: Child) -> io::Result<String> {
    let (stdout, stderr) =
        tokio::try_join!(drain(child.stdout.take()), drain(child.stderr.take()))?;
    let status = child.wait().await?;
    if status.success() {
        return Ok(stdout);
    }
    Err(io::Error::other(complaint(&stderr).unwrap_or_else(|| status.to_string())))
}

async fn drain(pipe: Option<impl AsyncRead + Unpin>) -> io::Result<String> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        pipe.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes).await?;
    }
    Text::read(bytes.as_slice())?.whole()
}

/// A program's error on one line, without the warnings before it and the advice after it.
fn complaint(stderr: &str) -> Option<String> {
    let error = ["Error: ", "error: "].iter().find_map(|mark| stderr.split_once(mark));
    let error = error.map_or(stderr, |(_, rest)| rest).split("\nUse --debug").next()?;
    let words = Vec::from_iter(error.split_whitespace()).join(" ");
    let start = &words[..words.floor_char_boundary(LONGEST_MESSAGE)];
    let ellipsis = if start.len() < words.len() { "…" } else { "" };
    (!start.is_empty()).then(|| format!("{start}{ellipsis}"))
}
