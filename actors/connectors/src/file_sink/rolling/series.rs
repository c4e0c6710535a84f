//! The names of a sink's files and hidden parts, and making the one from the other.
//!
//! A part goes from `.part` to `.done` to its name by renames alone, so that a crash at any point shows it once.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;
use garua_stage::real_path;
use rustix::fs::{CWD, OFlags, RenameFlags, renameat_with};
use rustix::io::Errno;

use super::parquet;
use super::policy::Layout;
use crate::file_sink::resume::cut_torn_line;

const WRITTEN: &str = "part";
const CONVERTING: &str = "tmp";
const CONVERTED: &str = "done";
/// Longer numbers in a name are someone else's, such as a date and time.
const NUMBER_DIGITS: Range<usize> = 6..8;

#[derive(Clone, Copy)]
enum Conversion {
    None,
    Gzip,
    Parquet,
}

#[derive(Clone)]
pub(super) struct Series {
    pub(super) path: PathBuf,
    folder: PathBuf,
    /// The file's name before its number, and after it: `out` and `.csv.gz`.
    stem: String,
    extensions: String,
    conversion: Conversion,
    /// Without `roll`, part 0 takes the name in `path`.
    first_part: u64,
}

impl Series {
    pub(super) fn new(path: PathBuf, layout: &Layout, rolls: bool) -> Self {
        let conversion = match layout {
            Layout::Lines { is_gzip: false, .. } => Conversion::None,
            Layout::Lines { .. } => Conversion::Gzip,
            Layout::Parquet(_) => Conversion::Parquet,
        };
        let unpacked =
            if matches!(conversion, Conversion::Gzip) { path.with_extension("") } else { path.clone() };
        let stem = unpacked.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let extensions = name.strip_prefix(&stem).unwrap_or_default().to_owned();
        let folder = path.parent().unwrap_or(Path::new("/")).to_owned();
        Self { path, folder, stem, extensions, conversion, first_part: u64::from(rolls) }
    }

    pub(super) fn make_folder(&self) -> io::Result<()> {
        real_path::make_folder(&self.folder)
    }

    pub(super) fn is_only_file(&self, part: u64) -> bool {
        part == 0
    }

    pub(super) fn name(&self, part: u64) -> String {
        let Self { stem, extensions, .. } = self;
        if self.is_only_file(part) {
            format!("{stem}{extensions}")
        } else {
            format!("{stem}-{part:06}{extensions}")
        }
    }

    fn hidden(&self, part: u64, state: &str) -> PathBuf {
        self.folder.join(format!(".{}.{state}", self.name(part)))
    }

    fn part_named(&self, name: &str) -> Option<u64> {
        match name.strip_prefix(&self.stem)?.strip_suffix(&self.extensions)? {
            "" => Some(0),
            number => number.strip_prefix('-').filter(|it| NUMBER_DIGITS.contains(&it.len()))?.parse().ok(),
        }
    }

    /// The numbers of the parts that are not published, in order, and the first number after all that are taken.
    pub(super) fn survey(&self) -> io::Result<(Vec<u64>, u64)> {
        let (mut hidden, mut next) = (Vec::new(), self.first_part);
        for entry in fs::read_dir(&self.folder)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            let unpublished = name.strip_prefix('.').and_then(|name| name.rsplit_once('.'));
            let unpublished = unpublished.filter(|(_, state)| [WRITTEN, CONVERTED].contains(state));
            let unpublished = unpublished.and_then(|(name, _)| self.part_named(name));
            hidden.extend(unpublished);
            next = unpublished.or(self.part_named(&name)).map_or(next, |part| next.max(part + 1));
        }
        hidden.sort_unstable();
        Ok((hidden, next))
    }

    /// A link in its place is not followed, since it might lead out of the allowed folders.
    pub(super) fn open_part(&self, part: u64) -> io::Result<File> {
        open_unlinked(&self.hidden(part, WRITTEN), true)
    }

    /// `None` if it is not there, or can no longer be written to.
    pub(super) fn part_length(&self, part: u64) -> io::Result<Option<u64>> {
        let found = if_present(fs::metadata(self.hidden(part, WRITTEN)))?;
        Ok(found.filter(|_| !self.hidden(part, CONVERTED).exists()).map(|found| found.len()))
    }

    pub(super) fn is_visible(&self, part: u64) -> bool {
        self.folder.join(self.name(part)).exists() || self.hidden(part, CONVERTED).exists()
    }

    pub(super) fn remove_part(&self, part: u64) -> io::Result<()> {
        if_present(fs::remove_file(self.hidden(part, WRITTEN))).map(drop)
    }

    /// Makes those of `parts` that are still hidden outlive a power cut.
    pub(super) fn sync(&self, parts: Range<u64>) -> io::Result<()> {
        for part in parts {
            if_present(File::open(self.hidden(part, WRITTEN)))?.map_or(Ok(()), |file| file.sync_data())?;
        }
        File::open(&self.folder)?.sync_all()
    }

    /// All are safe on disk before the first appears.
    pub(super) fn publish(&self, mut parts: Range<u64>) -> io::Result<()> {
        if parts.is_empty() {
            return Ok(());
        }
        self.sync(parts.clone())?;
        parts.try_for_each(|part| self.publish_one(part))?;
        File::open(&self.folder)?.sync_all()
    }

    fn publish_one(&self, part: u64) -> io::Result<()> {
        let (written, converted) = (self.hidden(part, WRITTEN), self.hidden(part, CONVERTED));
        if !converted.exists() {
            let Some(file) = if_present(open_unlinked(&written, false))? else { return Ok(()) };
            // A run that crashed may have left it empty, or with half a record.
            if !matches!(self.conversion, Conversion::Parquet) {
                cut_torn_line(&file, 0)?;
            }
            if file.metadata()?.len() == 0 && !self.is_only_file(part) {
                return self.remove_part(part);
            }
            self.convert(part, file)?;
        }
        self.remove_part(part)?;
        self.reveal(&converted, part)
    }

    fn convert(&self, part: u64, written: File) -> io::Result<()> {
        let (converting, converted) = (self.hidden(part, CONVERTING), self.hidden(part, CONVERTED));
        let create = || open_unlinked(&converting, true).and_then(|file| file.set_len(0).map(|()| file));
        let file = match self.conversion {
            Conversion::None => return fs::rename(self.hidden(part, WRITTEN), converted),
            Conversion::Gzip => {
                let mut packer = GzEncoder::new(BufWriter::new(create()?), Compression::default());
                io::copy(&mut BufReader::new(written), &mut packer)?;
                packer.finish()?.into_inner()?
            }
            Conversion::Parquet => match parquet::convert(BufReader::new(written), create()?)? {
                Some(file) => file,
                None => return fs::remove_file(converting),
            },
        };
        file.sync_data()?;
        fs::rename(converting, converted)?;
        File::open(&self.folder)?.sync_all()
    }

    /// If someone has taken its name meanwhile, it gets another.
    fn reveal(&self, converted: &Path, part: u64) -> io::Result<()> {
        let numbered = format!("{}-{part:06}", self.stem);
        let others = (2..).map(|count| format!("{numbered}-{count}{}", self.extensions));
        for name in [self.name(part)].into_iter().chain(others) {
            match rename_unless_taken(converted, &self.folder.join(&name)) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
                Ok(()) if self.first_part == 0 && name != self.name(0) => {
                    tracing::warn!("{} exists already, so the records are in {name}", self.path.display());
                    break;
                }
                outcome => return if_present(outcome).map(drop),
            }
        }
        Ok(())
    }
}

fn open_unlinked(path: &Path, creates: bool) -> io::Result<File> {
    real_path::open(path, if creates { OFlags::RDWR | OFlags::CREATE } else { OFlags::RDWR })
}

fn rename_unless_taken(from: &Path, to: &Path) -> io::Result<()> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // Some file systems, such as NFS, cannot do both in one step.
        Err(Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP) => match fs::symlink_metadata(to) {
            Ok(_) => Err(ErrorKind::AlreadyExists.into()),
            Err(_) => fs::rename(from, to),
        },
        outcome => Ok(outcome?),
    }
}

fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
