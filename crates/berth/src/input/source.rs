//! One file, or standard input, as text and as documents.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use berth_model::{
    tree::Fault,
    yaml::{self, Document, Parser},
};
use serde_json::Value;
use walkdir::{DirEntry, WalkDir};

use crate::failure::{Failure, Result};

pub(crate) struct Source {
    pub(super) path: PathBuf,
    text: String,
}

/// Larger than a dump of the largest supported cluster. It stops an endless stream from using all memory.
const LARGEST_FILE: u64 = 4 << 30;
const TOO_LARGE: &str = "larger than 4 GiB";

pub(super) const EMPTY: &str = "the file is empty";

impl Source {
    /// Reads a file, or standard input for `-`.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let mut source = Self { path: path.into(), text: String::new() };
        if size_on_disk(path) >= LARGEST_FILE {
            return Err(source.refuse(TOO_LARGE));
        }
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
            return Err(source.refuse(TOO_LARGE));
        }
        // `decode` follows a byte-order mark, so it also reads the UTF-16 that PowerShell's `>` writes.
        let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            let line =
                1 + text.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count();
            return Err(
                source.refuse(format!("line {line} is not {}; save the file as UTF-8", encoding.name()))
            );
        }
        // Files joined by `cat` have a byte-order mark wherever one of them began.
        source.text = text.replace('\u{feff}', "");
        Ok(source)
    }

    /// Reads files, and the manifests in folders. Together they have the limit of one file.
    pub(super) fn read_all(paths: &[PathBuf]) -> Result<Vec<Self>> {
        let mut files = Vec::new();
        for path in paths {
            if path.is_dir() {
                files.extend(manifests_in(path)?);
            } else {
                files.push(path.clone());
            }
        }
        let mut total = 0;
        for (index, file) in files.iter().enumerate() {
            total += size_on_disk(file);
            if total >= LARGEST_FILE {
                let others = if index == 0 { "" } else { " together with the files before it" };
                return Err(Failure::BadInput(format!("{}: {TOO_LARGE}{others}", file.display())));
            }
        }
        files.iter().map(|file| Self::read(file)).collect()
    }

    pub(crate) fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// The documents that are not empty, each with its position among all.
    pub(super) fn documents(&self, parser: &mut Parser) -> Result<Vec<(usize, Document)>> {
        let documents = parser.parse(&self.text).map_err(|cause| self.refuse(cause))?;
        Ok(documents.into_iter().enumerate().filter(|(_, document)| !document.value.is_null()).collect())
    }

    /// Reads a file of settings. As in kube-scheduler, a repeated key is an error.
    pub(crate) fn only_document(&self) -> Result<(usize, Value)> {
        let mut documents = self.documents(&mut Parser::default())?.into_iter();
        let (position, fault) = match (documents.next(), documents.next()) {
            (None, _) => return Err(self.refuse(EMPTY)),
            (_, Some((second, _))) => (second, Fault::new("expected one document, found a second")),
            (Some((only, Document { repeated_key: Some(fault), .. })), None) => (only, fault),
            (Some((only, Document { value, .. })), None) => return Ok((only, value)),
        };
        Err(Failure::BadInput(self.describe(position, &fault)))
    }

    /// Formats an error in one of the documents as `file:line: path: cause`.
    pub(crate) fn describe(&self, document: usize, fault: &Fault) -> String {
        let line = yaml::line_of(&self.text, document, &fault.path).map(|line| format!(":{line}"));
        format!("{}{}: {fault}", self.name(), line.unwrap_or_default())
    }

    pub(super) fn name(&self) -> String {
        if self.path == Path::new("-") { "standard input".into() } else { self.path.display().to_string() }
    }

    pub(super) fn refuse(&self, cause: impl std::fmt::Display) -> Failure {
        Failure::BadInput(format!("{}: {cause}", self.name()))
    }
}

/// Zero for a pipe, and for a file that cannot be read.
fn size_on_disk(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |metadata| metadata.len())
}

/// The YAML and JSON files in and below a folder, in order of name. Hidden files, kustomizations and links to
/// folders are skipped, and so are pipes and devices, which might never end.
fn manifests_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let name = |entry: &DirEntry| entry.file_name().to_string_lossy().to_lowercase();
    let is_skipped = |entry: &DirEntry| [".", "kustomization."].iter().any(|it| name(entry).starts_with(it));
    let mut files = Vec::new();
    for entry in
        WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter().filter_entry(|it| !is_skipped(it))
    {
        let entry = entry.map_err(|error| {
            let cause = error.io_error().map_or_else(|| error.to_string(), ToString::to_string);
            Failure::BadInput(format!("{}: {cause}", error.path().unwrap_or(folder).display()))
        })?;
        // A broken link is kept, so that reading it reports the error.
        if [".yaml", ".yml", ".json"].iter().any(|it| name(&entry).ends_with(it))
            && (entry.path().is_file() || !entry.path().exists())
        {
            files.push(entry.into_path());
        }
    }
    Ok(files)
}
