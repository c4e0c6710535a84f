//! Going on in a file after a crash. The file's length at a checkpoint is the sink's fence.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// How far back the start of a torn line is looked for at a time.
const SEARCH_BYTES: u64 = 64 << 10;

/// What the file has of lines that are being written again.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Overlap {
    /// All of them.
    Whole,
    /// This many of their bytes, and then it ends.
    Part(usize),
    /// Other bytes, from the line that starts this far into them.
    Differs(usize),
}

/// Compares `lines` with the file from `offset` on.
pub(super) fn overlap(file: &File, offset: u64, lines: &[u8]) -> io::Result<Overlap> {
    let present = file.metadata()?.len().saturating_sub(offset).min(lines.len() as u64);
    let mut found = vec![0; present as usize];
    file.read_exact_at(&mut found, offset)?;
    Ok(match found.iter().zip(lines).position(|(found, expected)| found != expected) {
        None if found.len() == lines.len() => Overlap::Whole,
        None => Overlap::Part(found.len()),
        // After a power cut, some file systems show zeros where a write never reached the disk.
        Some(same) if found[same] == 0 => {
            file.set_len(offset + same as u64)?;
            Overlap::Part(same)
        }
        Some(same) => Overlap::Differs(memchr::memrchr(b'\n', &lines[..same]).map_or(0, |end| end + 1)),
    })
}

/// Cuts off a last line that has no end, if it lies beyond `fence`.
pub(super) fn cut_torn_line(file: &File, fence: u64) -> io::Result<()> {
    let mut end = file.metadata()?.len();
    while end > fence {
        let start = end.saturating_sub(SEARCH_BYTES).max(fence);
        let mut tail = vec![0; (end - start) as usize];
        file.read_exact_at(&mut tail, start)?;
        if let Some(at) = memchr::memrchr(b'\n', &tail) {
            return file.set_len(start + at as u64 + 1);
        }
        end = start;
    }
    file.set_len(end)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn file(content: &[u8]) -> File {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(content).unwrap();
        file
    }

    #[test]
    fn finds_how_much_of_the_lines_is_there() {
        for (content, expected, length) in [
            (&b"old\naa\nbb\ncc\n"[..], Overlap::Whole, 13),
            (b"old\naa\nb", Overlap::Part(4), 8),
            (b"old\naa\nb\0\0\0\0", Overlap::Part(4), 8),
            (b"old\naa\nbx\n", Overlap::Differs(3), 10),
        ] {
            let file = file(content);
            assert_eq!(
                (overlap(&file, 4, b"aa\nbb\n").unwrap(), file.metadata().unwrap().len()),
                (expected, length)
            );
        }
    }

    #[test]
    fn cuts_a_torn_line_but_nothing_before_the_fence() {
        for (content, length) in [(&b"old\naa\nb"[..], 7), (b"old\naa\n", 7), (b"old-aa", 4), (b"ol", 2)] {
            let file = file(content);
            cut_torn_line(&file, 4).unwrap();
            assert_eq!(file.metadata().unwrap().len(), length);
        }
    }
}
