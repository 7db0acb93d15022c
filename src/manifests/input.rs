//! From bytes to text.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub const MAX_FILE_BYTES: usize = 128 << 20;

/// The start of a source, which is all of it unless it is too large.
pub struct Text {
    pub start: String,
    is_whole: bool,
}

impl Text {
    pub fn read(source: impl Read) -> io::Result<Self> {
        let mut bytes = Vec::new();
        source.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        // Joined files each bring their own byte-order mark.
        let start = text.replace("\n\u{feff}", "\n");
        Ok(Self { start, is_whole: bytes.len() <= MAX_FILE_BYTES })
    }

    pub fn whole(self) -> io::Result<String> {
        if self.is_whole {
            return Ok(self.start);
        }
        let limit = MAX_FILE_BYTES >> 20;
        Err(io::Error::other(format!("larger than the limit of {limit} MiB; split it")))
    }
}

/// The text of a file that another one refers to. A pipe or a device might never end.
pub fn read_file(path: &Path) -> io::Result<String> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("not a file"));
    }
    Text::read(File::open(path)?)?.whole()
}
