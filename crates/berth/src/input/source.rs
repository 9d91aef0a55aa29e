//! One file, or standard input, as text and as documents.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use berth_model::{tree::Fault, yaml};
use serde_json::Value;

use crate::failure::{Failure, Result};

pub(crate) struct Source {
    pub(super) path: PathBuf,
    text: String,
}

/// Above the dump of the largest supported cluster, and a bound on an endless stream.
const LARGEST_FILE: u64 = 4 << 30;

pub(super) const EMPTY: &str = "the file is empty";

impl Source {
    /// `-` is standard input.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let mut source = Self { path: path.into(), text: String::new() };
        let mut bytes = Vec::new();
        let reader: io::Result<Box<dyn Read>> = if path == "-" {
            Ok(Box::new(io::stdin()))
        } else {
            File::open(path).map(|file| Box::new(file) as _)
        };
        reader
            .and_then(|reader| reader.take(LARGEST_FILE).read_to_end(&mut bytes))
            .map_err(|error| source.refuse(error))?;
        if bytes.len() as u64 == LARGEST_FILE {
            return Err(source.refuse("larger than 4 GiB"));
        }
        source.text = decode(bytes).map_err(|cause| source.refuse(cause))?;
        Ok(source)
    }

    /// A file, or the YAML and JSON files in and below a folder, in order of name.
    pub(super) fn read_all(path: &Path, into: &mut Vec<Self>) -> Result<()> {
        if !path.is_dir() {
            into.push(Self::read(path)?);
            return Ok(());
        }
        let entries = fs::read_dir(path).and_then(|entries| entries.collect::<io::Result<Vec<_>>>());
        let mut entries =
            entries.map_err(|error| Failure::BadInput(format!("{}: {error}", path.display())))?;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let name = entry.file_name().to_string_lossy().to_lowercase();
            // Not following links to folders rules out loops.
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            let is_manifest = [".yaml", ".yml", ".json"].iter().any(|ending| name.ends_with(ending));
            if !name.starts_with('.')
                && !name.starts_with("kustomization.")
                && (is_folder || (is_manifest && !entry.path().is_dir()))
            {
                Self::read_all(&entry.path(), into)?;
            }
        }
        Ok(())
    }

    pub(crate) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// The documents that are not empty, each with its position among all.
    pub(super) fn documents(&self) -> Result<impl Iterator<Item = (usize, Value)> + use<>> {
        let documents = yaml::documents(&self.text).map_err(|cause| self.refuse(cause))?;
        Ok(documents.into_iter().enumerate().filter(|(_, value)| !value.is_null()))
    }

    pub(crate) fn only_document(&self) -> Result<(usize, Value)> {
        let mut documents = self.documents()?;
        match (documents.next(), documents.next()) {
            (Some(only), None) => Ok(only),
            (None, _) => Err(self.refuse(EMPTY)),
            (_, Some((second, _))) => Err(Failure::BadInput(
                self.describe(second, &Fault::new("expected one document, found a second")),
            )),
        }
    }

    /// `file:line: path: cause`
    pub(crate) fn describe(&self, document: usize, fault: &Fault) -> String {
        let line = yaml::line_of(&self.text, document, &fault.path).map(|line| format!(":{line}"));
        format!("{}{}: {fault}", self.name(), line.unwrap_or_default())
    }

    fn name(&self) -> String {
        if self.path == Path::new("-") { "standard input".into() } else { self.path.display().to_string() }
    }

    pub(super) fn refuse(&self, cause: impl std::fmt::Display) -> Failure {
        Failure::BadInput(format!("{}: {cause}", self.name()))
    }
}

/// UTF-8, or the UTF-16 that PowerShell's `>` writes.
fn decode(bytes: Vec<u8>) -> std::result::Result<String, String> {
    let unit: Option<fn([u8; 2]) -> u16> = match bytes.as_slice() {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => Some(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => Some(u16::from_be_bytes),
        _ => None,
    };
    let text = match (unit, bytes.as_chunks()) {
        (Some(unit), (pairs, [])) => char::decode_utf16(pairs.iter().copied().map(unit))
            .collect::<std::result::Result<_, _>>()
            .map_err(|error| format!("not valid UTF-16: {error}"))?,
        (Some(_), _) => return Err("not valid UTF-16: it ends in half a character".into()),
        (None, _) => String::from_utf8(bytes).map_err(|error| {
            let line =
                error.as_bytes()[..error.utf8_error().valid_up_to()].split(|&byte| byte == b'\n').count();
            format!("line {line} is not UTF-8; save the file as UTF-8")
        })?,
    };
    // Files joined by `cat` have a byte-order mark wherever one of them began.
    Ok(if text.contains('\u{feff}') { text.replace('\u{feff}', "") } else { text })
}
